#include "importers/onnx/operators/window.h"

#include "graph/operators/convolution.h"
#include "importers/onnx/formulas.h"

namespace inferfuse::importer {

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
    axis = mode == "VALID" ? WindowAxis{axis.size, axis.stride, axis.dilation}
                           : padded_to_fit(axis, extent, ceil_div(extent, axis.stride), mode == "SAME_LOWER");
    if (given.pad_before + given.pad_after != 0 && given != axis) invalid("its pads contradict auto_pad={}", mode);
  }
  return window;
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
