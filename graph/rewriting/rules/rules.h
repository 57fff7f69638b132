// Every rewrite rule. Each back end's passes.cpp says which it runs, and in what order.
#pragma once

#include "graph/rewriting/rewrite.h"

namespace inferfuse::rules {

// In these, q quantises and d dequantises.
/// q(x) - zero, for a zero point of -128 in int8 or 128 in uint8  ->  q(x) with none, in the other type
Patch drop_zero_point(const Site& site);
/// float(int32((x - a) (w - b)) + bias)  ->  d(x) d(w) + bias with scales of 1, for constant w or in attention
Patch dequantise_operands(const Site& site);
/// q(f(d(x)))  ->  x, if that holds for every byte, as it does when f scales and q's scale follows suit
Patch drop_requantisation(const Site& site);
/// max pool(d(x))  ->  d(max pool(x))
Patch pool_integers(const Site& site);
/// move(d(x))  ->  d(move(x)), for a view, a gather or a pick
Patch move_integers(const Site& site);
/// q(concat(x, y))  ->  concat(q(x), q(y))
Patch quantise_before_concat(const Site& site);
/// q(x), q(pick(x)), ...  ->  q(x), pick(q(x)), ..., if nothing else uses x and all have the same parameters
Patch quantise_before_branches(const Site& site);
/// q(gather(w))  ->  gather(q(w)), for a constant w
Patch quantise_table(const Site& site);
/// q1(x[:n]), q2(x[n:])  ->  slices of q(x), with parameters for each position
Patch quantise_before_split(const Site& site);
/// concat(q1(d1(x)), q2(d2(y)), z)  ->  concat(q(d(concat(x, y))), z), if others need x and y as they are
Patch requantise_parts_together(const Site& site);
/// f(concat(g(x), h(y)))  ->  concat(f(g(x)), f(h(y))), for a concatenation of 8-bit integers
Patch requantise_before_concat(const Site& site);
/// f1(x w1), f2(x w2), ...  ->  slices of f(x [w1 w2 ...]), for quantised products that are rescaled and quantised
Patch merge_quantised_siblings(const Site& site);
/// round(x / scales)  ->  round(x * (1 / scales)), after a quantised product
Patch invert_scales(const Site& site);
/// mean(d(x)), mean((d(x) - mean(d(x)))^2)  ->  formulas of the exact sums of x and of x^2
Patch sum_integer_moments(const Site& site);
/// mean(d(x))  ->  d(mean(x)), if others use d(x) too, so that no floats are stored
Patch average_integers(const Site& site);
/// d(x)  ->  float16(x - zero) * scale, if any user of x needs that, so that x is stored only once
Patch share_in_float16(const Site& site);
/// d(x) d(w)  ->  (x w) * scales
Patch multiply_integers(const Site& site);
/// d(x) d(w), of 8-bit floats  ->  (the product of their codes) * scales
Patch multiply_float8(const Site& site);
/// d(x) y  ->  ((x - zero) y) * scale, if neither is a constant, as in attention
Patch dequantise_after_matmul(const Site& site);
/// float(int32((x - a) (w - b)) + bias), of 8-bit x and w  ->  x w, less terms for the zero points, + bias
Patch sum_integers_as_floats(const Site& site);
/// int32((x - a) (w - b))  ->  likewise, in parts whose sums float32 holds exactly
Patch sum_integers_exactly(const Site& site);

/// (x - a) (w - b), or d(x) d(w), for constant w  ->  one product of 8-bit integers that takes x's zero point, for a
/// back end with kernels for that
Patch multiply_bytes(const Site& site);
/// The same, but leaves in float an image's small convolutions, and the 3x3 ones that Winograd's algorithm may take
Patch multiply_bytes_without_vnni(const Site& site);

// In these, u is the dequantisation of packed weights.
/// x transpose(u(w))  ->  one product that reads w
Patch multiply_packed(const Site& site);
/// The reverse, unless the back end has a kernel for that product
Patch widen_packed(const Site& site);
/// x transpose(u(w1)) + b1, x transpose(u(w2)) + b2, ...  ->  slices of one such product, if all are packed alike
Patch merge_packed_siblings(const Site& site);
/// gather(u(w))  ->  u(gather(w))
Patch gather_packed(const Site& site);

/// min(x), max(x), each over all of x  ->  extremes(x), for a back end that finds both at once
Patch find_extremes(const Site& site);

// For back ends without kernels for int32 sums.
/// float(int32((x - a) (w - b)) + bias)  ->  one or two products of floats, + bias, if that rounds only once
Patch skip_integer_sums(const Site& site);
/// int32((x - a) (w - b))  ->  products of floats, in parts whose sums float32 holds exactly
Patch sum_in_parts(const Site& site);

/// conv transpose(x, w)  ->  plain convolutions, interleaved, unless the back end has a kernel for it
Patch split_conv_transpose(const Site& site);
/// pool(volume)  ->  a pool of each plane, and then one across the planes
Patch split_pool(const Site& site);
/// resample(x)  ->  a weighted sum of gathers along each axis, for a back end that has no kernel for it
Patch resample_by_gathers(const Site& site);
/// resample(resample(x))  ->  one, unless both blend along the same axis
Patch merge_resamplings(const Site& site);
/// conv(nearest upsampling(x), w)  ->  conv transpose(x, sums of w), which for 3x3 and twice the size is 4/9 of the
/// work
Patch upsampling_into_conv(const Site& site);
/// recurrence(x, w)  ->  a product and pointwise work for each of a few steps, if w is too much for one block of a GPU
Patch unroll_recurrence(const Site& site);
/// The same where the blocks of a cluster share w.
Patch unroll_recurrence_beyond_cluster(const Site& site);

// In these, a pick is a Resample that only moves slices.
/// concat(x[a:b], x[b:c], y)  ->  concat(x[a:c], y)
Patch rejoin_slices(const Site& site);
/// The slice of concat(x, y) that is y  ->  y
Patch slice_of_concat(const Site& site);
/// gather(constant, view(constant))  ->  view(gather(constant, constant)), which folds
Patch gather_before_view(const Site& site);
/// concat(slices of x)  ->  pick(x)
Patch pick_rolled_slices(const Site& site);
/// reshape(transpose(reshape(x)))  ->  pick(x), if it shuffles one axis, or cuts images into windows or joins those
Patch pick_regrouped_rows(const Site& site);
/// pick(reshape(pick(x)))  ->  pick(x)
Patch compose_picks(const Site& site);
/// pick(f(x))  ->  f(pick(x)), so that f can be its epilogue
Patch pointwise_after_pick(const Site& site);
/// slice(pick(x))  ->  pick(x)
Patch slice_of_pick(const Site& site);
/// pick(concat(pick(c), y))  ->  pick(concat(c, y)), for a concatenation c, which grows where it lies
Patch pick_from_longer_concat(const Site& site);

/// norm(x) * 1 + 0  ->  norm(x)
Patch drop_neutral_affine(const Site& site);
/// A group or instance norm of x  ->  (x - mean) * factor, with both from one kernel for the statistics
Patch split_channel_norm(const Site& site);

/// reshape(reshape(x))  ->  reshape(x)
Patch merge_reshapes(const Site& site);
/// conv(pad(x, 0), w)  ->  conv(x, w) with wider padding
Patch pad_into_conv(const Site& site);
/// f(view(x), y)  ->  view(f(x, inverse view(y))), so that f can join what computes x
Patch pointwise_before_view(const Site& site);
/// concat(a, b, c) after concat(a, b)  ->  concat(concat(a, b), c), so that both can lie in one buffer
Patch extend_concat(const Site& site);
/// f(x, broadcast(c))  ->  f(x, c), and likewise for a constant that is gathered with repeated indices
Patch drop_repeats(const Site& site);
/// reshape(broadcast(x)) * 1  ->  reshape(broadcast(x)). That is baddbmm's mask, which then need not be stored.
Patch drop_unit_factor(const Site& site);
/// slice(f(x))  ->  f(slice(x)), so that f skips what nothing uses. It may be a whole layer, back to its queries.
Patch slice_before_work(const Site& site);

/// transpose(transpose(x))  ->  transpose(x)
Patch merge_transposes(const Site& site);
/// reshape(transpose(reshape(x)))  ->  transpose(reshape(x)), which strides can express more often
Patch reshape_before_transpose(const Site& site);
/// reshape(transpose(reshape(x)))  ->  reshape(transpose(x)), if the inner reshape only merges axes
Patch reshape_after_transpose(const Site& site);
/// transpose(x w + b)  ->  transpose(x) w + b, if only rows change places
Patch transpose_before_matmul(const Site& site);
/// (x * s) y  ->  (x y) * s, for a number s
Patch scale_after_matmul(const Site& site);
/// The same, unless x is a product such as GELU's, whose idiom includes the factor
Patch ungated_scale_after_matmul(const Site& site);
/// A convolution of few channels whose large windows tile the image  ->  a matrix product of those patches
Patch patches_to_matmul(const Site& site);
/// flatten(x) w  ->  flatten(x with its channels last) (w to match), if x comes from a convolution
Patch flatten_channels_last(const Site& site);
/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + e), with or without the centring, or multiplied out  ->  norm(x)
Patch recognise_norm(const Site& site);
/// softmax(q k * s + mask) v, with or without repeated heads and a guard against NaN  ->  attention(q, k, v, mask),
/// unless plain products are faster
Patch recognise_attention(const Site& site);
/// The same, but only where that spares repeating the heads
Patch recognise_grouped_attention(const Site& site);
/// attention(q, k, v)  ->  softmax(f(q k)) v, in which grouped heads share their keys by strides
Patch split_attention(const Site& site);
/// concat(-x[half:], x[:half])  ->  x with its halves mirrored * signs, so that a rotary embedding is all pointwise
Patch mirror_halves(const Site& site);
/// Likewise for stack(-x[1::2], x[::2]). That saves launches, but a CPU is quicker at the copies than at rows of two.
Patch mirror_pairs(const Site& site);
/// softmax(reshape(reshape(q k) + mask))  ->  reshape(softmax(reshape(q k) + mask)), as BART's attention needs
Patch softmax_before_reshape(const Site& site);
/// softmax(f(reshape(q k + bias)))  ->  softmax(f(reshape(q k) + reshape(bias))), as DeBERTa's needs
Patch reshape_before_bias(const Site& site);
/// softmax(reshape(reshape(q k) + a + b))  ->  softmax(q k + reshape(a + b)), if no strides could bring a or b to the
/// scores' shape. Segment Anything has such biases for the keys' rows and columns.
Patch sum_biases_first(const Site& site);
/// softmax(f(view(q k)))  ->  softmax(f(view(q) view(k))), if the view regroups or transposes whole matrices
Patch align_scores(const Site& site);
/// view(softmax(x)) v  ->  view(softmax(x) view(v)), likewise, and with any quantiser of the softmax
Patch align_values(const Site& site);
/// softmax(f(q k)) v on [batch * heads, ...]  ->  the same on [batch, heads, ...], if a reshape merged those axes
Patch unflatten_heads(const Site& site);
/// reshape(softmax(reshape(x)))  ->  softmax(x), if the rows stay as they are. ONNX's version converter leaves that.
Patch unflatten_softmax(const Site& site);
/// where(is_nan(softmax(x)), 0, softmax(x))  ->  one guarded softmax, which attention can take in
Patch guard_into_softmax(const Site& site);
/// x w1 + b1, x w2 + b2, ...  ->  slices of x [w1 w2 ...] + [b1 b2 ...]
Patch merge_sibling_matmuls(const Site& site);

