#include "importers/tensor_file/npy.h"

#include <algorithm>
#include <cstring>
#include <ostream>
#include <string>

#include "graph/support/fail.h"
#include "graph/tensors/shape.h"
#include "importers/tensor_file/npy_header.h"

namespace inferfuse {
namespace {

/// All that version 1 can express, and far more than an array of numbers needs.
constexpr std::int64_t max_header_size = 0xffff;
/// NumPy's own limit.
constexpr std::size_t max_rank = 64;
/// The format pads the header so that the elements start at a multiple of this.
constexpr std::int64_t element_alignment = 64;

/// Reads everything in front of the elements, and takes its length off `remaining`.
NpyHeader read_header(const ReadBytes& read, std::int64_t& remaining) {
  const auto take = [&](std::int64_t count) {
    if (count > remaining) invalid("is truncated inside its .npy header");
    remaining -= count;
    std::string text(count, '\0');
    read(std::as_writable_bytes(std::span(text)));
    return text;
  };
  const auto take_little_endian = [&](int count) {
    std::int64_t value = 0;
    for (int i = 0; i < count; ++i) value |= std::int64_t{static_cast<unsigned char>(take(1)[0])} << (8 * i);
    return value;
  };

  if (take(std::ssize(npy_magic)) != npy_magic) invalid("is not in NumPy's .npy format");
  const std::int64_t major = take_little_endian(1);
  const std::int64_t minor = take_little_endian(1);
  if (major < 1 || major > 3) invalid("has .npy version {}.{}; versions 1 to 3 are read", major, minor);
  const std::int64_t header_size = take_little_endian(major == 1 ? 2 : 4);
  if (header_size > max_header_size) invalid("has a .npy header of {} bytes, which is too long", header_size);
  NpyHeader header = parse_npy_header(take(header_size));
  if (header.shape.size() > max_rank) invalid("has {} dimensions; the limit is {}", header.shape.size(), max_rank);
  return header;
}

void swap_byte_order(Tensor& tensor) {
  const std::span<std::byte> bytes = tensor.bytes();
  const std::int64_t width = size_of(tensor.type());
  for (std::size_t offset = 0; offset < bytes.size(); offset += width)
    std::ranges::reverse(bytes.subspan(offset, width));
}

/// Any other byte than 0 or 1 in a C++ bool is undefined behaviour.
void normalise_booleans(Tensor& tensor) {
  for (std::uint8_t& element : tensor.elements<std::uint8_t>()) element = element != 0 ? 1 : 0;
}

/// The row-major form of a tensor whose elements lie in column-major order.
Tensor to_row_major(const Tensor& stored) {
  if (stored.size() == 0) return stored;
  const Shape& shape = stored.shape();
  const std::int64_t width = size_of(stored.type());
  Tensor result(stored.type(), shape);
  std::byte* target = result.bytes().data();
  Shape index(shape.size(), 0);
  do {
    std::int64_t position = 0;
    for (std::size_t axis = shape.size(); axis-- > 0;) position = position * shape[axis] + index[axis];
    std::memcpy(target, stored.bytes().data() + position * width, width);
    target += width;
  } while (next_index(index, shape));
  return result;
}

}  // namespace

Tensor decode_npy(const ReadBytes& read, std::int64_t size) {
  const NpyHeader header = read_header(read, size);
  const TensorType type{header.type, header.shape};
  if (const std::int64_t needed = byte_count(type); needed != size) {
    invalid("{}: {} takes {} bytes, but {} follow the header", needed > size ? "is truncated" : "is too long",
            to_string(type), needed, size);
  }
  Tensor tensor(header.type, header.shape);
  read(tensor.bytes());
  if (header.swapped) swap_byte_order(tensor);
  if (header.type == DataType::boolean) normalise_booleans(tensor);
  return header.fortran_order ? to_row_major(tensor) : tensor;
}

void encode_npy(const Tensor& tensor, std::ostream& stream) {
  const Tensor stored = tensor.type() == DataType::bfloat16 ? tensor.cast(DataType::float32) : tensor;
  if (stored.shape().size() > max_rank) invalid("NumPy has no arrays of {} dimensions", stored.shape().size());

  std::string header = format_npy_header(stored.type(), stored.shape());
  constexpr std::int64_t prefix_size = std::ssize(npy_magic) + 4;
  header.resize(round_up(prefix_size + std::ssize(header) + 1, element_alignment) - prefix_size, ' ');
  header.back() = '\n';

  stream << npy_magic << '\1' << '\0';
  stream << static_cast<char>(header.size() & 0xff) << static_cast<char>(header.size() >> 8) << header;
  stream.write(reinterpret_cast<const char*>(stored.bytes().data()), std::ssize(stored.bytes()));
}

}  // namespace inferfuse
