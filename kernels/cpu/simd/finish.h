// A Finish applied to sums that are still in registers.
#pragma once

#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

template <int Rows, int Vectors>
struct Sums {
  /// Calls `body(sum, row, column)` in a loop that unrolls, so that each sum can have a register.
  template <class Body>
  [[gnu::always_inline]] void each(const Body& body) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) body(values[row][vector], row, vector * lanes);
    }
  }

  /// Finishes the part of `whole`, the extent of the Finish, that starts at `top` and `left`.
  [[gnu::always_inline]] void finish(const Finish& finish, Extent whole, std::int64_t top, std::int64_t left) {
    float* output = finish.output.data + top * finish.output.stride + left;
    const std::int64_t stride = finish.output.stride;
    if (top + Rows > whole.rows || left + Vectors * lanes > whole.columns) [[unlikely]] {
      constexpr std::int64_t width = Vectors * lanes;
      std::array<float, Rows * width> spilled;
      each([&](Vector sum, int row, int column) { store(&spilled[row * width + column], sum); });
      finish_tile({spilled.data(), width}, {least(whole.rows - top, Rows), least(whole.columns - left, width)}, finish,
                  top, left);
      return;
    }
    if (const float* bias = finish.bias) {
      each([&](Vector& sum, int, int column) { sum += load(bias + left + column); });
    }
    if (const Source addend = finish.addend; addend.data != nullptr) {
      const float* start = addend.data + top * addend.stride + left;
      each([&](Vector& sum, int row, int column) { sum += load(start + row * addend.stride + column); });
    }
    if (finish.low > -infinity) {
      each([low = splat(finish.low)](Vector& sum, int, int) { sum = at_least(sum, low); });
    }
    if (finish.high < infinity) {
      each([high = splat(finish.high)](Vector& sum, int, int) { sum = at_most(sum, high); });
    }
    each([&](Vector sum, int row, int column) { store(output + row * stride + column, sum); });
  }

  std::array<std::array<Vector, Vectors>, Rows> values;
};

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
