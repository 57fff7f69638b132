#include "importers/onnx/file/decode_tensor.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/shape.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/file/narrow_type.h"
#include "importers/onnx/limits.h"

namespace inferfuse::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores raw data little-endian");

Shape decode_shape(const google::protobuf::RepeatedField<std::int64_t>& dimensions) {
  if (dimensions.size() > max_rank) unsupported("a rank above {}", max_rank);
  return {dimensions.begin(), dimensions.end()};
}

/// Shares the bytes where they are fit for use as they lie.
Tensor from_bytes(const TensorType& type, std::shared_ptr<std::byte> bytes, std::size_t size) {
  if (size != byte_count(type)) invalid("{} needs {} bytes, but has {}", to_string(type), byte_count(type), size);
  // A bool must be 0 or 1.
  const DataType stored = type.element == DataType::boolean ? DataType::uint8 : type.element;
  if (size > 0 && std::bit_cast<std::uintptr_t>(bytes.get()) % size_of(stored) == 0) {
    return Tensor(stored, type.shape, std::move(bytes)).cast(type.element);
  }
  Tensor aligned(type.element, type.shape);
  std::copy_n(bytes.get(), size, aligned.bytes().begin());
  return aligned;
}

std::size_t decode_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || *end != '\0') invalid("its external data's {} is '{}'", entry.key(), text);
  return size;
}

Tensor from_external_data(const TensorType& type, const onnx::TensorProto& proto, ExternalData& external) {
  std::string location;
  std::size_t offset = 0;
  std::size_t length = byte_count(type);
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = decode_size(entry);
    if (entry.key() == "length") length = decode_size(entry);
  }
  const FileBytes& file = external.open(location);
  if (offset > file.size() || length > file.size() - offset) {
    invalid("it needs {} bytes at offset {} of '{}', which has only {}", length, offset, location, file.size());
  }
  return from_bytes(type, file.part(offset, length).read(), length);
}

template <class T>
Tensor from_field(const TensorType& type, DataType stored, const google::protobuf::RepeatedField<T>& field) {
  if (field.size() != element_count(type.shape)) {
    invalid("{} needs {} elements, but has {}", to_string(type), element_count(type.shape), field.size());
  }
  Tensor tensor(stored, type.shape);
  std::copy(field.begin(), field.end(), tensor.elements<T>().begin());
  if (!is_short_floating(type.element)) return tensor.cast(type.element);

  // The field holds each float's bits.
  Tensor floats(type.element, type.shape);
  const Tensor bits = tensor.cast(DataType::uint16);
  std::ranges::copy(bits.bytes(), floats.bytes().begin());
  return floats;
}

Tensor decode_as(const TensorType& type, onnx::TensorProto& proto, ExternalData* external) {
  if (proto.has_segment()) unsupported("a tensor stored in segments");
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    if (external == nullptr) invalid("the tensor's data lies in another file");
    return from_external_data(type, proto, *external);
  }
  if (!proto.raw_data().empty()) {
    const std::shared_ptr<std::string> raw(proto.release_raw_data());
    return from_bytes(type, {raw, std::as_writable_bytes(std::span(*raw)).data()}, raw->size());
  }
  switch (type.element) {
    case DataType::float32:
      return from_field(type, DataType::float32, proto.float_data());
    case DataType::float64:
      return from_field(type, DataType::float64, proto.double_data());
    case DataType::int64:
      return from_field(type, DataType::int64, proto.int64_data());
    case DataType::uint32:
    case DataType::uint64:
      return from_field(type, DataType::uint64, proto.uint64_data());
    default:
      return from_field(type, DataType::int32, proto.int32_data());
  }
}

}  // namespace

Tensor decode_tensor(onnx::TensorProto& proto, ExternalData* external) {
  return decode_as({element_type(proto.data_type()), decode_shape(proto.dims())}, proto, external);
}

Tensor decode_stored(onnx::TensorProto& proto, ExternalData* external) {
  const NarrowType* narrow = find_narrow_type(proto.data_type());
  if (narrow == nullptr) return decode_tensor(proto, external);
  const std::int64_t bytes = ceil_div(element_count(decode_shape(proto.dims())), 8 / narrow->bits);
  return decode_as({DataType::uint8, {bytes}}, proto, external);
}

Constant values_of(const onnx::TensorProto& proto, const Constant& stored) {
  const NarrowType* narrow = find_narrow_type(proto.data_type());
  return narrow != nullptr ? narrow_constant(*narrow, decode_shape(proto.dims()), stored) : stored;
}

Tensor decode_tensor(onnx::SparseTensorProto& proto, ExternalData* external) {
  const Shape shape = decode_shape(proto.dims());
  const Tensor values = decode_tensor(*proto.mutable_values(), external);
  const Tensor indices = decode_tensor(*proto.mutable_indices(), external);
  check_table_size(shape);
  // An index is either a position in row-major order or a row of coordinates.
  const Shape extents = indices.shape().size() == 2 ? shape : Shape{element_count(shape)};
  if (indices.size() != values.size() * std::ssize(extents)) {
    invalid("indices of shape {} do not place {} values", to_string(indices.shape()), values.size());
  }

  Tensor dense(values.type(), shape);
  const std::vector<std::int64_t> coordinates = to_integers(indices);
  const std::int64_t width = size_of(values.type());
  auto coordinate = coordinates.begin();
  for (std::int64_t value = 0; value < values.size(); ++value) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*coordinate < 0 || *coordinate >= extent) invalid("index {} is outside {}", *coordinate, to_string(shape));
      position = position * extent + *coordinate++;
    }
    std::copy_n(&values.bytes()[value * width], width, &dense.bytes()[position * width]);
  }
  return dense;
}

}  // namespace inferfuse::importer
