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

float add_lanes(Vector x) {
  using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;
  struct Quads {
    Quad parts[lanes / 4];  // NOLINT(modernize-avoid-c-arrays): a template's argument would lose the attribute.
  };
  const auto quads = __builtin_bit_cast(Quads, x);
  Quad sums = quads.parts[0];
#pragma GCC unroll 4
  for (int part = 1; part < lanes / 4; ++part) sums += quads.parts[part];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

template <int Size>
[[gnu::flatten]] PatchEnergies transform_input(const float* const* pixels, std::int64_t channels, Tile planes) {
  constexpr int side = Size + 2;
  // The middle four, and then two for the rim, so that no addition waits long for the one before.
  std::array<Vector, 6> squares{};
  each_vector(channels, [&](std::int64_t channel, std::int64_t count) {
    transform_square<side, side>(
        [&](int y, int x) {
          const Vector value = load(pixels[side * y + x] + channel, count);
          const auto is_middle = [](int position) { return position == Size / 2 || position == Size / 2 + 1; };
          squares[is_middle(y) && is_middle(x) ? y % 2 * 2 + x % 2 : 4 + x % 2] += value * value;
          return value;
        },
        [](const auto& line) { return Winograd<Size>::input(line); },
        [&](int y, int x, Vector value) { store(planes.data + (side * y + x) * planes.stride + channel, value); });
  });
  const Vector whole = (squares[0] + squares[1]) + (squares[2] + squares[3]) + (squares[4] + squares[5]);
  const auto middle = [&](int pixel) { return add_lanes(squares[pixel]); };
  return {add_lanes(whole), {middle(0), middle(1), middle(2), middle(3)}};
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

PatchEnergies winograd_input(int size, const float* const* pixels, std::int64_t channels, Tile planes) {
  return (size == 2 ? transform_input<2> : transform_input<4>)(pixels, channels, planes);
}

void winograd_output(int size, Source planes, std::int64_t channels, Tile line, std::int64_t line_stride) {
  (size == 2 ? transform_output<2> : transform_output<4>)(planes, channels, line, line_stride);
}

[[gnu::flatten]] LineEnergies winograd_line_input(const float* const* pixels, std::int64_t taps, std::int64_t channels,
                                                  Tile planes) {
  for (std::int64_t tap = 0; tap < taps; tap += 3, planes.data += channels) {
    std::array<const float*, 6> six;
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) six[i] = pixels[tap + i];
    each_vector(channels, [&](std::int64_t channel, std::int64_t count) {
      std::array<Vector, 6> line;
#pragma GCC unroll 6
      for (int i = 0; i < 6; ++i) line[i] = load(six[i] + channel, count);
      const std::array<Vector, 6> transformed = Winograd<4>::input(line);
#pragma GCC unroll 6
      for (int i = 0; i < 6; ++i) store(planes.data + i * planes.stride + channel, transformed[i]);
    });
  }
  Vector early{};
  Vector late{};
  Vector even{};
  Vector odd{};
  for (std::int64_t pixel = 0; pixel < taps + 3; ++pixel) {
    Vector squares{};
    each_vector(channels, [&](std::int64_t channel, std::int64_t count) {
      const Vector value = load(pixels[pixel] + channel, count);
      squares += value * value;
    });
    if (pixel >= 1 && pixel < taps) early += squares;
    if (pixel >= 3 && pixel < taps + 2) late += squares;
    if (pixel % 2 == 0) even += squares;
    if (pixel % 2 == 1) odd += squares;
  }
  const std::array parts{add_lanes(early), add_lanes(late), add_lanes(even), add_lanes(odd)};
  return {parts[2] + parts[3], parts};
}

[[gnu::flatten]] void winograd_line_output(Source planes, std::int64_t channels, Tile line) {
  for (std::int64_t channel = 0; channel < channels; channel += lanes) {
    std::array<Vector, 6> products;
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i) products[i] = load(planes.data + i * planes.stride + channel);
    const std::array<Vector, 4> outputs = Winograd<4>::output(products);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) store(line.data + i * line.stride + channel, outputs[i]);
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