// In these, p is a product: a convolution or a matrix multiplication. Together they fold a batch norm.
/// p(x, w) * s  ->  p(x, w * s)
Patch scale_into_weights(const Site& site);
/// (p + b) * s  ->  p * s + b * s
Patch scale_before_bias(const Site& site);
/// (p + b) + c  ->  p + (b + c)
Patch merge_biases(const Site& site);

// Together these fold a layer norm. The last two apply only where the back end has kernels for the results.
/// (norm(x) * s + b) w  ->  norm(x) (s w) + b w
Patch affine_into_weights(const Site& site);
/// f(x w), which a norm uses  ->  one kernel that also gives the moments of its rows
Patch emit_moments(const Site& site);
/// A convolution also gives the statistics of a group or an instance norm that follows it.
Patch emit_statistics(const Site& site);
/// f(norm(x) w), or f(y w, norm(x))  ->  one kernel that reads x and its moments
Patch standardise_in_product(const Site& site);

/// f(g(x))  ->  one expression, if g has as many elements as f and is no 8-bit integer
Patch merge_pointwise(const Site& site);
/// f(d(x)), for a dequantisation d with several such users, and at most one norm  ->  one expression for each, so that
/// no floats are stored
Patch dequantise_in_users(const Site& site);
/// As merge_pointwise if g is an 8-bit integer, unless that would put the results of two products in one expression; or
/// if g makes a quantised product's scales.
Patch merge_quantised_pointwise(const Site& site);
/// Likewise, although g is then computed again for each element that it broadcasts to.
Patch merge_broadcast_pointwise(const Site& site);
/// The same for a back end that computes in float32 alone, so only if that holds all of g's types.
Patch merge_narrow_broadcast_pointwise(const Site& site);
/// f(kernel(x), y...)  ->  one kernel with f as its epilogue
Patch fuse_epilogue(const Site& site);

