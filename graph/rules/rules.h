// Every rewrite rule. optimise.cpp says in which order they run.
#pragma once

#include "graph/rewrite.h"

namespace inferfuse::rules {

/// conv(pad(x, 0), w)  ->  conv(x, w) with wider padding
Patch pad_into_conv(const Site& site);
/// f(view(x), y)  ->  view(f(x, inverse view(y))), so that f can join what computes x
Patch pointwise_before_view(const Site& site);

// In these, p and q are products: convolutions or matrix multiplications. Together they fold a batch norm.
/// p(x, w) * s  ->  p(x, w * s)
Patch scale_into_weights(const Site& site);
/// (p + b) * s  ->  p * s + b * s
Patch scale_before_bias(const Site& site);
/// (p + b) + c  ->  p + (b + c)
Patch merge_biases(const Site& site);

/// f(g(x))  ->  one expression, if g has as many elements as f
Patch merge_pointwise(const Site& site);
/// Likewise, although g is then computed again for each element that it broadcasts to.
Patch merge_broadcast_pointwise(const Site& site);
/// f(kernel(x), y...)  ->  one kernel with f as its epilogue
Patch fuse_epilogue(const Site& site);

// Fusions across layers. They apply only where the back end has a kernel for the result.
/// (conv(x, w) + b) + (conv(y, v) + c)  ->  one product over the channels of both, + (b + c)
Patch merge_shortcut(const Site& site);
/// pool(conv)  ->  one kernel
Patch fuse_pool(const Site& site);

}  // namespace inferfuse::rules
