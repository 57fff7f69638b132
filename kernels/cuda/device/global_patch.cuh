#pragma once

#include "kernels/cuda/device/access.cuh"
#include "kernels/cuda/device/tile.cuh"

namespace inferfuse {

/// A patch of a matrix that has Columns columns, and `rows` rows from the patch's first on.
template <auto Columns>
struct GlobalPatch {
  int row;
  int rows;
  int column;
  /// For rows that are not consecutive: the distance between two, then that to the lower eight and how many those are.
  int step = 1;
  int lower_offset = 8;
  int lower_rows = rows - 8;

  /// Whether the upper or the lower of this lane's two rows exists.
  __forceinline__ bool has_row(bool is_lower) const { return lane_index() / 4 < (is_lower ? lower_rows : rows); }
  __forceinline__ int row_of_lane(bool is_lower) const {
    return row + lane_index() / 4 * step + (is_lower ? lower_offset : 0);
  }

  template <class A>
  __forceinline__ Patch<typename A::Stored> load(const auto& arguments) const {
    Vector<Vector<typename A::Stored, run>, 8 / run> runs{};
    for_each_run([&](int i, int r, int c) { runs[i] = A::template load_stored<run>(arguments, r, c); });
    return bit_cast<Patch<typename A::Stored>>(runs);
  }

  template <class A, class T>
  __forceinline__ void store(const auto& arguments, const Patch<T>& patch) const {
    const auto runs = bit_cast<Vector<Vector<T, run>, 8 / run>>(patch);
    for_each_run([&](int i, int r, int c) { A::store(arguments, r, c, runs[i]); });
  }

 private:
  static constexpr int run = known_multiple<Columns, 2> ? 2 : 1;

  __forceinline__ void for_each_run(const auto& visit) const {
#pragma unroll
    for (int element = 0; element < 8; element += run) {
      const bool is_lower = row_in_patch(element) == 1;
      const int across = column + lane_index() % 4 * 2 + element / 4 * 8 + element % 2;
      if (has_row(is_lower) && across < Columns) visit(element / run, row_of_lane(is_lower), across);
    }
  }
};

}  // namespace inferfuse
