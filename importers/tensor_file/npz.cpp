#include "importers/tensor_file/npz.h"

#include <zip.h>

#include <memory>
#include <string_view>

#include "graph/support/fail.h"
#include "importers/tensor_file/npy.h"

namespace inferfuse {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

/// Deflate spends at least two bits on a match of 258 bytes.
constexpr std::uint64_t max_deflate_ratio = 1032;

Archive open_archive(const std::filesystem::path& file) {
  int code = 0;
  Archive archive(zip_open(file.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  invalid("is a truncated or damaged .npz archive: {}", reason);
}

/// Holds the sizes that the archive's directory claims to what its bytes could expand to. Members can overlap, so
/// each one's bytes are taken off `unclaimed_bytes`.
void check_claimed_size(const zip_stat_t& entry, std::uint64_t& unclaimed_bytes) {
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE) {
    invalid("uses ZIP compression method {}; only stored and deflated members are read", entry.comp_method);
  }
  const std::uint64_t ratio = entry.comp_method == ZIP_CM_STORE ? 1 : max_deflate_ratio;
  if (entry.comp_size > unclaimed_bytes || entry.size > entry.comp_size * ratio) {
    invalid("claims {} bytes, more than the archive can hold", entry.size);
  }
  unclaimed_bytes -= entry.comp_size;
}

Tensor read_member(zip_t* archive, const zip_stat_t& entry) {
  const Member member(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!member) invalid("cannot be opened: {}", zip_strerror(archive));
  const auto read_some = [&](std::span<std::byte> bytes) {
    const zip_int64_t count = zip_fread(member.get(), bytes.data(), bytes.size());
    if (count < 0) invalid("is damaged: {}", zip_file_strerror(member.get()));
    return count;
  };
  const auto read_all = [&](std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const zip_int64_t count = read_some(bytes);
      if (count == 0) invalid("is truncated");
      bytes = bytes.subspan(count);
    }
  };
  Tensor tensor = decode_npy(read_all, static_cast<std::int64_t>(entry.size));
  // libzip compares the checksum only when a read meets the member's end.
  std::byte beyond{};
  if (read_some({&beyond, 1}) != 0) invalid("is longer than the archive's directory says");
  return tensor;
}

}  // namespace

std::vector<StoredTensor> read_npz(const std::filesystem::path& file, std::int64_t file_size) {
  constexpr std::string_view extension = ".npy";
  const Archive archive = open_archive(file);
  const zip_int64_t count = zip_get_num_entries(archive.get(), 0);
  std::uint64_t unclaimed_bytes = file_size;
  std::vector<StoredTensor> tensors;
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) invalid("is damaged: {}", zip_strerror(archive.get()));
    std::string_view name = entry.name;
    if (name.ends_with("/data.pkl")) invalid("was written by torch.save; use numpy.save(file, tensor.numpy())");
    if (name.ends_with(extension)) name.remove_suffix(extension.size());
    with_context([&] { return fmt::format("member '{}'", entry.name); },
                 [&] {
                   check_claimed_size(entry, unclaimed_bytes);
                   tensors.push_back({std::string(name), read_member(archive.get(), entry)});
                 });
  }
  if (tensors.empty()) invalid("holds no arrays");
  return tensors;
}

}  // namespace inferfuse
