#include "importers/onnx/tensor_proto.h"

#include <limits>

#include "graph/support/fail.h"
#include "importers/onnx/file/decode_tensor.h"

namespace inferfuse {

StoredTensor parse_tensor_proto(std::span<const std::byte> bytes) {
  onnx::TensorProto proto;
  if (bytes.size() > std::numeric_limits<int>::max() ||
      !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    invalid("this is not an ONNX TensorProto, or it is cut short");
  }
  return {proto.name(), importer::decode_tensor(proto, nullptr)};
}

}  // namespace inferfuse
