// The register-tiled matrix product under convolutions and inner products.

#include "kernels/cpu/simd/finish.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

/// Beside the sums, a row of the panel and one left element need registers. Each row's address takes a general one.
constexpr int max_rows(int vectors) { return static_cast<int>(least((registers - vectors - 1) / vectors, 8)); }

/// Computes the rows from `top` to `bottom`, `Rows` at a time. They stay in the first-level cache while the panels
/// come by from the second.
template <int Rows, int Vectors>
[[gnu::flatten]] void multiply_rows(const PanelProduct& product, std::int64_t top, std::int64_t bottom) {
  constexpr std::int64_t width = Vectors * lanes;
  // Each tile fetches its share of the next panels, at an even pace.
  const float bytes_per_row = width * sizeof(float) / static_cast<float>(product.extent.rows);
  const auto pace = static_cast<std::int64_t>(Rows * bytes_per_row + 0.99F);
  for (; top < bottom; top += Rows) {
    std::array<const float*, Rows> left;
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) left[row] = product.left + product.row_offsets[top + row];
    const auto share = static_cast<std::int64_t>(static_cast<float>(top * product.depth) * bytes_per_row);

    for (std::int64_t first = 0, offset = 0; first < product.extent.columns;
         first += width, offset += product.panel_stride) {
      Sums<Rows, Vectors> sums;
      if (const Source partial = product.partial; partial.data != nullptr) {
        const float* start = partial.data + top * partial.stride + first;
        sums.each([&](Vector& sum, int row, int column) { sum = load(start + row * partial.stride + column); });
      } else {
        sums.each([](Vector& sum, int, int) { sum = Vector{}; });
      }

      const float* right = product.panels + offset;
      const char* ahead = reinterpret_cast<const char*>(product.next_panels + offset) + share;
      const std::int32_t* step = product.depth_offsets;
      const std::int32_t* end = step + product.depth;
      do {
        __builtin_prefetch(ahead, 0, 2);
        const std::int64_t k = *step;
        sums.each([&](Vector& sum, int row, int column) { sum += left[row][k] * load(right + column); });
        right += width;
        ahead += pace;
      } while (++step != end);
      sums.finish(product.finish, product.extent, top, first);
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

/// The sums of one row and one panel would wait for each other, so this takes several panels of the usual width at
/// once.
constexpr int row_panels = 4;
constexpr std::int64_t row_columns = row_panels * panel_vectors * lanes;

[[gnu::flatten]] void multiply_one_row(const PanelProduct& product) {
  constexpr std::int64_t width = panel_vectors * lanes;
  const float* left = product.left + product.row_offsets[0];
  for (std::int64_t first = 0; first < product.extent.columns; first += row_columns) {
    const float* right = product.panels + first / width * product.panel_stride;
    std::array<Sums<1, panel_vectors>, row_panels> sums{};
    for (std::int64_t k = 0; k < product.depth; ++k, right += width) {
      const float factor = left[product.depth_offsets[k]];
#pragma GCC unroll 4
      for (int panel = 0; panel < row_panels; ++panel) {
        const float* row = right + panel * product.panel_stride;
        sums[panel].each([&](Vector& sum, int, int column) { sum += factor * load(row + column); });
      }
    }
#pragma GCC unroll 4
    for (int panel = 0; panel < row_panels; ++panel)
      sums[panel].finish(product.finish, product.extent, 0, first + panel * width);
  }
}

}  // namespace

void multiply(const PanelProduct& product) {
  // Panels that come next themselves, as in a recurrence, are in the cache and need no fetching.
  if (product.extent.rows == 1 && product.next_panels == product.panels && product.partial.data == nullptr &&
      product.panel_width == panel_vectors * lanes && product.extent.columns % row_columns == 0) {
    multiply_one_row(product);
  } else {
    multiply_panels<panel_vectors + 1>(product);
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