// Fusions across layers. They apply only where the back end has a kernel for the result.
/// (conv(x, w) + b) + (conv(y, v) + c)  ->  one product over the channels of both, + (b + c). Quantised ones must have
/// the same scales. Without a kernel for that, two 1x1 convolutions of bytes become one of concat(x, y).
Patch merge_shortcut(const Site& site);
/// 1x1 conv(x * gate(x), w)  ->  x (w * gate(x)) for each image, if the weights are far smaller than an image
Patch gate_into_weights(const Site& site);
/// depthwise conv(f(1x1 conv(x)))  ->  one kernel
Patch fuse_expansion(const Site& site);
/// Likewise with the channels made up to a multiple of eight, and a slice of the result
Patch widen_expansion(const Site& site);
/// f(x w) v, or f(norm(x) w) v  ->  one kernel, which also stores f's result if others use it
Patch fuse_products(const Site& site);
/// f(x w, x v), as in a gated MLP  ->  one kernel
Patch pair_products(const Site& site);
/// pool(conv(x)), or pool(conv(f(x)))  ->  one kernel
Patch fuse_pool(const Site& site);
/// conv(f(x)), for an image x  ->  one kernel
Patch fuse_image_prologue(const Site& site);
/// f(norm(x)) w, or f(x) w, for one row x  ->  one kernel
Patch fuse_prologue(const Site& site);
/// f(x), g(y), ..., and the copy of a slice that is appended or concatenated  ->  one kernel, if they are independent,
/// and small or on slices of one product
Patch share_launch(const Site& site);
/// Such work on views of x w, for one row x, and the updates in place that take its results  ->  one kernel
Patch fuse_row_pieces(const Site& site);
/// norm(x), q(norm(x))  ->  one kernel that stores both
Patch quantise_beside_norm(const Site& site);
/// conv(x), q(conv(x))  ->  likewise
Patch quantise_beside_conv(const Site& site);
/// q(concat(a, b))  ->  concat(q(a), q(b)), if that rule then takes each part
Patch quantise_parts_apart(const Site& site);
/// reduce(f(x)) for x of 8 bits  ->  one kernel, so that no floats are stored
Patch dequantise_in_reduction(const Site& site);
/// softmax(f(x)) or norm(f(x)) for x of 8 bits, with any epilogue  ->  one kernel
Patch dequantise_in_rows(const Site& site);
/// softmax(f(q k)) v  ->  one kernel
Patch fuse_attention(const Site& site);
/// softmax(f(q k) + mask) v  ->  the same kernel, told by key spans(mask) which keys to skip, for a long sequence
Patch span_keys(const Site& site);
/// f(x, conv(conv(mean(x))))  ->  one kernel: squeeze-and-excite
Patch fuse_gate(const Site& site);

}  // namespace inferfuse::rules
