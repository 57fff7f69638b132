// Other quantisers round before an activation, and between its steps. What follows the first rounding then has only 256
// outcomes, which a kernel looks up. device/byte_table.cuh does that.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/cuda/codegen/quantiser.h"

namespace inferfuse::cuda {

constexpr std::int64_t byte_table_bytes = 256;

/// An epilogue, with a part taken out that turns one byte, the key, into another.
struct TabledEpilogue {
  /// That part. Its only operand is the key.
  Epilogue entry;
  /// It has one more operand, after all others, in place of the part's result.
  Epilogue rest;
  /// Gives the key less the lowest number of its type, from a step of `rest`.
  Quantiser position;
};

/// Takes out the costliest such part, if one is worth a table. The key is found as in quantiser.h, so near a tie it may
/// be one step off.
std::optional<TabledEpilogue> with_byte_table(const Epilogue& epilogue);

}  // namespace inferfuse::cuda
