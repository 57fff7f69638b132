// The functions behind Routines, which describes them.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {

const Routines& routines();

Map find_map(Primitive primitive, DataType type);
Map find_idiom(Idiom idiom);
void look_up(const std::array<Source, 3>& arguments, Tile result, Extent extent);
void quantise_tile(const Quantiser& quantiser, const std::array<Source, 3>& arguments, const StridedTile& to,
                   Extent extent);
/// Rounds to float16 or bfloat16.
Map find_rounding(DataType type);
void load_tile(const StridedTile& from, Tile to, Extent extent);
void store_tile(Source from, const StridedTile& to, Extent extent);

void multiply(const PanelProduct& product);
void slide(const WindowRow& row);
void finish_tile(Source sums, Extent extent, const Finish& finish, std::int64_t top, std::int64_t left);

PatchEnergies winograd_input(int size, const float* const* pixels, std::int64_t channels, Tile planes);
void winograd_output(int size, Source planes, std::int64_t channels, Tile line, std::int64_t line_stride);
LineEnergies winograd_line_input(const float* const* pixels, std::int64_t taps, std::int64_t channels, Tile planes);
void winograd_line_output(Source planes, std::int64_t channels, Tile line);

void reduce_rows(Reduce::Kind kind, Source from, Extent extent, float* results);
void reduce_columns(Reduce::Kind kind, Source from, Extent extent, float* results);
void softmax(const float* rows, Extent extent, bool logarithm, float* results);
void norm(const float* rows, Extent extent, float epsilon, bool centre, float* results);
void attend(const AttentionBlock& block);

inline bool is_number(const Source& source) { return source.step == 0 && source.stride == 0; }

/// Stores `compute(read)` for each vector of a tile, where `read(source)` gives that vector of a Source.
template <class Compute>
void fill_tile(Tile result, Extent extent, const Compute& compute) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    each_vector(extent.columns, [&](std::int64_t column, std::int64_t count) {
      const auto read = [&](const Source& from) {
        return load(from.data + row * from.stride + column * from.step, count);
      };
      store(result.data + row * result.stride + column, compute(read), count);
    });
  }
}

/// The Map of a function of one, two or three vectors. Numbers after the first argument stay in registers.
template <auto function>
[[gnu::flatten]] void map(const std::array<Source, 3>& arguments, Tile result, Extent extent) {
  const Source a = arguments[0];
  const Source b = arguments[1];
  const Source c = arguments[2];
  if constexpr (requires { function(Vector{}); }) {
    fill_tile(result, extent, [&](const auto& read) { return function(read(a)); });
  } else if constexpr (requires { function(Vector{}, Vector{}); }) {
    if (is_number(b)) {
      fill_tile(result, extent, [&, y = load(b.data)](const auto& read) { return function(read(a), y); });
    } else {
      fill_tile(result, extent, [&](const auto& read) { return function(read(a), read(b)); });
    }
  } else if (is_number(b) && is_number(c)) {
    fill_tile(result, extent,
              [&, y = load(b.data), z = load(c.data)](const auto& read) { return function(read(a), y, z); });
  } else {
    fill_tile(result, extent, [&](const auto& read) { return function(read(a), read(b), read(c)); });
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
