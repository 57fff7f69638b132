// A second output of a convolution: its results once more, quantised for users that need another scale.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/global_patch.cuh"
#include "kernels/cuda/device/hopper/patch.cuh"

namespace inferfuse {

/// One warp's part of it, Width columns wide. The Shape's `CopyEpilogue`, if it has one, takes the results and
/// constants that vary only with the column.
template <class Shape, int Strips, int Width>
struct QuantisedCopy {
  __forceinline__ void fetch(const auto& /*arguments*/, int /*first_column*/) {}
  __forceinline__ void add(const auto&... /*ignored*/) {}
};

template <class Shape, int Strips, int Width, class Operands = typename Shape::CopyEpilogue::Operands>
class CopyWriter;

template <class Shape, int Strips, int Width, class... Operands>
class CopyWriter<Shape, Strips, Width, List<Operands...>> : ColumnValues<Operands, Width, Shape::columns>... {
  using Output = typename Shape::CopyEpilogue::Output;
  using Stored = typename Output::Stored;

 public:
  __forceinline__ void fetch(const auto& arguments, int first_column) {
    (ColumnValues<Operands, Width, Shape::columns>::fetch(arguments, first_column), ...);
  }

  /// A strip's patches come from left to right.
  __forceinline__ void add(const auto& arguments, GlobalPatch<Shape::columns> at, int strip, int patch,
                           const auto& results) {
    const Patch<Stored> copy = convert<Stored>(
        Shape::CopyEpilogue::apply(results, ColumnValues<Operands, Width, Shape::columns>::patch(patch)...));
    if constexpr (!stores_pairs) {
      at.template store<Output>(arguments, copy);
    } else if (patch % 2 == 0) {
      left_[strip] = copy;
    } else {
      at.column -= patch_size;
      store_pair(arguments, at, left_[strip], copy);
    }
  }

 private:
  /// Two patches of bytes side by side have 32 in each row, which is what the cache writes at once.
  static constexpr bool stores_pairs =
      sizeof(Stored) == 1 && Width % (2 * patch_size) == 0 && known_multiple<Shape::columns, 8>;

  /// A word has two columns of both of a lane's rows. Transposing those within a quad gives each lane eight columns.
  static __forceinline__ void store_pair(const auto& arguments, const GlobalPatch<Shape::columns>& at,
                                         const Patch<Stored>& left, const Patch<Stored>& right) {
    const auto first = bit_cast<Vector<uint32, 2>>(left), second = bit_cast<Vector<uint32, 2>>(right);
    uint32 words[4] = {first[0], first[1], second[0], second[1]};
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool is_odd = (lane_index() & bit) != 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((i & bit) != 0) continue;
        const uint32 received = __shfl_xor_sync(whole_warp, is_odd ? words[i] : words[i + bit], bit);
        words[i] = is_odd ? received : words[i];
        words[i + bit] = is_odd ? words[i + bit] : received;
      }
    }
    const int column = at.column + lane_index() % 4 * 8;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const uint32 halves = lower != 0 ? 0x7632 : 0x5410;
      const Vector<uint32, 2> run{__byte_perm(words[0], words[1], halves), __byte_perm(words[2], words[3], halves)};
      if (at.has_row(lower != 0) && column < Shape::columns)
        Output::store(arguments, at.row_of_lane(lower != 0), column, bit_cast<Vector<Stored, 8>>(run));
    }
  }

  Patch<Stored> left_[Strips];
};

template <class Shape, int Strips, int Width>
  requires requires { typename Shape::CopyEpilogue; }
struct QuantisedCopy<Shape, Strips, Width> : CopyWriter<Shape, Strips, Width> {};

}  // namespace inferfuse
