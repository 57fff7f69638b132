#include "importers/onnx/file/mapped_file.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "graph/fail.h"

namespace inferfuse::importer {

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
  return {{static_cast<std::byte*>(address), [size](std::byte* bytes) { munmap(bytes, size); }}, size};
}

}  // namespace inferfuse::importer
