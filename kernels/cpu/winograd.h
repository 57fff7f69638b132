// The one-dimensional transforms of Winograd's F(Size, 3), which computes Size outputs of a three-tap filter as
// `output(filter(g) * input(d))`, with Size + 2 multiplications. Two dimensions apply each along both axes.
#pragma once

#include <array>

namespace inferfuse::cpu {

/// Whether the energy of a whole patch is so far above that of a part which an output depends on, that the output could
/// lose more than about 9 bits to pixels outside its window. A part of zeros is taken for one of the usual scale.
constexpr bool dwarfs(float whole, float part) { return whole > 0x1p17F * (part > 0 ? part : 1); }

template <int Size>
struct Winograd;

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct Winograd<2> {
  static std::array<double, 4> filter(const std::array<double, 3>& g) {
    return {g[0], (g[0] + g[1] + g[2]) / 2, (g[0] - g[1] + g[2]) / 2, g[2]};
  }

  template <class T>
  [[gnu::always_inline]] static std::array<T, 4> input(const std::array<T, 4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }

  template <class T>
  [[gnu::always_inline]] static std::array<T, 2> output(const std::array<T, 4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
};

/// Interpolates at 0, a, -a, b, -b and infinity. Points that are nearly reciprocal round less than the usual 1 and 2.
template <>
struct Winograd<4> {
  static constexpr float a = 0.625F;
  static constexpr float b = 1.5F;
  static constexpr float aa = a * a;
  static constexpr float bb = b * b;

  static std::array<double, 6> filter(const std::array<double, 3>& g) {
    const auto at = [&](double x, double other) {
      return (g[0] + x * (g[1] + x * g[2])) * (1 / (2 * x * x * (x * x - other * other)));
    };
    return {g[0] / (aa * bb), at(a, b), at(-a, b), at(b, a), at(-b, a), g[2]};
  }

  template <class T>
  [[gnu::always_inline]] static std::array<T, 6> input(const std::array<T, 6>& d) {
    const T even_a = d[4] - bb * d[2];
    const T odd_a = d[3] - bb * d[1];
    const T even_b = d[4] - aa * d[2];
    const T odd_b = d[3] - aa * d[1];
    return {d[4] - (aa + bb) * d[2] + aa * bb * d[0],
            even_a + a * odd_a,
            even_a - a * odd_a,
            even_b + b * odd_b,
            even_b - b * odd_b,
            d[5] - (aa + bb) * d[3] + aa * bb * d[1]};
  }

  template <class T>
  [[gnu::always_inline]] static std::array<T, 4> output(const std::array<T, 6>& m) {
    const T even_a = m[1] + m[2];
    const T odd_a = m[1] - m[2];
    const T even_b = m[3] + m[4];
    const T odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, a * odd_a + b * odd_b, aa * even_a + bb * even_b,
            m[5] + aa * a * odd_a + bb * b * odd_b};
  }
};

}  // namespace inferfuse::cpu
