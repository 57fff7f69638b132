#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/ir/operator.h"

namespace inferfuse {

/// Interpolates an image, [batch, channels, spatial...], at points, [batch, places..., spatial axes], whose coordinates
/// start with the innermost axis. The result is [batch, channels, places...]. Coordinates are worked out in float32 or
/// wider, and a pixel without weight is not read.
struct Sample final : Operator {
  enum class Mode : std::uint8_t { nearest, linear, cubic };
  /// What lies outside the image.
  enum class Border : std::uint8_t { zeros, repeat, reflect };
  /// Coordinates count pixels, or go from -1 to 1 between the centres or the edges of the outer pixels.
  enum class Units : std::uint8_t { pixels, centres, edges };

  Mode mode;
  Border border;
  Units units;

  Sample(Mode interpolation, Border outside, Units of_points)
      : mode(interpolation), border(outside), units(of_points) {}

  /// The neighbours of a point along one axis.
  int taps() const { return 1 << static_cast<int>(mode); }

  std::string_view name() const override { return "sample"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// One neighbour of a point along one axis. Its index is inside the image.
template <class Real>
struct Tap {
  std::int64_t index;
  Real weight;
};

/// Moves a tap that is outside the image into it, as the border says.
template <class Real>
Tap<Real> tap_inside(const Sample& op, Tap<Real> tap, std::int64_t extent) {
  if (tap.index >= 0 && tap.index < extent) return tap;
  if (op.border == Sample::Border::zeros) return {0, 0};
  if (op.border == Sample::Border::repeat) return {tap.index < 0 ? 0 : extent - 1, tap.weight};
  const bool about_centres = op.units == Sample::Units::centres;
  const std::int64_t period = about_centres ? std::max<std::int64_t>(2 * extent - 2, 1) : 2 * extent;
  const std::int64_t phase = (tap.index % period + period) % period;
  return {phase < extent ? phase : period - phase - (about_centres ? 0 : 1), tap.weight};
}

/// The first `op.taps()` count.
template <class Real>
std::array<Tap<Real>, 4> find_taps(const Sample& op, Real coordinate, std::int64_t extent) {
  constexpr Real farthest = 1 << 30;
  const auto size = static_cast<Real>(extent);
  const Real position = std::clamp(op.units == Sample::Units::pixels    ? coordinate
                                   : op.units == Sample::Units::centres ? (coordinate + 1) / 2 * (size - 1)
                                                                        : ((coordinate + 1) * size - 1) / 2,
                                   -farthest, farthest);
  const Real number = std::isnan(position) ? 0 : position;
  auto low = static_cast<std::int64_t>(number);
  low -= static_cast<Real>(low) > number ? 1 : 0;
  const Real t = position - static_cast<Real>(low);
  const auto tap = [&](std::int64_t shift, Real weight) { return tap_inside<Real>(op, {low + shift, weight}, extent); };
  if (op.mode == Sample::Mode::nearest) return {tap(2 * t > 1 || (2 * t == 1 && low % 2 != 0) ? 1 : 0, 1)};
  if (op.mode == Sample::Mode::linear) return {tap(0, 1 - t), tap(1, t)};
  constexpr Real a = -0.75;
  const auto inner = [](Real distance) { return ((a + 2) * distance - (a + 3)) * distance * distance + 1; };
  const auto outer = [](Real distance) { return a * (((distance - 5) * distance + 8) * distance - 4); };
  return {tap(-1, outer(t + 1)), tap(0, inner(t)), tap(1, inner(1 - t)), tap(2, outer(2 - t))};
}

}  // namespace inferfuse
