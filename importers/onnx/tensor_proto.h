#pragma once

#include <cstddef>
#include <span>

#include "inferfuse/tensor_file.h"

namespace inferfuse {

/// Decodes a serialised TensorProto. External data is refused, because bytes have no folder to look in.
StoredTensor parse_tensor_proto(std::span<const std::byte> bytes);

}  // namespace inferfuse
