#include <algorithm>
#include <cerrno>
#include <fstream>
#include <limits>
#include <system_error>

#include "graph/support/fail.h"
#include "importers/onnx/tensor_proto.h"
#include "importers/tensor_file/npy.h"
#include "importers/tensor_file/npz.h"
#include "inferfuse/tensor_file.h"

namespace inferfuse {
namespace {

constexpr std::string_view zip_magic = "PK";

StoredTensor read_tensor_proto(const ReadBytes& read, std::int64_t size) {
  if (size > std::numeric_limits<int>::max()) invalid("is over Protobuf's limit of 2 GiB; save it as .npy");
  std::vector<std::byte> bytes(size);
  read(bytes);
  return parse_tensor_proto(bytes);
}

std::vector<StoredTensor> read_by_format(const std::filesystem::path& file) {
  std::error_code error;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(file, error));
  if (error) invalid("cannot be read: {}", error.message());
  if (size == 0) invalid("is empty");
  std::ifstream stream(file, std::ios::binary);
  if (!stream) invalid("cannot be read: {}", std::generic_category().message(errno));
  const ReadBytes read = [&](std::span<std::byte> bytes) {
    if (!stream.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) invalid("cannot be read to its end");
  };

  std::string start(std::min(size, std::ssize(npy_magic)), '\0');
  read(std::as_writable_bytes(std::span(start)));
  stream.seekg(0);
  if (npy_magic.starts_with(start)) return {{.tensor = decode_npy(read, size)}};
  if (start.starts_with(zip_magic)) return read_npz(file, size);
  // A TensorProto has no signature, and much that is none still parses as one.
  if (file.extension() == ".pb") return {read_tensor_proto(read, size)};
  invalid("is not a NumPy .npy or .npz file, nor a TensorProto named *.pb");
}

}  // namespace

std::vector<StoredTensor> read_tensors(const std::filesystem::path& file) {
  return with_context([&] { return file.string(); }, [&] { return read_by_format(file); });
}

}  // namespace inferfuse
