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
  /// Gives the entry's position in the table, from a step of `rest`.
  Quantiser position;
  /// The bits in which that differs from the key.
  int flips;
};

/// Takes out the costliest such part, if one is worth a table. The epilogue must be free to quantise in the short way.
std::optional<TabledEpilogue> with_byte_table(const Epilogue& epilogue);

}  // namespace inferfuse::cuda
