#include "importers/onnx/file/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <system_error>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

struct Unmap {
  std::size_t size;

  void operator()(std::byte* bytes) const { munmap(bytes, size); }
};

}  // namespace

MappedFile map_file(const std::filesystem::path& file) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(file, error);
  if (error) invalid("cannot read the file: {}", error.message());
  if (is_directory(status)) invalid("this is a folder, not a file");
  // Opening a pipe could wait for ever.
  if (!is_regular_file(status)) invalid("this is not a regular file");
  const std::size_t size = std::filesystem::file_size(file, error);
  if (error) invalid("cannot read the file: {}", error.message());
  if (size == 0) return {};

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  if (!stream) invalid("cannot read the file: {}", std::generic_category().message(errno));
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fileno(stream.get()), 0);
  if (address == MAP_FAILED) failed("cannot map the file: {}", std::generic_category().message(errno));
  return {{static_cast<std::byte*>(address), Unmap{size}}, size};
}

void release_pages(const MappedFile& file, std::size_t offset, std::size_t size) {
  if (std::get_deleter<Unmap>(file.bytes) == nullptr) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::byte* start = file.bytes.get() + offset;
  const std::size_t skipped = -std::bit_cast<std::uintptr_t>(start) % page;
  if (size > skipped) madvise(start + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}

}  // namespace inferfuse::importer
