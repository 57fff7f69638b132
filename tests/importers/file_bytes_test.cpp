// Files that change while they are in use, and the links of download caches.

#include "importers/onnx/file/file_bytes.h"

#include <fstream>
#include <random>

#include "graph/support/fail.h"
#include "importers/onnx/file/external_data.h"
#include "importers/onnx/file/syntax.h"
#include "tests/importers/onnx_harness.h"

namespace inferfuse::onnx_test {
namespace {

namespace fs = std::filesystem;
using importer::FileBytes;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Too large to be held in memory, and no whole number of blocks.
constexpr std::size_t large = (1 << 20) + 40004;

std::string noise(std::size_t size, std::uint32_t seed) {
  std::minstd_rand generator(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(generator());
  return bytes;
}

void write(const fs::path& file, const std::string& bytes) { std::ofstream(file, std::ios::binary) << bytes; }

/// Its outputs are its weights, each `size` bytes of the file named after it.
OnnxBuilder with_external_weights(const std::vector<std::string>& names, std::size_t size) {
  OnnxBuilder model;
  for (const std::string& name : names) {
    model.merge(
        fmt::format("graph {{ initializer {{ name: '{0}' data_type: 2 dims: {1} data_location: EXTERNAL "
                    "external_data {{ key: 'location' value: '{0}' }} }} }}",
                    name, size));
    model.output(name, DataType::uint8);
  }
  return model;
}

std::string text_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

TEST(FileBytes, GivesEveryPartAndItsDigest) {
  const std::string whole = noise(large, 1);
  const TemporaryModel file(whole);
  std::mt19937 dice(2);
  for (const auto keep : {FileBytes::Keep::open, FileBytes::Keep::closed}) {
    const FileBytes bytes = FileBytes::open(file.path(), keep);
    for (int round = 0; round < 100; ++round) {
      const std::size_t offset = round % 2 == 0 ? dice() % large : (dice() % 64) << 14;
      const std::size_t size = round % 3 == 0 ? large - offset : dice() % (large - offset) >> dice() % 16;
      const FileBytes part = bytes.part(offset, size);
      ASSERT_TRUE(part.text() == whole.substr(offset, size)) << offset << ", " << size;
      ASSERT_EQ(Digest{}.then(part.digest()), Digest{}.then(whole.substr(offset, size)));
    }
  }
}

TEST(FileBytes, NeverGivesWhatWasWrittenLater) {
  const std::string whole = noise(large, 1);
  std::string one_bit_off = whole;
  one_bit_off.back() ^= 1;
  for (const std::string& later : {one_bit_off, whole.substr(0, large / 2), std::string()}) {
    for (const bool was_read : {false, true}) {
      const TemporaryModel file(whole);
      const auto time = fs::last_write_time(file.path());
      const FileBytes bytes = FileBytes::open(file.path());
      if (was_read) bytes.read();
      write(file.path(), later);
      fs::last_write_time(file.path(), was_read ? time : time + std::chrono::seconds(1));
      EXPECT_THAT([&] { bytes.read(); }, ThrowsMessage<Error>(HasSubstr("model.onnx has changed")));
    }
  }
}

TEST(FileBytes, OutlastsTouchingReplacingAndDeleting) {
  const std::string whole = noise(large, 1);
  const TemporaryModel file(whole);
  const FileBytes bytes = FileBytes::open(file.path());
  bytes.read();
  fs::last_write_time(file.path(), fs::last_write_time(file.path()) + std::chrono::seconds(1));
  EXPECT_TRUE(bytes.text() == whole);
  fs::rename(TemporaryModel("other").path(), file.path());
  EXPECT_TRUE(bytes.text() == whole);
  fs::remove(file.path());
  EXPECT_TRUE(bytes.text() == whole);
}

TEST(ExternalData, StaysInMemoryAsFarAsThereIsRoomAndIsOtherwiseChecked) {
  const TemporaryModel file = with_external_weights({"a", "b"}, large).save();
  const fs::path folder = file.path().parent_path();
  write(folder / "a", noise(large, 1));
  write(folder / "b", noise(large, 2));
  importer::ExternalData external(file.path(), large);
  const auto weights = importer::read_onnx_file(FileBytes::open(file.path()), external).graph.initializers;
  const auto weight = [&](std::size_t number) {
    return text_of(weights.at(number).value.value_or(Constant(integer(0))).value());
  };
  EXPECT_TRUE(weight(1) == noise(large, 2));

  write(folder / "a", "");
  write(folder / "b", noise(large, 3));
  EXPECT_TRUE(weight(0) == noise(large, 1));
  EXPECT_THAT([&] { weight(1); }, ThrowsMessage<Error>(HasSubstr("/b has changed")));
}

TEST(ExternalData, KeepsFewFilesOpen) {
  std::vector<std::string> names(100);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("w{}", i);
  const TemporaryModel file = with_external_weights(names, 4).save();
  for (const std::string& name : names) {
    write(file.path().parent_path() / name, "abcd");
    fs::resize_file(file.path().parent_path() / name, large);
  }
  const auto open_files = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = open_files();
  const OnnxModel model(file.path());
  EXPECT_LE(open_files() - before, 64);
  EXPECT_EQ(model.bytes().external.at("w99").first(4).text(), "abcd");
}

/// A Hugging Face cache with one repository.
class HubCache : public testing::Test {
 protected:
  /// Links the snapshot's `name` to a blob of the repository, and that on to `store` unless it is empty.
  void add(const std::string& name, const std::string& contents, char digit, const fs::path& store) const {
    const std::string hash(64, digit);
    const fs::path blob = repository / "blobs" / hash;
    const fs::path file = store.empty() ? blob : store / hash.substr(0, 2) / hash;
    for (const fs::path& folder : {snapshot, blob.parent_path(), file.parent_path()}) fs::create_directories(folder);
    write(file, contents);
    if (file != blob) fs::create_symlink(file.lexically_relative(blob.parent_path()), blob);
    fs::create_symlink(blob.lexically_relative(snapshot), snapshot / name);
  }

  std::string weight() const { return text_of(run(OnnxModel(snapshot / "model.onnx"), {}).outputs[0]); }

  const std::string model = with_external_weights({"data"}, 4).bytes();
  TemporaryModel owner{""};
  fs::path root = owner.path().parent_path();
  fs::path shared = root / "hub/blobs";
  fs::path repository = root / "hub/models--a--b";
  fs::path snapshot = repository / "snapshots/0123/onnx";
};

TEST_F(HubCache, MayShareTheModelTheDataOrBoth) {
  for (const fs::path& model_store : {fs::path(), shared}) {
    for (const fs::path& data_store : {fs::path(), shared}) {
      fs::remove_all(root / "hub");
      add("model.onnx", model, 'a', model_store);
      add("data", "abcd", 'b', data_store);
      EXPECT_EQ(weight(), "abcd") << model_store << data_store;
    }
  }
}

TEST_F(HubCache, GivesNoWayToOtherFiles) {
  const auto is_refused = ThrowsMessage<Error>(HasSubstr("outside the model's folder"));
  add("model.onnx", model, 'a', shared);
  add("data", "abcd", 'b', root / "another/blobs");
  EXPECT_THAT([&] { weight(); }, is_refused);
  const fs::path blob = repository / "blobs" / std::string(64, 'b');
  for (const fs::path& target : {root / "hub/token", shared / "notes", root / "hub/models--c--d/blobs/0123"}) {
    fs::create_directories(target.parent_path());
    write(target, "abcd");
    fs::remove(blob);
    fs::create_symlink(target, blob);
    EXPECT_THAT([&] { weight(); }, is_refused) << target;
  }
}

}  // namespace
}  // namespace inferfuse::onnx_test
