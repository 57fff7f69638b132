// Automatic padding and transposed convolution, in terms of the core's Conv.
#pragma once

#include "graph/ir/graph.h"
#include "graph/operators/window.h"

namespace inferfuse {

/// `axis` with the least padding that lets it take `places` positions over `extent` elements. The two ends share the
/// padding, and an odd element goes to the far end unless `odd_first`.
WindowAxis padded_to_fit(WindowAxis axis, Size extent, Size places, bool odd_first);

/// [batch, channels, spatial...] with [channels, filters / groups, window...] gives [batch, filters, sizes...]. Along
/// each axis the result starts `pad_before` elements in, and goes on with zeros past the last one that a tap reaches.
Value convolve_transposed(Value x, Value weights, const Window& window, std::int64_t groups, const Sizes& sizes);

}  // namespace inferfuse
