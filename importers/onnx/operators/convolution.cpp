#include "importers/onnx/operators/convolution.h"

#include "graph/operators/conv.h"
#include "graph/operators/conv_transpose.h"
#include "graph/operators/convolution.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

Value lower_conv_transpose(Call& call) {
  const Value weights = call.floats(1);
  Window window = read_explicit_window(call, read_kernel(call, weights));
  const std::int64_t rank = std::ssize(window);
  const Value x = call.input_of_rank(0, rank + 2);
  const std::string mode = read_auto_pad(call);
  const Shape extra = sized_integers(call, "output_padding", rank, 0);
  Shape requested = call.integers("output_shape", Shape());
  if (std::ssize(requested) == rank + 2) requested.erase(requested.begin(), requested.begin() + 2);
  if (!requested.empty() && std::ssize(requested) != rank) invalid("output_shape needs {} sizes", rank);
  // Throws on negative or overflowing sizes.
  element_count(joined(extra, requested));

  Sizes output;
  for (std::int64_t index = 0; index < rank; ++index) {
    WindowAxis& axis = window[index];
    const Size extent = x.sizes()[index + 2];
    const Size full = (extent - 1) * axis.stride + axis.span() + extra[index];
    Size size = full - axis.pad_before - axis.pad_after;
    if (!requested.empty() || mode.starts_with("SAME")) {
      size = requested.empty() ? extent * axis.stride : requested[index];
      axis = padded_to_fit(axis, size - extra[index], extent, mode != "SAME_UPPER");
    } else if (mode == "VALID" && size != full) {
      invalid("its pads contradict auto_pad=VALID");
    }
    if (size < 0) invalid("the pads remove more than the whole output");
    output.push_back(size);
  }
  return add_channel_bias(call, apply(ConvTranspose(window, call.integer("group", 1), output), {x, weights}), 2);
}

Value lower_conv(Call& call) { return add_channel_bias(call, convolve(call, call.input(0), call.input(1)), 2); }

}  // namespace

Value convolve(const Call& call, Value x, Value weights) {
  const Shape kernel = read_kernel(call, weights);
  const std::optional<Value> padded = pad_outside_window(call, kernel, x, 0.0);
  const Window window = padded ? read_explicit_window(call, kernel) : read_window(call, kernel, x.sizes());
  return apply(Conv(window, call.integer("group", 1)), {padded.value_or(x), weights});
}

Value add_channel_bias(const Call& call, Value y, std::size_t index) {
  if (!call.has_input(index)) return y;
  return y + along(expect_shape(call.input(index), {y.sizes()[1]}, "the bias"), 1, y.rank());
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
