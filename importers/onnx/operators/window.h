// The attributes that place the window of a convolution or a pool.
#pragma once

#include "graph/operators/window.h"
#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// "NOTSET", "VALID", "SAME_UPPER" or "SAME_LOWER".
std::string read_auto_pad(const Call& call);

/// The window of these sizes with the node's `strides`, `dilations` and `pads`.
Window read_explicit_window(const Call& call, const Shape& kernel);

/// Likewise, but also with `auto_pad`, for an input that is [batch, channels, spatial...].
Window read_window(const Call& call, const Shape& kernel, const Sizes& input);
/// Where SAME pads free sizes by their remainders, this gives `x` with that padding, for read_explicit_window()'s
/// window. It costs a copy, but one plan serves all remainders. Absent where read_window() needs no plan for each.
std::optional<Value> pad_outside_window(const Call& call, const Shape& kernel, Value x, const Term& filler);

/// The spatial sizes of the weights, which `kernel_shape` may only repeat.
Shape read_kernel(const Call& call, Value weights);

/// tap_offsets for each position of the output, as int64[positions, taps] in row-major order.
Shape all_tap_offsets(const Window& window, const Shape& input);

}  // namespace inferfuse::importer
