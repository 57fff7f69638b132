// The inner loops of the CPU kernels. simd/ implements them once, and is compiled for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "graph/expressions/idioms.h"
#include "graph/operators/reduce.h"
#include "graph/operators/window.h"

namespace inferfuse::cpu {

/// The floats in the widest vector of any instruction set.
constexpr std::int64_t max_lanes = 16;
constexpr float infinity = std::numeric_limits<float>::infinity();

struct Extent {
  std::int64_t rows;
  std::int64_t columns;
};

/// Rows of adjacent floats, `stride` apart.
struct Tile {
  float* data;
  std::int64_t stride;
};

/// A tile to read. With a `step` of 0, `data` is one vector that stands for every column.
struct Source {
  const float* data;
  std::int64_t stride;
  std::int64_t step = 1;
};

/// A tile of any element type and any strides, which count elements.
struct StridedTile {
  std::byte* data;
  DataType element;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// Applies one primitive to whole tiles. Booleans and integers are held as floats.
using Map = void (*)(const std::array<Source, 3>& arguments, Tile result, Extent extent);

/// Rounds to a grid: `round(clamp(x, low, high) / step) * factor + offset`, with `in_place_of_nan` for a NaN.
struct Quantiser {
  /// The steps beyond which a division's remainder could overflow or vanish.
  static constexpr float least_step = 0x1p-60F;
  static constexpr float largest_step = 0x1p60F;

  float low;
  float high;
  float in_place_of_nan;
  float step;
  float factor;
  float offset;
};

/// What happens to sums while they are in registers: `output = clamp(sum + bias + addend, low, high)`.
struct Finish {
  Tile output;
  /// One for each column, or null.
  const float* bias = nullptr;
  Source addend{};
  float low = -infinity;
  float high = infinity;
};

/// Some rows of a left matrix times adjacent panels, all of one width, of a packed right matrix.
struct PanelProduct {
  /// Up to this many rows go through several panels at once, unless there are `partial` sums.
  static constexpr std::int64_t few_rows = 3;

  Extent extent;
  /// Element `k` of row `r` is `left[row_offsets[r] + depth_offsets[k]]`.
  const float* left;
  const std::int64_t* row_offsets;
  const std::int32_t* depth_offsets;
  std::int64_t depth;
  /// Sums to continue from, with rows padded to whole vectors, or null.
  Source partial;
  Finish finish;
  /// Each has `depth` rows of `panel_width` floats.
  const float* panels;
  std::int64_t panel_width;
  std::int64_t panel_stride;
  /// Those that come next, which are fetched into the cache meanwhile.
  const float* next_panels;
  /// Unless this is 0, the panels are in the cache already, and later left rows are fetched in their place. Those
  /// mostly lie so many floats apart.
  std::int64_t streamed_row_stride = 0;
};

/// The outputs that a window computes at once: enough to hide the latency of a multiply-add, and a divisor of the
/// usual widths from 7 to 112.
constexpr int window_block = 7;

enum class WindowKind : std::uint8_t { convolve, sum, max };

/// Some adjacent outputs of a window that slides over each channel of a channels-last image.
struct WindowRow {
  WindowKind kind;
  /// Pixels and channels.
  Extent extent;
  /// The first image row under the window, the distance to the next, and how many there are.
  const float* image;
  std::int64_t line_stride;
  std::int64_t lines;
  std::int64_t pixel_stride;
  std::int64_t width;
  WindowAxis across;
  /// Where the first output's window starts; negative in the padding.
  std::int64_t start;
  /// One row of channels for each tap, from the first line's on.
  Source weights;
  Finish finish;
};

/// Sums of squares over the channels: of all pixels under a patch, and of each of the four in its middle.
struct PatchEnergies {
  float whole;
  std::array<float, 4> middle;
};

/// Sums of squares over the channels, for a line of four outputs: of all the pixels under it, and of some parts.
struct LineEnergies {
  float whole;
  /// What the windows of the first two outputs share, what those of the last two share, and the even and the odd
  /// pixels. Any one pixel is missing from some part.
  std::array<float, 4> parts;
};

struct AttentionBlock;
struct QuantisedRoutines;

struct Routines {
  /// These two tell apart the instruction sets that differ only in their products of integers.
  const char* name;
  const QuantisedRoutines* quantised;
  std::int64_t lanes;
  /// The usual width of a panel. One may be narrower, or a vector wider.
  std::int64_t panel_columns;

  /// Null if the primitive has no form on floats. For a cast, `type` is the target.
  Map (*find_map)(Primitive primitive, DataType type);
  Map (*find_idiom)(Idiom idiom);
  /// Its first argument holds 8-bit integers, and the second's data are the 256 results for their bytes.
  Map look_up;
  /// Quantises `x * a + b` of its arguments, to adjacent floats or 8-bit integers.
  void (*quantise)(const Quantiser& quantiser, const std::array<Source, 3>& arguments, const StridedTile& to,
                   Extent extent);
  void (*load)(const StridedTile& from, Tile to, Extent extent);
  void (*store)(Source from, const StridedTile& to, Extent extent);

  void (*multiply)(const PanelProduct& product);
  void (*slide)(const WindowRow& row);
  /// Finishes sums, whose rows are padded to whole vectors, as the part of `finish` from `top` and `left` on.
  void (*finish)(Source sums, Extent extent, const Finish& finish, std::int64_t top, std::int64_t left);

  /// Transforms the pixels under a patch of `size` by `size` outputs to as many rows of `planes`. Both this and the
  /// next write whole vectors.
  PatchEnergies (*winograd_input)(int size, const float* const* pixels, std::int64_t channels, Tile planes);
  /// Transforms rows of products back to a patch, whose first line of pixels is `line`.
  void (*winograd_output)(int size, Source planes, std::int64_t channels, Tile line, std::int64_t line_stride);
  /// The same two for four outputs along one axis. Each triple of the taps adds `channels` to a row of `planes`, and
  /// takes six of the pixels, from every third on.
  LineEnergies (*winograd_line_input)(const float* const* pixels, std::int64_t taps, std::int64_t channels,
                                      Tile planes);
  void (*winograd_line_output)(Source planes, std::int64_t channels, Tile line);

  /// Combines each row, or each column, to one result. A mean is left as a sum.
  void (*reduce_rows)(Reduce::Kind kind, Source from, Extent extent, float* results);
  void (*reduce_columns)(Reduce::Kind kind, Source from, Extent extent, float* results);
  /// These two work on each of some rows that have no gaps between them.
  void (*softmax)(const float* rows, Extent extent, bool logarithm, float* results);
  void (*norm)(const float* rows, Extent extent, float epsilon, bool centre, float* results);
  void (*attend)(const AttentionBlock& block);
};

/// The instruction sets that this processor has, fastest first.
std::span<const Routines> supported_routines();

}  // namespace inferfuse::cpu
