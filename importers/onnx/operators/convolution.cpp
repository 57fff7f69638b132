#include "importers/onnx/operators/convolution.h"

#include <algorithm>

#include "graph/operators/conv.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

/// Puts `dilation - 1` zeros between neighbours along `axis`.
Value dilate(Value x, std::int64_t axis, std::int64_t dilation) {
  const Value spread = merge_axes(pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, dilation - 1), axis, axis + 2);
  return pad_axis(spread, axis, 0, 1 - dilation);
}

/// A transposed convolution before any cropping; its end may have zeros to spare.
///
/// Outputs that are `stride` apart see the same taps, so each such phase is an ordinary convolution. One Conv computes
/// all phases as extra filters, and a transpose interleaves them. No product with an inserted zero is computed.
Value convolve_phases(Value x, Value weights, const Window& window, std::int64_t groups) {
  const std::int64_t filter_count = groups * weights.shape()[1];
  // [groups, filters, channels, kernel...]
  Value filters = move_axis(split_axis(weights, 0, {groups, weights.shape()[0] / groups}), 2, 1);
  Window plain;
  Shape strides;
  for (const WindowAxis& axis : window) {
    const std::int64_t done = std::ssize(strides);
    const std::int64_t at = 3 + 2 * done;
    const std::int64_t dilation = axis.stride == 1 ? axis.dilation : 1;
    if (axis.stride > 1) filters = dilate(filters, at, axis.dilation);
    const std::int64_t taps = ceil_div(filters.shape()[at], axis.stride);
    filters = pad_axis(filters, at, 0, taps * axis.stride - filters.shape()[at]);
    filters = move_axis(flip(split_axis(filters, at, {taps, axis.stride}), at), at + 1, 2 + done);
    plain.push_back({taps, 1, dilation, (taps - 1) * dilation, (taps - 1) * dilation});
    strides.push_back(axis.stride);
  }
  const std::int64_t rank = std::ssize(window);
  const Value phases = apply(Conv(plain, groups), {x, merge_axes(filters, 0, 2 + rank)});

  Axes order{0, 1};
  Shape shape{x.shape()[0], filter_count};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    order.insert(order.end(), {2 + rank + axis, 2 + axis});
    shape.push_back(element_count(std::array{phases.shape()[2 + axis], strides[axis]}));
  }
  return reshape(transpose(split_axis(phases, 1, joined({filter_count}, strides)), order), shape);
}

Value lower_conv_transpose(Call& call) {
  const Value weights = call.floats(1);
  const Window window = read_explicit_window(call, read_kernel(call, weights));
  const std::int64_t rank = std::ssize(window);
  const Value x = call.input_of_rank(0, rank + 2);
  const std::int64_t groups = call.integer("group", 1);
  if (groups < 1 || weights.shape()[0] != x.shape()[1] || x.shape()[1] % groups != 0 || x.shape()[1] == 0) {
    invalid("the weights must be [channels, filters / groups, kernel...], in groups that divide the channels");
  }
  const std::string mode = read_auto_pad(call);
  const Shape extra = sized_integers(call, "output_padding", rank, 0);
  Shape requested = call.integers("output_shape", Shape());
  if (std::ssize(requested) == rank + 2) requested.erase(requested.begin(), requested.begin() + 2);
  if (!requested.empty() && std::ssize(requested) != rank) invalid("output_shape needs {} sizes", rank);
  // Throws on negative or overflowing sizes.
  element_count(joined(extra, requested));

  Value y = convolve_phases(x, weights, window, groups);
  for (std::int64_t index = 0; index < rank; ++index) {
    const WindowAxis& axis = window[index];
    const std::int64_t extent = x.shape()[index + 2];
    const std::int64_t full = (extent - 1) * axis.stride + axis.span() + extra[index];
    std::int64_t before = axis.pad_before;
    std::int64_t size = full - axis.pad_before - axis.pad_after;
    if (!requested.empty() || mode.starts_with("SAME")) {
      size = requested.empty() ? extent * axis.stride : requested[index];
      const std::int64_t total = std::max<std::int64_t>(full - size, 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    } else if (mode == "VALID" && size != full) {
      invalid("its pads contradict auto_pad=VALID");
    }
    if (size < 0) invalid("the pads remove more than the whole output");
    y = pad_axis(y, index + 2, 0, std::max<std::int64_t>(before + size - y.shape()[index + 2], 0));
    y = slice(y, index + 2, before, size);
  }
  return add_channel_bias(call, y, 2);
}

Value lower_conv(Call& call) { return add_channel_bias(call, convolve(call, call.input(0), call.input(1)), 2); }

}  // namespace

Value convolve(const Call& call, Value x, Value weights) {
  return apply(Conv(read_window(call, read_kernel(call, weights), x.shape()), call.integer("group", 1)), {x, weights});
}

Value add_channel_bias(const Call& call, Value y, std::size_t index) {
  if (!call.has_input(index)) return y;
  return y + along(expect_shape(call.input(index), {y.shape()[1]}, "the bias"), 1, y.rank());
}

OperatorTable convolution_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Conv", 3, "auto_pad dilations group kernel_shape pads strides", lower_conv},
      {"ConvTranspose", 3, "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
       lower_conv_transpose},
  });
  return table;
}

}  // namespace inferfuse::importer
