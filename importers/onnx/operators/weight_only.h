// Operators whose weights have a few bits each, and a scale for each block. Most stay packed.
#pragma once

#include <optional>

#include "importers/onnx/call.h"

namespace inferfuse::importer {

Value lower_matmul_nbits(Call& call);
Value lower_gather_block_quantized(Call& call);
/// The codes of bitsandbytes are not evenly spaced, so no kernel reads them, and they are widened once.
Value lower_matmul_bnb4(Call& call);

/// DequantizeLinear as a Dequantise, if it is that of a constant matrix which is worth keeping packed.
std::optional<Value> dequantize_packed_matrix(const Call& call);

}  // namespace inferfuse::importer
