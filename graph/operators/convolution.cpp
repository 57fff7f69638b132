#include "graph/operators/convolution.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/pad.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

// The outputs of a transposed convolution that are `stride` apart see the same taps, so each such phase is an ordinary
// convolution. Phases with the same window share one Conv, as further filters. No weights are filled up with zeros to
// make windows alike: a zero would still pass on a NaN or an infinity.

/// Consecutive phases along one axis that have the same window.
struct Phases {
  std::int64_t count = 1;
  /// The first phase has the weights `first_tap`, `first_tap + tap_step`, ..., and each later one those one further on.
  /// Phases that no weight reaches have no taps.
  std::int64_t taps = 0;
  std::int64_t first_tap = 0;
  std::int64_t tap_step = 1;
  /// The window, whose padding is not negative, and the part of the input that it moves over.
  WindowAxis window;
  Size input_start = 0;
  Size input_size = 0;
};

struct PhasedAxis {
  /// They cover the stride.
  std::vector<Phases> runs;
  /// The results of each phase.
  Size length;
  /// How many of the interleaved results precede the first one that is wanted.
  std::int64_t start;
};

std::int64_t positive_remainder(std::int64_t number, std::int64_t period) {
  return (number % period + period) % period;
}

PhasedAxis split_into_phases(const WindowAxis& axis, Size extent, Size size, std::int64_t start) {
  PhasedAxis split{{}, ceil_div(start + std::max<Size>(size, 1), axis.stride), start};
  const std::int64_t common = std::gcd(axis.stride, axis.dilation);
  const std::int64_t tap_step = axis.stride / common;
  std::map<std::int64_t, Phases> reached;
  for (std::int64_t tap = 0; tap < std::min(axis.size, tap_step); ++tap) {
    // Input i reaches the interleaved result i * stride + shift through this tap.
    const std::int64_t shift = tap * axis.dilation - axis.pad_before + start;
    const std::int64_t phase = positive_remainder(shift, axis.stride);
    const std::int64_t lead = (phase - shift) / axis.stride;
    WindowAxis window{ceil_div(axis.size - tap, tap_step), 1, axis.dilation / common};
    const std::int64_t first = lead - (window.span() - 1);
    const Size end = lead + split.length;
    window.pad_before = std::max<std::int64_t>(-first, 0);
    window.pad_after = larger(end - extent, 0).decide();
    const Size input_start = first + window.pad_before;
    const Size input_size = end - window.pad_after - input_start;
    if (input_size > 0) reached[phase] = {1, window.size, tap, tap_step, window, input_start, input_size};
  }

  std::int64_t next = 0;
  for (const auto& [phase, own] : reached) {
    if (phase > next) split.runs.push_back({phase - next});
    next = phase + 1;
    Phases* run = split.runs.empty() ? nullptr : &split.runs.back();
    if (run != nullptr && run->window == own.window && run->first_tap + run->count == own.first_tap &&
        run->input_start == own.input_start && run->input_size == own.input_size) {
      ++run->count;
    } else {
      split.runs.push_back(own);
    }
  }
  if (next < axis.stride) split.runs.push_back({axis.stride - next});
  return split;
}

/// If the first wanted result is the first phase's, the windows' padding does the cropping. But that may cut a run.
PhasedAxis split_into_phases(const WindowAxis& axis, Size extent, Size size) {
  const PhasedAxis cropped = split_into_phases(axis, extent, size, 0);
  const PhasedAxis whole = split_into_phases(axis, extent, size, positive_remainder(axis.pad_before, axis.stride));
  return whole.runs.size() < cropped.runs.size() ? whole : cropped;
}

/// Replaces the weights' axis `at` with two: the run's taps, in the order of a convolution, and its phases.
Value deal_out(Value weights, std::int64_t at, const Phases& run) {
  const std::int64_t period = run.taps > 1 ? run.tap_step : run.count;
  const std::int64_t present = std::min(weights.shape()[at] - run.first_tap, run.taps * period);
  weights = slice(weights, at, run.first_tap, present);
  if (present < run.taps * period) {
    // This only completes the last period. The slice below drops it again.
    Shape after(weights.rank());
    after[at] = run.taps * period - present;
    weights = apply(Pad(Shape(weights.rank()), after), {weights, scalar_like(weights, 0)});
  }
  Shape shape = weights.shape();
  shape[at] = period;
  shape.insert(shape.begin() + at, run.taps);
  weights = slice(reshape(weights, shape), at + 1, 0, run.count);
  return run.taps > 1 ? slice(weights, at, run.taps - 1, run.taps, -1) : weights;
}

