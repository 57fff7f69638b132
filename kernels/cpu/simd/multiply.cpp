// The register-tiled matrix product under convolutions and inner products.

#include "kernels/cpu/simd/finish.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

/// Beside the sums, a row of the panel and one left element need registers. Each row's address takes a general one.
constexpr int max_rows(int vectors) { return static_cast<int>(least((registers - vectors - 1) / vectors, 8)); }

/// Starts to bring a tile into the cache.
template <int Rows, int Vectors>
void fetch_tile(const float* start, std::int64_t stride) {
  constexpr std::int64_t cache_line = 64 / sizeof(float);
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
    for (std::int64_t column = 0; column < Vectors * lanes; column += cache_line)
      __builtin_prefetch(start + row * stride + column);
  }
}

/// Computes the rows from `top` to `bottom`, `Rows` at a time. They stay in the first-level cache while the panels
/// come by from the second.
template <int Rows, int Vectors>
[[gnu::flatten]] void multiply_rows(const PanelProduct& product, std::int64_t top, std::int64_t bottom) {
  constexpr std::int64_t width = Vectors * lanes;
  constexpr std::int64_t bytes = sizeof(float);
  const Finish& finish = product.finish;
  // Each tile fetches its share of the next panels, or else the left rows of the tile after the next, at an even pace.
  const std::int64_t row_stride = product.streamed_row_stride;
  const std::int64_t steps = (product.extent.columns + width - 1) / width * product.depth;
  const float bytes_per_row = row_stride != 0 ? static_cast<float>(bytes * row_stride) / static_cast<float>(steps)
                                              : width * bytes / static_cast<float>(product.extent.rows);
  const auto pace = static_cast<std::int64_t>(Rows * bytes_per_row + 0.99F);
  const std::int64_t panel_pace = row_stride != 0 ? pace * product.depth : bytes * product.panel_stride;
  for (; top < bottom; top += Rows) {
    std::array<const float*, Rows> left;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) left[row] = product.left + product.row_offsets[top + row];
    const auto share = static_cast<std::int64_t>(static_cast<float>(top * product.depth) * bytes_per_row);
    const float* later_rows = left[Rows - 1] + product.depth_offsets[product.depth - 1] + Rows * row_stride;
    const char* fetched = row_stride != 0 ? reinterpret_cast<const char*>(later_rows)
                                          : reinterpret_cast<const char*>(product.next_panels) + share;

    const float* panel = product.panels;
    for (std::int64_t first = 0; first < product.extent.columns;
         first += width, panel += product.panel_stride, fetched += panel_pace) {
      Sums<Rows, Vectors> sums;
      if (const Source partial = product.partial; partial.data != nullptr) {
        const float* start = partial.data + top * partial.stride + first;
        sums.each([&](Vector& sum, int row, int column) { sum = load(start + row * partial.stride + column); });
      } else {
        sums.each([](Vector& sum, int, int) { sum = Vector{}; });
      }
      fetch_tile<Rows, Vectors>(finish.output.data + top * finish.output.stride + first, finish.output.stride);
      if (finish.addend.data != nullptr)
        fetch_tile<Rows, Vectors>(finish.addend.data + top * finish.addend.stride + first, finish.addend.stride);

      const float* right = panel;
      const char* ahead = fetched;
      const std::int32_t* step = product.depth_offsets;
      const std::int32_t* end = step + product.depth;
      do {
        __builtin_prefetch(ahead, 0, 2);
        const std::int64_t k = *step;
        sums.each([&](Vector& sum, int row, int column) { sum += left[row][k] * load(right + column); });
        right += width;
        ahead += pace;
      } while (++step != end);
      sums.finish(finish, product.extent, top, first);
    }
  }
}

template <int Vectors, int Rows = max_rows(Vectors)>
void multiply_tiles(const PanelProduct& product, std::int64_t height, std::int64_t top, std::int64_t bottom) {
  if (height == Rows) {
    multiply_rows<Rows, Vectors>(product, top, bottom);
  } else if constexpr (Rows > 1) {
    multiply_tiles<Vectors, Rows - 1>(product, height, top, bottom);
  }
}

