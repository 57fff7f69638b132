// The register-tiled product of 8-bit integers. Sums may wrap on the way, and are exact in the end.

#include "kernels/cpu/simd/quantised/inner_product.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

static_assert(InnerProduct::max_rows <= IntegerProduct::scratch_rows);

/// The bytes of four steps of the depth in one vector of columns lie this far apart.
constexpr std::int64_t vector_bytes = InnerProduct::steps_in_word * lanes;

template <int Rows, int Vectors>
[[gnu::flatten, gnu::noinline]] void multiply_integer_tile(const IntegerProduct& product, const LeftRow* rows,
                                                           float* tile) {
  constexpr std::int64_t width = Vectors * lanes;
  const std::int64_t end = (product.runs * product.run_length + 3) / 4 * 4 * InnerProduct::element_bytes;
  std::array<const std::byte*, Rows> left;
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) left[row] = rows[row].elements;

  const std::int8_t* right = product.panels;
  for (std::int64_t panel = 0; panel < product.panel_count; ++panel, tile += width) {
    std::array<Words, Rows * Vectors> sums;
    const std::uint32_t factor = InnerProduct::column_factor(product);
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      Words start = load_as<Words>(right + vector * sizeof(Words)) * factor;
      if (product.biases != nullptr) start += load_as<Words>(product.biases + panel * width + vector * lanes);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) sums[row * Vectors + vector] = start - rows[row].term;
    }
    right += Vectors * sizeof(Words);
    if (product.adds_to_weights) {
#pragma GCC unroll 32
      for (int i = 0; i < Rows * Vectors; ++i)
        sums[i] += load_as<Words>(right + i % Vectors * sizeof(Words)) * rows[i / Vectors].total;
    }
    right += Vectors * sizeof(Words);

    std::int64_t k = 0;
    do {
      std::array<InnerProduct::Right, Vectors> b;
#pragma GCC unroll 4
      for (int vector = 0; vector < Vectors; ++vector) {
        if (vector * 4 * lanes % 64 == 0) __builtin_prefetch(right + vector * 4 * lanes + 128 * lanes);
        b[vector] = InnerProduct::load_right(right + vector * vector_bytes, width);
      }
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const InnerProduct::Left a = InnerProduct::load_left(left[row] + k);
#pragma GCC unroll 4
        for (int vector = 0; vector < Vectors; ++vector)
          sums[row * Vectors + vector] = InnerProduct::add(sums[row * Vectors + vector], a, b[vector]);
      }
      right += 4 * width;
      k += 4 * InnerProduct::element_bytes;
    } while (k != end);

    const std::int64_t stride = product.sums.stride;
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i)
      store(tile + i / Vectors * stride + i % Vectors * lanes, to_floats(sums[i]));
  }
}

/// Goes down from the largest tile to that of `height` and of the product's panels.
template <int Rows = InnerProduct::max_rows, int Vectors = panel_vectors>
void multiply_integer_rows(const IntegerProduct& product, std::int64_t height, const LeftRow* rows, float* tile) {
  if constexpr (Rows > 1) {
    if (height < Rows) return multiply_integer_rows<Rows - 1, Vectors>(product, height, rows, tile);
  }
  if constexpr (Vectors > 1) {
    if (product.panel_width < Vectors * lanes)
      return multiply_integer_rows<Rows, Vectors - 1>(product, height, rows, tile);
  }
  multiply_integer_tile<Rows, Vectors>(product, rows, tile);
}

}  // namespace

void add_column_terms(std::int8_t* panel, std::int64_t width, std::int64_t depth) {
  for (std::int64_t vector = 0; vector < width / lanes; ++vector) {
    const std::int8_t* right = panel + IntegerProduct::header_bytes * width + vector * vector_bytes;
    Words terms{};
    for (std::int64_t k = 0; k < depth; k += 4) terms = InnerProduct::add_column_term(terms, right + k * width, width);
    terms = -terms;
    std::memcpy(panel + vector * sizeof terms, &terms, sizeof terms);
  }
}

[[gnu::flatten]] void multiply_integers(const IntegerProduct& product) {
  // No store to the scratch can change a copy, so it stays in registers.
  const IntegerProduct copy = product;
  // The rows are shared out evenly, because a last tile of one or two would wait on its own sums.
  const std::int64_t tiles = (copy.rows + InnerProduct::max_rows - 1) / InnerProduct::max_rows;
  const std::int64_t least_height = copy.rows / tiles;
  for (std::int64_t tile = 0, top = 0; tile < tiles; ++tile) {
    const std::int64_t height = least_height + (tile < copy.rows - tiles * least_height ? 1 : 0);
    std::array<LeftRow, InnerProduct::max_rows> rows;
    for (std::int64_t row = 0; row < height; ++row) {
      rows[row] = InnerProduct::prepare(copy, copy.left + copy.row_offsets[top + row],
                                        copy.scratch + row * copy.scratch_stride);
    }
    multiply_integer_rows(product, height, rows.data(), copy.sums.data + top * copy.sums.stride);
    top += height;
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
