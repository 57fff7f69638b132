// The data transforms of Winograd's convolutions, on vectors of channels.

#include "kernels/cpu/winograd.h"

#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

/// Applies `transform` along both axes of the square that `read(y, x)` gives, and calls `write(y, x, value)`.
template <int From, int To, class Read, class Transform, class Write>
void transform_square(const Read& read, const Transform& transform, const Write& write) {
  std::array<std::array<Vector, From>, To> columns;
#pragma GCC unroll 6
  for (int y = 0; y < From; ++y) {
    std::array<Vector, From> line;
#pragma GCC unroll 6
    for (int x = 0; x < From; ++x) line[x] = read(y, x);
    const std::array<Vector, To> transformed = transform(line);
#pragma GCC unroll 6
    for (int x = 0; x < To; ++x) columns[x][y] = transformed[x];
  }
#pragma GCC unroll 6
  for (int x = 0; x < To; ++x) {
    const std::array<Vector, To> transformed = transform(columns[x]);
#pragma GCC unroll 6
    for (int y = 0; y < To; ++y) write(y, x, transformed[y]);
  }
}

template <int Size>
[[gnu::flatten]] void transform_input(const float* const* pixels, std::int64_t channels, Tile planes) {
  constexpr int side = Size + 2;
  each_vector(channels, [&](std::int64_t channel, std::int64_t count) {
    transform_square<side, side>(
        [&](int y, int x) { return load(pixels[side * y + x] + channel, count); },
        [](const auto& line) { return Winograd<Size>::input(line); },
        [&](int y, int x, Vector value) { store(planes.data + (side * y + x) * planes.stride + channel, value); });
  });
}

template <int Size>
[[gnu::flatten]] void transform_output(Source planes, std::int64_t channels, Tile line, std::int64_t line_stride) {
  constexpr int side = Size + 2;
  for (std::int64_t channel = 0; channel < channels; channel += lanes) {
    transform_square<side, Size>(
        [&](int y, int x) { return load(planes.data + (side * y + x) * planes.stride + channel); },
        [](const auto& products) { return Winograd<Size>::output(products); },
        [&](int y, int x, Vector value) { store(line.data + y * line_stride + x * line.stride + channel, value); });
  }
}

}  // namespace

void winograd_input(int size, const float* const* pixels, std::int64_t channels, Tile planes) {
  (size == 2 ? transform_input<2> : transform_input<4>)(pixels, channels, planes);
}

void winograd_output(int size, Source planes, std::int64_t channels, Tile line, std::int64_t line_stride) {
  (size == 2 ? transform_output<2> : transform_output<4>)(planes, channels, line, line_stride);
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