template <int Vectors>
void multiply_panels(const PanelProduct& product) {
  if (product.panel_width == Vectors * lanes) {
    // The rows are shared out evenly, because a last tile of one or two would wait on its own sums.
    const std::int64_t rows = product.extent.rows;
    const std::int64_t tiles = (rows + max_rows(Vectors) - 1) / max_rows(Vectors);
    const std::int64_t height = (rows + tiles - 1) / tiles;
    const std::int64_t middle = (rows - tiles * (height - 1)) * height;
    multiply_tiles<Vectors>(product, height, 0, middle);
    if (middle < rows) multiply_tiles<Vectors>(product, height - 1, middle, rows);
  } else if constexpr (Vectors > 1) {
    multiply_panels<Vectors - 1>(product);
  }
}

/// So few rows use a weight too seldom to hide its way from memory. Several panels at once are as many streams for the
/// processor to fetch ahead, and their sums do not wait for each other.
constexpr int max_panels(int rows) { return static_cast<int>(least(6 / rows, 4)); }

/// Computes all the rows for `Panels` panels of the usual width, from number `first` on.
template <int Rows, int Panels>
[[gnu::flatten, gnu::noinline]] void multiply_side_by_side(const PanelProduct& product, std::int64_t first) {
  constexpr std::int64_t width = panel_vectors * lanes;
  std::array<Sums<Rows, panel_vectors>, Panels> sums{};
  std::array<const float*, Rows> left;
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) left[row] = product.left + product.row_offsets[row];
  const float* right = product.panels + first * product.panel_stride;
  for (std::int64_t step = 0; step < product.depth; ++step, right += width) {
    const std::int64_t k = product.depth_offsets[step];
#pragma GCC unroll 4
    for (int panel = 0; panel < Panels; ++panel) {
      const float* weights = right + panel * product.panel_stride;
      sums[panel].each([&](Vector& sum, int row, int column) { sum += left[row][k] * load(weights + column); });
    }
  }
#pragma GCC unroll 4
  for (int panel = 0; panel < Panels; ++panel)
    sums[panel].finish(product.finish, product.extent, 0, (first + panel) * width);
}

/// Takes the panels from `first` on, `Panels` at a time and then fewer.
template <int Rows, int Panels = max_panels(Rows)>
void multiply_few_rows(const PanelProduct& product, std::int64_t first = 0) {
  for (; (first + Panels - 1) * product.panel_width < product.extent.columns; first += Panels)
    multiply_side_by_side<Rows, Panels>(product, first);
  if constexpr (Panels > 1) multiply_few_rows<Rows, Panels - 1>(product, first);
}

}  // namespace

void multiply(const PanelProduct& product) {
  static_assert(PanelProduct::few_rows == 3);
  const std::int64_t rows = product.extent.rows;
  if (rows > PanelProduct::few_rows || product.partial.data != nullptr ||
      product.panel_width != panel_vectors * lanes) {
    multiply_panels<panel_vectors + 1>(product);
  } else if (rows == 1) {
    multiply_few_rows<1>(product);
  } else if (rows == 2) {
    multiply_few_rows<2>(product);
  } else {
    multiply_few_rows<3>(product);
  }
}

void finish_tile(Source sums, Extent extent, const Finish& finish, std::int64_t top, std::int64_t left) {
  const Vector low = splat(finish.low);
  const Vector high = splat(finish.high);
  const Source addend = finish.addend;
  const Tile output = finish.output;
  each_vector(extent.columns, [&](std::int64_t column, std::int64_t count) {
    // Adding minus zero changes no float.
    const Vector bias = finish.bias != nullptr ? load(finish.bias + left + column, count) : splat(-0.0F);
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      Vector sum = load(sums.data + row * sums.stride + column) + bias;
      if (addend.data != nullptr) sum += load(addend.data + (top + row) * addend.stride + left + column, count);
      store(output.data + (top + row) * output.stride + left + column, at_most(at_least(sum, low), high), count);
    }
  });
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
