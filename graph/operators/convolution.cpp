#include "graph/operators/convolution.h"

#include <algorithm>
#include <array>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/pad.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// One axis of a transposed convolution. Outputs that are `stride` apart see the same taps, so each such phase is an
/// ordinary convolution, and no product with an inserted zero is computed.
struct Phases {
  /// The window of each phase.
  WindowAxis window;
  /// How far apart the weights go, and how many zeros precede them, before they are dealt out to the phases.
  std::int64_t spacing;
  std::int64_t shift;
  /// How many of the interleaved results precede the first one that is wanted.
  std::int64_t start;
};

Phases split_into_phases(const WindowAxis& axis, std::int64_t extent, std::int64_t size) {
  const std::int64_t spacing = axis.stride > 1 ? axis.dilation : 1;
  const std::int64_t length = (axis.size - 1) * spacing + 1;
  const std::int64_t taps = ceil_div(length, axis.stride);
  // If it costs no tap, the first wanted result becomes the first phase's. The window's padding then does the cropping.
  const std::int64_t gap = round_up(axis.pad_before, axis.stride) - axis.pad_before;
  const std::int64_t shift = length + gap <= taps * axis.stride ? gap : 0;
  const std::int64_t first = axis.pad_before + shift;

  WindowAxis window{taps, 1, axis.dilation / spacing};
  const std::int64_t skipped = std::min(first / axis.stride, window.span() - 1);
  window.pad_before = window.span() - 1 - skipped;
  window.pad_after = std::max<std::int64_t>(ceil_div(first + std::max<std::int64_t>(size, 1), axis.stride) - extent, 0);
  return {window, spacing, shift, first - skipped * axis.stride};
}

Value pad_with_zeros(Value x, std::int64_t axis, std::int64_t before, std::int64_t after) {
  if (before == 0 && after == 0) return x;
  Shape befores(x.rank());
  Shape afters(x.rank());
  befores[axis] = before;
  afters[axis] = after;
  return apply(Pad(befores, afters), {x, scalar_like(x, 0)});
}

/// Replaces the weights' axis `at` with two: the taps, in the order of a convolution, and the phases.
Value deal_out(Value weights, std::int64_t at, const Phases& phases, std::int64_t stride) {
  const auto with_axes = [&, shape = weights.shape()](Value x, const Shape& sizes) {
    Shape changed = shape;
    changed.insert(changed.erase(changed.begin() + at), sizes.begin(), sizes.end());
    return reshape(x, changed);
  };
  const std::int64_t size = weights.shape()[at];
  const std::int64_t length = (size - 1) * phases.spacing + 1;
  const std::int64_t taps = phases.window.size;
  weights = pad_with_zeros(with_axes(weights, {size, 1}), at + 1, 0, phases.spacing - 1);
  weights = slice(with_axes(weights, {size * phases.spacing}), at, 0, length);
  weights = with_axes(pad_with_zeros(weights, at, phases.shift, taps * stride - length - phases.shift), {taps, stride});
  return taps > 1 ? slice(weights, at, taps - 1, taps, -1) : weights;
}

}  // namespace

WindowAxis padded_to_fit(WindowAxis axis, std::int64_t extent, std::int64_t places, bool odd_first) {
  const std::int64_t total = std::max<std::int64_t>((places - 1) * axis.stride + axis.span() - extent, 0);
  axis.pad_before = odd_first ? total - total / 2 : total / 2;
  axis.pad_after = total - axis.pad_before;
  return axis;
}

Value convolve_transposed(Value x, Value weights, const Window& window, std::int64_t groups, const Shape& sizes) {
  const std::int64_t channels = x.shape()[1];
  if (groups < 1 || weights.shape()[0] != channels || channels % groups != 0 || channels == 0)
    invalid("the weights must be [channels, filters / groups, kernel...], in groups that divide the channels");
  const std::int64_t rank = std::ssize(window);
  const std::int64_t filters = element_count(std::array{groups, weights.shape()[1]});

  // One Conv computes all phases as extra filters, from [groups, channels, filters, taps, phases, taps, phases...].
  Shape grouped = weights.shape();
  grouped[0] /= groups;
  grouped.insert(grouped.begin(), groups);
  weights = reshape(weights, grouped);
  std::vector<Phases> phases;
  Window plain;
  Shape split{x.shape()[0], filters};
  Shape kernel{0, channels / groups};
  Axes order{0, 2, 1};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    phases.push_back(split_into_phases(window[axis], x.shape()[2 + axis], sizes[axis]));
    weights = deal_out(weights, 3 + 2 * axis, phases[axis], window[axis].stride);
    plain.push_back(phases[axis].window);
    split.push_back(window[axis].stride);
    kernel.push_back(plain[axis].size);
    order.insert(order.begin() + 2 + axis, 4 + 2 * axis);
    order.push_back(3 + 2 * axis);
  }
  kernel[0] = element_count(std::span(split).subspan(1));
  Value y = apply(Conv(plain, groups), {x, reshape(transpose(weights, order), kernel)});

  // A transpose interleaves them.
  Axes interleaving{0, 1};
  Shape whole{x.shape()[0], filters};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    split.push_back(y.shape()[2 + axis]);
    interleaving.insert(interleaving.end(), {2 + rank + axis, 2 + axis});
    whole.push_back(element_count(std::array{y.shape()[2 + axis], window[axis].stride}));
  }
  if (whole != y.shape()) y = reshape(transpose(reshape(y, split), interleaving), whole);
  for (std::int64_t axis = 0; axis < rank; ++axis) y = slice(y, 2 + axis, phases[axis].start, sizes[axis]);
  return y;
}

}  // namespace inferfuse