struct PhasedConvolution {
  Value x;
  /// [groups, channels, filters, kernel...], with the channels and filters of one group.
  Value weights;
  std::vector<PhasedAxis> axes;

  /// All phases of the axes after those for which `runs` has chosen, as [batch, filters, phases..., lengths...].
  Value results(const std::vector<Phases>& runs = {}) const {
    if (runs.size() == axes.size()) return convolve(runs);
    Values parts;
    std::vector<Phases> longer = runs;
    longer.emplace_back();
    for (const Phases& run : axes[runs.size()].runs) {
      longer.back() = run;
      parts.push_back(results(longer));
    }
    return parts.size() == 1 ? parts[0] : concat(parts, 2 + std::ssize(runs));
  }

  Value convolve(const std::vector<Phases>& runs) const {
    const std::int64_t groups = weights.shape()[0];
    Sizes shape{x.sizes()[0], element_count(std::array{groups, weights.shape()[2]})};
    for (const Phases& run : runs) shape.push_back(run.count);
    Sizes kernel{element_count(std::span(shape).subspan(1)), weights.shape()[1]};
    for (const PhasedAxis& axis : axes) shape.push_back(axis.length);
    if (std::ranges::count(runs, 0, &Phases::taps) > 0) return broadcast(scalar_like(x, 0), shape);

    // The weights become [groups, channels, filters, taps, phases, taps, phases...], and the phases further filters.
    Value input = x;
    Value dealt = weights;
    Window window;
    Axes order{0, 2, 1};
    for (std::int64_t axis = 0; const Phases& run : runs) {
      input = slice(input, 2 + axis, run.input_start, run.input_size);
      dealt = deal_out(dealt, 3 + 2 * axis, run);
      window.push_back(run.window);
      kernel.push_back(run.taps);
      order.insert(order.begin() + 2 + axis, 4 + 2 * axis);
      order.push_back(3 + 2 * axis++);
    }
    return reshape(apply(Conv(window, groups), {input, reshape(transpose(dealt, order), kernel)}), shape);
  }
};

}  // namespace

WindowAxis padded_to_fit(WindowAxis axis, Size extent, Size places, bool odd_first) {
  const std::int64_t total = larger((places - 1) * axis.stride + axis.span() - extent, 0).decide();
  axis.pad_before = odd_first ? total - total / 2 : total / 2;
  axis.pad_after = total - axis.pad_before;
  return axis;
}

Value convolve_transposed(Value x, Value weights, const Window& window, std::int64_t groups, const Sizes& sizes) {
  const std::int64_t channels = x.sizes()[1].pin();
  if (groups < 1 || weights.shape()[0] != channels || channels % groups != 0 || channels == 0)
    invalid("the weights must be [channels, filters / groups, kernel...], in groups that divide the channels");
  const std::int64_t rank = std::ssize(window);
  Shape grouped = weights.shape();
  grouped[0] /= groups;
  grouped.insert(grouped.begin(), groups);
  PhasedConvolution phased{x, reshape(weights, grouped)};
  for (std::int64_t axis = 0; axis < rank; ++axis)
    phased.axes.push_back(split_into_phases(window[axis], x.sizes()[2 + axis], sizes[axis]));
  Value y = phased.results();

  // A transpose interleaves the phases.
  Axes interleaving{0, 1};
  Sizes whole{y.sizes()[0], y.sizes()[1]};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    interleaving.insert(interleaving.end(), {2 + rank + axis, 2 + axis});
    whole.push_back(element_count(Sizes{phased.axes[axis].length, window[axis].stride}));
  }
  const bool has_one_phase = std::ranges::count(window, 1, &WindowAxis::stride) == rank;
  y = reshape(has_one_phase ? y : transpose(y, interleaving), whole);
  for (std::int64_t axis = 0; axis < rank; ++axis) y = slice(y, 2 + axis, phased.axes[axis].start, sizes[axis]);
  return y;
}

}  // namespace inferfuse
