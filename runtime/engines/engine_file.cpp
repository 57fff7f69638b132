#include "runtime/engines/engine_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "importers/pending_file.h"

namespace inferfuse {
namespace {

using importer::FileBytes;

static_assert(std::endian::native == std::endian::little, "engines store numbers little-endian");

constexpr std::string_view magic = "inferfuse engine";
constexpr std::uint64_t format_version = 1;
/// The weights of an engine in memory are used where they lie.
constexpr std::size_t content_alignment = 64;
/// In the order of Precision.
constexpr auto precision_names = std::to_array<std::string_view>({"fp32", "tf32", "fp16", "bf16"});
/// In the order of KernelSet.
constexpr auto kernel_set_names = std::to_array<std::string_view>({"auto", "own", "portable", "libraries"});

struct Record {
  Record(std::string_view its_kind, std::string_view its_key, FileBytes bytes)
      : kind(its_kind), key(its_key), content(std::move(bytes)) {}
  Record(std::string_view its_kind, std::string_view its_key, std::string_view text)
      : Record(its_kind, its_key, FileBytes::copy_of(std::as_bytes(std::span(text)))) {}

  std::string kind;
  std::string key;
  FileBytes content;
};

std::size_t padding_after(std::size_t position) { return -position % content_alignment; }

Digest checksum_of(const std::vector<Record>& records) {
  Digest digest;
  for (const Record& record : records) digest = digest.then(record.kind).then(record.key).then(record.content.digest());
  return digest;
}

[[noreturn]] void refuse_damage() { invalid("this engine file is cut short or damaged; build it again"); }

class Reader {
 public:
  explicit Reader(const FileBytes& file) : file_(file) {}

  std::size_t position() const { return position_; }

  FileBytes take(std::uint64_t size) {
    if (size > file_.size() - position_) refuse_damage();
    position_ += size;
    return file_.part(position_ - size, size);
  }

  std::uint64_t number() {
    std::uint64_t value = 0;
    take(sizeof value).copy_to(reinterpret_cast<std::byte*>(&value));
    return value;
  }

 private:
  const FileBytes& file_;
  std::size_t position_ = 0;
};

std::vector<Record> read_records(const FileBytes& file) {
  Reader reader(file);
  reader.take(magic.size());
  const std::uint64_t version = reader.number();
  if (version == 0) refuse_damage();
  if (version > format_version)
    unsupported("this engine file has format {}, and this release reads up to {}; upgrade inferfuse", version,
                format_version);
  const Digest checksum{reader.number(), reader.number()};
  std::vector<Record> records;
  while (reader.position() < file.size()) {
    const std::string kind = reader.take(reader.number()).text();
    const std::string key = reader.take(reader.number()).text();
    const std::uint64_t size = reader.number();
    if (reader.take(padding_after(reader.position())).text().find_first_not_of('\0') != std::string::npos)
      refuse_damage();
    records.emplace_back(kind, key, reader.take(size));
  }
  if (checksum_of(records) != checksum) refuse_damage();
  return records;
}

void write_records(std::ostream& out, const std::vector<Record>& records) {
  std::size_t position = 0;
  const auto put = [&](std::string_view bytes) {
    out << bytes;
    position += bytes.size();
  };
  const auto put_number = [&](std::uint64_t value) { put({reinterpret_cast<const char*>(&value), sizeof value}); };
  const Digest checksum = checksum_of(records);
  put(magic);
  for (const std::uint64_t number : {format_version, checksum.high, checksum.low}) put_number(number);
  for (const Record& record : records) {
    for (const std::string_view name : {std::string_view(record.kind), std::string_view(record.key)}) {
      put_number(name.size());
      put(name);
    }
    put_number(record.content.size());
    put(std::string(padding_after(position), '\0'));
    record.content.for_each_piece([&](std::string_view piece) {
      checkpoint();
      put(piece);
    });
  }
}

template <class Setting>
Setting setting_named(std::string_view what, std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) unsupported("this engine's {} is '{}'; upgrade inferfuse", what, name);
  return static_cast<Setting>(found - names.begin());
}

std::int64_t count_in(std::string_view digits) {
  std::int64_t count = -1;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
  if (end != digits.data() + digits.size() || count < 0) refuse_damage();
  return count;
}

Shape shape_in(const FileBytes& numbers) {
  Reader reader(numbers);
  Shape shape;
  while (reader.position() < numbers.size()) shape.push_back(static_cast<std::int64_t>(reader.number()));
  return shape;
}

}  // namespace

bool is_engine(const FileBytes& file) { return file.first(magic.size()).text() == magic; }

Engine read_engine(const FileBytes& file) {
  Engine engine;
  // Later releases may add kinds of record that this one can do without.
  for (const auto& [kind, key, bytes] : read_records(file)) {
    if (kind == "model") engine.onnx.model = bytes;
    if (kind == "external") engine.onnx.external.emplace(key, bytes);
    if (kind == "model" || kind == "external") continue;
    const std::string content = bytes.text();
    if (kind == "precision") engine.settings.precision = setting_named<Precision>(kind, content, precision_names);
    if (kind == "kernels") engine.settings.kernels = setting_named<KernelSet>("kernel set", content, kernel_set_names);
    if (kind == "workspace_limit") engine.settings.workspace_limit = count_in(content);
    if (kind == "no_fuse") engine.settings.fuse = false;
    if (kind == "disabled_rule") engine.settings.disabled_rules.emplace_back(content);
    if (kind == "keep_float32") engine.settings.keep_float32.emplace_back(content);
    if (kind == "shape") engine.shapes.push_back(shape_in(bytes));
    if (kind == "own_nans") engine.kernels.has_own_nans = true;
    if (kind == "gpu") engine.kernels.gpu = content;
    if (kind == "code") engine.kernels.code.emplace(key, content);
    if (kind == "plan") engine.kernels.plans.emplace(key);
    if (kind == "choice") engine.kernels.choices.emplace(key, content);
  }
  return engine;
}

void write_engine(const std::filesystem::path& file, const Engine& engine) {
  const auto& [onnx, settings, kernels, shapes] = engine;
  const std::string workspace_limit = std::to_string(settings.workspace_limit);
  std::vector<Record> records{{"precision", "", precision_names.at(static_cast<std::size_t>(settings.precision))},
                              {"kernels", "", kernel_set_names.at(static_cast<std::size_t>(settings.kernels))},
                              {"workspace_limit", "", workspace_limit},
                              {"gpu", "", kernels.gpu},
                              {"model", "", onnx.model}};
  for (const auto& [location, data] : onnx.external) records.emplace_back("external", location, data);
  if (!settings.fuse) records.emplace_back("no_fuse", "", "");
  for (const std::string& rule : settings.disabled_rules) records.emplace_back("disabled_rule", "", rule);
  for (const std::string& nodes : settings.keep_float32) records.emplace_back("keep_float32", "", nodes);
  for (const std::string& node : kernels.widened) records.emplace_back("keep_float32", "", node);
  for (const Shape& shape : shapes)
    records.emplace_back("shape", "", FileBytes::copy_of(std::as_bytes(std::span(shape))));
  if (kernels.has_own_nans) records.emplace_back("own_nans", "", "");
  for (const auto& [key, code] : kernels.code) records.emplace_back("code", key, code);
  for (const std::string& key : kernels.plans) records.emplace_back("plan", key, "");
  for (const auto& [key, name] : kernels.choices) records.emplace_back("choice", key, name);

  PendingFile pending(file);
  write_records(pending.stream(), records);
  pending.publish();
}

}  // namespace inferfuse
