// The functions behind Routines, which describes them.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

const Routines& routines();

Map find_map(Primitive primitive, DataType type);
Map find_idiom(Idiom idiom);
/// Rounds to float16 or bfloat16.
Map find_rounding(DataType type);
void load_tile(const StridedTile& from, Tile to, Extent extent);
void store_tile(Source from, const StridedTile& to, Extent extent);

void multiply(const PanelProduct& product);
void slide(const WindowRow& row);
void finish_tile(Source sums, Extent extent, const Finish& finish, std::int64_t top, std::int64_t left);

PatchEnergies winograd_input(int size, const float* const* pixels, std::int64_t channels, Tile planes);
void winograd_output(int size, Source planes, std::int64_t channels, Tile line, std::int64_t line_stride);

void reduce_rows(Reduce::Kind kind, Source from, Extent extent, float* results);
void reduce_columns(Reduce::Kind kind, Source from, Extent extent, float* results);
void softmax(const float* rows, Extent extent, bool logarithm, float* results);
void norm(const float* rows, Extent extent, float epsilon, bool centre, float* results);
void attend(const AttentionBlock& block);

/// The Map of a function of one, two or three vectors.
template <auto function>
[[gnu::flatten]] void map(const std::array<Source, 3>& arguments, Tile result, Extent extent) {
  const auto compute = [&, a = arguments[0], b = arguments[1], c = arguments[2]](std::int64_t row, std::int64_t column,
                                                                                 std::int64_t count) {
    const auto read = [&](const Source& from) {
      return load(from.data + row * from.stride + column * from.step, count);
    };
    float* to = result.data + row * result.stride + column;
    if constexpr (requires { function(Vector{}); }) {
      store(to, function(read(a)), count);
    } else if constexpr (requires { function(Vector{}, Vector{}); }) {
      store(to, function(read(a), read(b)), count);
    } else {
      store(to, function(read(a), read(b), read(c)), count);
    }
  };
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    each_vector(extent.columns, [&](std::int64_t column, std::int64_t count) { compute(row, column, count); });
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
