#include "importers/onnx/operators/window.h"

#include <algorithm>

#include "graph/operators/convolution.h"
#include "graph/operators/pad.h"
#include "importers/onnx/formulas.h"

namespace inferfuse::importer {
namespace {

/// The part of so much automatic padding that comes first.
Size first_part(const Size& total, const std::string& mode) {
  return mode == "SAME_LOWER" ? total - total / 2 : total / 2;
}

/// Whether SAME starts the window at the same place for all extents. Padding that no window reaches does no harm, so
/// the most that any extent needs then serves them all.
bool starts_alike(const WindowAxis& axis, const std::string& mode) {
  return first_part(std::max<std::int64_t>(axis.span() - axis.stride, 0), mode) == first_part(axis.span() - 1, mode);
}

/// Whether SAME pads a free extent by its remainder over the stride.
bool follows_remainder(const WindowAxis& axis, const Size& extent) {
  return !extent.is_constant() && axis.pad_before + axis.pad_after == 0 && extent.known_divisor() % axis.stride != 0 &&
         extent > 0;
}

}  // namespace

std::string read_auto_pad(const Call& call) {
  std::string mode = call.text("auto_pad", "");
  if (mode.empty() || mode == "NOTSET") return "NOTSET";
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") invalid("there is no auto_pad={}", mode);
  return mode;
}

Window read_explicit_window(const Call& call, const Shape& kernel) {
  const std::int64_t rank = std::ssize(kernel);
  const Shape strides = sized_integers(call, "strides", rank, 1);
  const Shape dilations = sized_integers(call, "dilations", rank, 1);
  const Shape pads = sized_integers(call, "pads", 2 * rank, 0);
  Window window;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    window.push_back({kernel[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis]});
  }
  check_window(window);
  return window;
}

Window read_window(const Call& call, const Shape& kernel, const Sizes& input) {
  if (input.size() != kernel.size() + 2) {
    invalid("a kernel of {} needs an input of rank {}, not {}", to_string(kernel), kernel.size() + 2, to_string(input));
  }
  Window window = read_explicit_window(call, kernel);
  const std::string mode = read_auto_pad(call);
  if (mode == "NOTSET") return window;
  for (std::size_t index = 0; index < window.size(); ++index) {
    WindowAxis& axis = window[index];
    const WindowAxis given = axis;
    const Size extent = input[index + 2];
    if (mode != "VALID" && starts_alike(axis, mode) && follows_remainder(axis, extent)) {
      axis.pad_before = first_part(axis.span() - 1, mode).pin();
      axis.pad_after = axis.span() - 1 - axis.pad_before;
      continue;
    }
    axis = mode == "VALID" ? WindowAxis{axis.size, axis.stride, axis.dilation}
                           : padded_to_fit(axis, extent, ceil_div(extent, axis.stride), mode == "SAME_LOWER");
    if (given.pad_before + given.pad_after != 0 && given != axis) invalid("its pads contradict auto_pad={}", mode);
  }
  return window;
}

std::optional<Value> pad_outside_window(const Call& call, const Shape& kernel, Value x, const Term& filler) {
  const std::string mode = read_auto_pad(call);
  if (!mode.starts_with("SAME") || x.rank() != std::ssize(kernel) + 2) return std::nullopt;
  const Window window = read_explicit_window(call, kernel);
  Sizes before(x.rank());
  Sizes after(x.rank());
  Size remainders = 0;
  for (std::size_t index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    const Size extent = x.sizes()[index + 2];
    if (axis.pad_before + axis.pad_after != 0) return std::nullopt;
    if (!starts_alike(axis, mode) && follows_remainder(axis, extent)) remainders += extent % axis.stride;
    Size total = (ceil_div(extent, axis.stride) - 1) * axis.stride + axis.span() - extent;
    if (axis.span() < axis.stride) total = larger(total, 0);
    before[index + 2] = first_part(total, mode);
    after[index + 2] = total - before[index + 2];
  }
  const auto is_free_pad = [](const Node& node) { return node.as<Pad>() != nullptr && node.op()->has_free_sizes(); };
  // After the first remainder none is asked about, or the plans would double with each layer.
  if (remainders.is_constant() || (std::ranges::none_of(x.graph().nodes(), is_free_pad) && remainders == 0) ||
      element_count(x.sizes()) == 0)
    return std::nullopt;
  const Value* given = std::get_if<Value>(&filler);
  return apply(Pad(before, after), {x, given != nullptr ? *given : scalar_like(x, std::get<double>(filler))});
}

Shape read_kernel(const Call& call, Value weights) {
  Shape kernel = sizes(expect_channels(weights, 1), 2, weights.rank()).pin();
  if (call.integers("kernel_shape", kernel) != kernel) {
    invalid("kernel_shape is {}, but the weights have {}", to_string(call.integers("kernel_shape")), to_string(kernel));
  }
  return kernel;
}

Shape all_tap_offsets(const Window& window, const Shape& input) {
  const Shape output = window_output_shape(window, input).pin();
  const Shape spatial(output.begin() + 2, output.end());
  Shape offsets;
  offsets.reserve(check_table_size(joined(spatial, {tap_count(window)})).pin());
  Shape position(spatial.size());
  do {
    const Shape taps = tap_offsets(window, input, position);
    offsets.insert(offsets.end(), taps.begin(), taps.end());
  } while (next_index(position, spatial));
  return offsets;
}

}  // namespace inferfuse::importer
