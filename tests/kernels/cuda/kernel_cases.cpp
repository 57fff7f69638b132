#include "tests/kernels/cuda/kernel_cases.h"

#include <cmath>
#include <numbers>

#include "graph/operators/conv.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/operators/reinterpret.h"
#include "graph/operators/scatter.h"
#include "graph/operators/softmax.h"
#include "graph/operators/update.h"
#include "graph/tensors/element.h"
#include "graph/tensors/layout.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;
/// A chain needs enough rows to fill the GPU.
constexpr std::int64_t chain_side = 113;

Value matmul(Value a, Value b) { return apply(MatMul(), {a, b}); }
Value max_pool(Value x, const Window& window) { return apply(Pool(Pool::Kind::max, window), {x}); }

Values extreme_product(T& t) {
  const Value x = t.input(make_tensor(DataType::float32, {4, 2}, {INFINITY, 1, NAN, 0, -3.4028234e38, 0, 1, 1e-30}));
  return {matmul(x, constant(t.graph, make_tensor(DataType::float32, {2, 3}, {1, 0, -0.5, 2, 1, 0})))};
}

/// Every primitive of `list` on values that include zeros, negatives and the ends of the type's range.
Values every_primitive(T& t, DataType type, const std::vector<Primitive>& list) {
  std::vector<double> values{0, 1, -1, 2, -3, 7, 0.5, -2.5, 70};
  for (const double extreme : is_floating(type) ? std::vector<double>{NAN, INFINITY} : std::vector{-1e30, 1e30})
    values.push_back(extreme);
  const Tensor numbers = make_tensor(type, {std::ssize(values)}, values);
  const Values arguments{t.input(numbers), t.input(numbers.reshaped({numbers.size(), 1}))};
  Values results;
  for (const Primitive primitive : list) {
    results.push_back(pointwise(primitive, {arguments.begin(), arguments.begin() + arity(primitive)}));
  }
  return results;
}

std::vector<Primitive> primitives(Primitive first, Primitive last) {
  std::vector<Primitive> list;
  for (auto i = static_cast<int>(first); i <= static_cast<int>(last); ++i) list.push_back(static_cast<Primitive>(i));
  return list;
}

std::vector<KernelCase> tensor_core_cases() {
  const std::string family = "tensor_core";
  return {
      {"conv_1x1_residual", family, fp32, [](T& t) { return residual_block(t, {3, 72, 17, 19}, 264, square(1)); }},
      {"conv_1x1_deep", family, fp32, [](T& t) { return residual_block(t, {1, 1032, 7, 7}, 120, square(1)); }},
      {"conv_3x3_residual", family, fp32,
       [](T& t) { return residual_block(t, {5, 64, 13, 11}, 128, square(3, 1, 1)); }},
      {"conv_3x3_strided", family, fp32,
       [](T& t) { return inner(t.biased(t.conv(image(t, {2, 136, 15, 14}), 40, square(3, 2, 1)))); }},
      {"conv_narrow", family, fp32,
       [](T& t) { return inner(relu(t.conv(image(t, {2, 24, 28, 28}), 144, square(1)))); }},
      {"conv_uneven_window", family, fp32,
       [](T& t) { return inner(t.conv(image(t, {2, 16, 9, 12}), 24, {{3, 1, 2, 2, 1}, {2, 3, 3, 0, 2}})); }},
      {"conv_in_groups", family, fp32,
       [](T& t) { return inner(relu(t.biased(t.conv(image(t, {3, 168, 13, 11}), 168, square(3, 2, 1), 21)))); }},
      {"conv_in_groups_float32", family, fp32,
       [](T& t) { return Values{t.conv(t.input({2, 96, 9, 9}), 96, square(1), 3)}; }},
      {"conv_1d", family, fp32, [](T& t) { return inner(t.conv(image(t, {3, 32, 50}), 16, {{5, 2, 1, 2, 2}})); }},
      {"conv_odd_channels_first", family, fp16,
       [](T& t) {
         return Values{relu(t.biased(t.conv(t.input({2, 13, 9, 10}), 21, square(3, 1, 1))) - t.input({2, 21, 9, 10}))};
       }},
      {"conv_run_time_weights", family, fp16,
       [](T& t) { return Values{apply(Conv(square(3)), {t.input({1, 10, 8, 8}), t.input({12, 10, 3, 3})})}; }},
      {"conv_into_concat", family, fp32,
       [](T& t) {
         const Value x = image(t, {2, 48, 10, 10});
         return inner(concat({relu(t.conv(slice(x, 1, 16, 32), 24, square(1))), t.conv(x, 40, square(3, 1, 1))}, 1));
       }},
      {"conv_with_shortcut", family, fp32,
       [](T& t) {
         const Value main = t.biased(t.conv(image(t, {4, 72, 9, 9}), 136, square(1)));
         return inner(relu(main + t.biased(t.conv(image(t, {4, 128, 17, 17}), 136, square(1, 2)))));
       }},
      {"conv_bfloat16", family, fp32,
       [](T& t) { return residual_block(t, {2, 40, 9, 9}, 64, square(3, 1, 1), DataType::bfloat16); }},
      {"conv_tf32", family, tf32,
       [](T& t) { return residual_block(t, {2, 44, 9, 9}, 36, square(3, 2, 1), DataType::float32); }},
      {"conv_float32", family, fp32,
       [](T& t) { return residual_block(t, {3, 44, 13, 9}, 72, square(3, 1, 1), DataType::float32); }},
      // A long sum of positive terms shows any bias in how they are rounded.
      {"inner_product_float32", family, fp32,
       [](T& t) { return Values{matmul((t.input({70, 4100}) + 3) * 0.3, (t.weights({4100, 100}) + 2) * 0.7)}; }, 5e-7},
      {"inner_product_of_extremes", family, fp32, extreme_product, 3e-7},
      {"inner_product_one_row", family, fp16,
       [](T& t) { return Values{matmul(t.input({1, 520}), t.weights({520, 100})) + t.weights({100})}; }},
      {"inner_product_gelu", family, fp32,
       [](T& t) {
         const Value y = matmul(t.input({2, 65, 200}, half), t.weights({200, 192}, half)) * 0.0625;
         return Values{y * 0.5 * (erf(y / std::numbers::sqrt2) + 1)};
       },
       1e-3},
      {"matmul_batched", family, fp32,
       [](T& t) {
         const Value keys = transpose(t.input({2, 72, 3, 40}, half), {0, 2, 3, 1});
         return Values{matmul(transpose(t.input({2, 70, 3, 40}, half), {0, 2, 1, 3}), keys) +
                       t.input({2, 1, 1, 72}, half)};
       }},
      {"matmul_broadcast_batch", family, bf16,
       [](T& t) { return Values{matmul(t.input({2, 1, 33, 17}), t.weights({3, 17, 9}))}; }},
  };
}

/// Heads that lie side by side in memory, as projections leave them.
Value heads(T& t, std::int64_t length, std::int64_t width, DataType type = half) {
  return transpose(t.input({2, length, 3, width}, type), {0, 2, 1, 3});
}

Value mix(Value scores, Value values) { return matmul(apply(Softmax({scores.rank() - 1}), {scores}), values); }

Values attend(Value scores, Value values) { return {transpose(mix(scores, values), {0, 2, 1, 3})}; }

Value scores(T& t, std::int64_t queries, std::int64_t keys, std::int64_t width, DataType type = half) {
  return matmul(heads(t, queries, width, type) * 0.125, transpose(heads(t, keys, width, type), {0, 1, 3, 2}));
}

Values masked_attention(T& t) {
  const Value mask = where(less(t.input({2, 1, 1, 128}), 0), t.input(make_tensor(DataType::float32, {}, {-3.4e38})), 0);
  const Value products = matmul(t.input({2, 50, 32}), t.input({2, 32, 128}));
  return {mix(products * 0.25 + reshape(mask, {2, 1, 128}), t.input({2, 128, 40}))};
}

/// The visible keys come last, so that whole tiles of a row are minus infinity before any is not.
template <DataType Type>
Values long_attention(T& t) {
  std::vector<double> mask(std::size_t{70} * 530);
  for (std::size_t i = 0; i < mask.size(); ++i) mask[i] = i % 530 >= i / 530 * 7 ? 0 : -INFINITY;
  return attend(scores(t, 70, 530, 80, Type) + constant(t.graph, make_tensor(Type, {70, 530}, mask)),
                heads(t, 530, 128, Type));
}

/// Three batch axes, keys and values that some heads share, odd widths, and a residual.
Values grouped_attention(T& t) {
  const Value products = matmul(t.input({2, 2, 3, 17, 13}) * 0.11, t.input({2, 2, 1, 13, 35}) * 0.7);
  return {mix(products, t.input({2, 1, 35, 21}) * 0.3) + t.input({2, 2, 3, 17, 21})};
}

std::vector<KernelCase> attention_cases() {
  const auto odd_length = [](T& t) { return attend(scores(t, 197, 197, 64), heads(t, 197, 64)); };
  const std::string mma = "mma_attention";
  return {
      {"attention_odd_length", "attention", fp32, odd_length, 3e-3},
      {"attention_masked", "attention", fp16, masked_attention, 3e-3},
      {"attention_causal_and_long", "attention", fp32, long_attention<half>, 3e-3},
      {"mma_attention_odd_length", mma, portable, odd_length, 3e-3},
      {"mma_attention_masked_float32", mma, fp32, masked_attention, 2e-6},
      {"mma_attention_masked_tf32", mma, tf32, masked_attention, 3e-3},
      {"mma_attention_long", mma, portable, long_attention<half>, 3e-3},
      {"mma_attention_long_float32", mma, fp32, long_attention<DataType::float32>, 2e-6},
      {"mma_attention_grouped_float32", mma, fp32, grouped_attention, 2e-6},
      {"mma_attention_grouped_bfloat16", mma, bf16, grouped_attention, 3e-2},
      {"mma_attention_wide_head", mma, fp32, [](T& t) { return attend(scores(t, 1, 40, 256), heads(t, 40, 160)); },
       3e-3},
  };
}

/// Squeeze-and-excite.
Value gated(T& t, const Shape& shape, std::int64_t squeezed, DataType type) {
  const Value x = t.channels_last_input(shape, type);
  const Value hidden = t.biased(t.conv(apply(Reduce(Reduce::Kind::mean, {2, 3}), {x}), squeezed, square(1)));
  return x * sigmoid(t.biased(t.conv(relu(hidden), shape[1], square(1)) * 0.125));
}

/// Two layers of a transformer that normalises after each residual sum. The rows' means are far from zero.
Values normed_layers(T& t, const Shape& shape, bool centre) {
  const std::int64_t width = shape.back();
  const auto project = [&](Value x, std::int64_t columns) { return matmul(x, t.weights({x.shape().back(), columns})); };
  const auto normed = [&](Value x) {
    return apply(Norm({x.rank() - 1}, 1e-5F, centre), {x}) * t.weights({width}) + t.weights({width});
  };
  const Value x = normed(project(t.input(shape), width) + 70);
  const Value y = normed(project(relu(project(x, 72)), width) * 0.01 + x);
  return {project(y, 40)};
}

std::vector<KernelCase> cross_layer_cases() {
  return {
      {"folded_norm", "tensor_core", fp16, [](T& t) { return normed_layers(t, {2, 45, 272}, true); }, 6e-3},
      {"folded_norm_of_many_rows", "tensor_core", fp16, [](T& t) { return normed_layers(t, {2071, 512}, true); }, 6e-3},
      {"norm_before_tied_weights", "rows", fp16,
       [](T& t) {
         const Value weights = t.weights({64, 64});
         return Values{matmul(apply(Norm({1}, 1e-5F), {matmul(t.input({64, 32}), t.weights({32, 64}))}), weights) +
                       weights};
       },
       3e-3},
      {"folded_rms_norm", "tensor_core", fp16, [](T& t) { return normed_layers(t, {1, 128}, false); }, 6e-3},
      {"gate_wide", "gate", fp32, [](T& t) { return inner(gated(t, {3, 680, 7, 5}, 28, half)); }, 1e-2},
      {"gate_into_weights", "gate", fp32,
       [](T& t) {
         const Value scaled = gated(t, {3, 40, 19, 21}, 70, half);
         return inner(t.biased(t.conv(scaled, 24, square(1))) + image(t, {3, 24, 19, 21}));
       },
       1e-2},
      {"gate_large_image", "gate", fp32, [](T& t) { return inner(gated(t, {2, 24, 45, 47}, 6, DataType::float32)); },
       1e-5},
  };
}

/// Powers of two as scales make many ties, and keep the reference exact.
Value quantised(Value x, double scale, DataType type, double zero) {
  return dequantise(cast(pointwise(Primitive::round, {x / scale}) + zero, type), scale, zero);
}

Value quantised_conv(T& t, Value x, std::int64_t filters, const Window& window, std::int64_t groups = 1) {
  const Value weights = t.quantised_weights({filters, x.shape()[1] / groups, window[0].size, window[1].size}, 0);
  return t.biased(apply(Conv(window, groups), {x, weights}));
}

std::vector<KernelCase> quantised_cases() {
  using enum DataType;
  return {
      {"quantised_block", "tensor_core", fp32,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({3, 160, 11, 13}) * 40, 0.25, int8, -128);
         const Value narrow = quantised(quantised_conv(t, x, 48, square(3, 1, 1)), 8, int8, 3);
         const Value wide = quantised(quantised_conv(t, narrow, 160, square(1)), 32, int8, -7);
         const Value sum = quantised(wide + x, 8, uint8, 0);
         return inner(quantised_conv(t, sum, 24, square(1, 2)));
       }},
      {"quantised_padded_zero_point", "depthwise", fp32,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({2, 24, 9, 9}) * 40, 0.5, uint8, 77);
         const Value y = quantised(quantised_conv(t, x, 40, square(3, 2, 1)), 16, int8, 5);
         return inner(quantised(quantised_conv(t, y, 40, square(3, 1, 1), 40), 32, int8, 1));
       }},
      {"quantised_inner_product", "tensor_core", fp16,
       [](T& t) {
         const Value x = quantised(t.input({2, 35, 300}) * 50, 1, uint8, 128);
         return Values{matmul(x, transpose(t.quantised_weights({52, 300}, 0), {1, 0}))};
       }},
      {"quantised_expansion_beyond_float16", "window", fp32,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({1, 4, 9, 9}) * 64000, 1024, int8, 0);
         return inner(t.conv(relu(quantised_conv(t, x, 24, square(1))), 24, square(3, 1, 1), 24));
       }},
      {"quantised_mean", "reduce", fp32,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({3, 40, 4, 8}) * 40, 0.5, int8, 3);
         return Values{apply(Reduce(Reduce::Kind::mean, {2, 3}), {x}) * 2};
       }},
      {"quantised_signed_pool", "stem", fp32,
       [](T& t) {
         const Value x = quantised(t.input({1, 3, 21, 20}) * 30, 0.5, int8, -1);
         const Value y = quantised(quantised_conv(t, x, 16, square(3, 1, 1)), 4, int8, 6);
         return inner(quantised_conv(t, quantised(max_pool(y, square(2, 2)), 4, int8, 6), 16, square(1)));
       }},
      {"quantised_stem", "sliding_stem", fp32,
       [](T& t) {
         const Value x = quantised(t.input({2, 3, 37, 40}) * 30, 0.5, int8, -1);
         const Value y = quantised(quantised_conv(t, x, 32, square(7, 2, 3)), 4, int8, -128);
         return inner(quantised_conv(t, quantised(max_pool(y, square(3, 2, 1)), 4, int8, -128), 16, square(1)));
       }},
  };
}

std::vector<KernelCase> stem_cases() {
  return {
      {"stem_normalised_bytes", "sliding_stem", fp16,
       [](T& t) {
         const Value x = cast(t.channels_last_input({1, 3, 29, 267}, DataType::int8), DataType::float32);
         const Value y = t.conv((x - t.weights({3, 1, 1})) * 0.5, 22, {{5, 2, 1, 2, 2}, {3, 2, 1, 1, 0}});
         return Values{max_pool(relu(y), Window(2, {3, 2, 1, 0, 1}))};
       }},
      {"stem_pooled", "sliding_stem", fp32,
       [](T& t) {
         return inner(
             max_pool(t.biased(t.conv(t.input({3, 3, 61, 70}, half), 64, square(7, 2, 3))) - 30, square(3, 2, 1)));
       }},
      {"stem_with_pixels_that_are_not_finite", "sliding_stem", fp32,
       [](T& t) {
         std::vector<double> pixels(std::size_t{3} * 40 * 64, 1);
         for (const int x : {12, 25, 38, 51}) pixels.at(x / 2 * 64 + x) = NAN;
         const Value y = t.conv(t.input(make_tensor(half, {1, 3, 40, 64}, pixels)), 8, square(7, 2, 3));
         return inner(max_pool(y, square(3, 2, 1)));
       }},
      {"stem_float32", "stem", fp32,
       [](T& t) {
         return inner(max_pool(t.conv(t.input({2, 3, 45, 38}) * 0.3, 40, square(7, 2, 3)), square(3, 2, 1)));
       },
       5e-7},
      {"stem_plain", "stem", fp16,
       [](T& t) { return Values{relu(t.biased(t.conv(t.input({2, 1, 33, 20}), 24, square(3, 1, 1))))}; }},
      {"stem_patches", "stem", bf16,
       [](T& t) { return inner(t.conv(t.channels_last_input({2, 4, 32, 36}), 96, square(4, 4))); }},
      {"stem_overhanging_pool", "stem", fp16,
       [](T& t) {
         return Values{max_pool(t.conv(t.input({1, 3, 23, 23}), 8, square(3, 2, 0, 2)), Window(2, {3, 2, 1, 0, 1}))};
       }},
  };
}

/// In float32 these also get the `tiled` kernels as candidates, and with up to eight rows the `few_rows` ones.
std::vector<KernelCase> mma_cases() {
  const std::string family = "mma";
  return {
      {"mma_conv", family, portable, [](T& t) { return residual_block(t, {3, 72, 17, 15}, 136, square(3, 1, 1)); }},
      {"mma_conv_1x1", family, portable,
       [](T& t) { return residual_block(t, {2, 520, 7, 9}, 44, square(1), DataType::bfloat16); }},
      {"mma_conv_float32", family, portable,
       [](T& t) { return residual_block(t, {2, 20, 17, 15}, 132, square(3, 1, 1), DataType::float32); }},
      {"mma_conv_odd", family, portable,
       [](T& t) { return Values{t.biased(t.conv(t.input({1, 3, 19, 19}), 7, square(5, 2, 2, 2)))}; }},
      {"mma_conv_groups", family, portable,
       [](T& t) {
         return Values{inner(t.biased(t.conv(image(t, {2, 30, 7, 7}), 18, square(3, 1, 1), 3)))[0],
                       t.conv(image(t, {2, 18, 7, 7}), 8, square(2), 2)};
       }},
      {"mma_conv_3d", family, tf32,
       [](T& t) { return Values{t.conv(t.input({2, 6, 5, 6, 7}), 8, Window(3, {2, 1, 2, 1, 0}))}; }},
      {"mma_quantised", family, portable,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({2, 150, 9, 7}) * 40, 0.25, DataType::int8, -128);
         const Value y = quantised(quantised_conv(t, x, 42, square(3, 1, 1)), 8, DataType::int8, 3);
         return inner(quantised_conv(t, y, 24, square(1), 2));
       }},
      {"mma_long_sum", family, portable,
       [](T& t) { return Values{matmul((t.input({70, 1030}) + 3) * 0.3, (t.weights({1030, 100}) + 2) * 0.7)}; }, 1e-6},
      {"mma_extremes", family, portable, extreme_product, 3e-7},
      {"mma_one_row", family, portable,
       [](T& t) { return Values{3 - matmul(t.input({1, 515}), t.weights({515, 50}))}; }},
      {"mma_few_rows_deep", family, portable,
       [](T& t) { return Values{matmul(t.input({7, 17001}, half) * 0.5, t.input({17001, 9}, half)) * 0.25}; }},
      {"mma_batched", family, fp16,
       [](T& t) { return Values{matmul(t.input({2, 1, 3, 33, 70}), t.input({2, 1, 70, 18}))}; }},
  };
}

std::vector<KernelCase> tiled_cases() {
  return {
      {"tiled_conv_groups", "tiled", portable,
       [](T& t) { return inner(t.biased(t.conv(image(t, {2, 12, 7, 7}), 18, square(3, 1, 1), 3))); }},
      {"tiled_matmul_large", "tiled", portable,
       [](T& t) { return Values{matmul(t.input({390, 70}), t.input({70, 260}))}; }},
      {"tiled_matmul_batched", "tiled", portable,
       [](T& t) { return Values{matmul(transpose(t.input({2, 1, 13, 9}), {0, 1, 3, 2}), t.input({3, 13, 6}))}; }},
  };
}

Value depthwise(T& t, Value x, const Window& window) { return t.biased(t.conv(x, x.shape()[1], window, x.shape()[1])); }

/// Its bias makes the padding differ from what the 1x1 convolution gives for zeros.
Values expanded(T& t, const Shape& shape, std::int64_t channels, const Window& window) {
  return inner(relu(depthwise(t, min(relu(t.biased(t.conv(image(t, shape), channels, square(1)))), 6), window)));
}

std::vector<KernelCase> depthwise_cases() {
  const std::string family = "depthwise";
  return {
      {"depthwise_3x3", family, fp32,
       [](T& t) { return inner(relu(depthwise(t, image(t, {2, 24, 15, 17}), square(3, 1, 1)))); }},
      {"depthwise_7x7_residual", family, fp32,
       [](T& t) {
         const Value x = image(t, {3, 72, 14, 13});
         return inner(depthwise(t, x, square(7, 1, 3)) + x);
       }},
      {"depthwise_uneven_window", family, fp32,
       [](T& t) { return inner(depthwise(t, image(t, {2, 40, 37, 22}), {{5, 2, 1, 1, 2}, {3, 1, 1, 0, 1}})); }},
      {"expansion_strided", family, fp32, [](T& t) { return expanded(t, {2, 16, 38, 35}, 96, square(3, 2, 1)); }},
      {"expansion_5x5", family, fp32, [](T& t) { return expanded(t, {3, 24, 14, 15}, 136, square(5, 1, 2)); }},
      {"expansion_deep", family, fp32, [](T& t) { return expanded(t, {5, 88, 7, 7}, 176, square(3, 1, 1)); }},
  };
}

std::vector<KernelCase> chain_cases() {
  return {
      {"chain_of_blocks", "chain", fp32,
       [](T& t) {
         const Value wide = t.biased(t.conv(image(t, {1, 24, chain_side, chain_side}), 128, square(1)));
         const Value block = min(relu(wide + image(t, wide.shape())), 9);
         return Values{inner(relu(t.biased(t.conv(block, 40, square(1)))))[0], inner(block)[0]};
       }},
      {"chain_with_norm", "chain", fp32,
       [](T& t) {
         const Value x = t.input({chain_side, chain_side, 80}, half);
         const Value normed = apply(Norm({2}, 1e-5F), {x}) * t.weights({80}, half) + t.weights({80}, half);
         return Values{matmul(relu(matmul(normed, t.weights({80, 320}, half))), t.weights({320, 80}, half)) + x};
       },
       4e-3},
  };
}

std::vector<KernelCase> window_cases() {
  return {
      {"depthwise_5x5_strided", "window", fp32,
       [](T& t) { return inner(t.conv(image(t, {3, 12, 16, 19}), 12, square(5, 2, 2), 12)); }},
      {"depthwise_dilated", "window", fp32,
       [](T& t) { return Values{t.conv(t.input({1, 5, 9, 9}), 5, square(3, 1, 2, 2), 5)}; }},
      {"max_pool", "window", fp32,
       [](T& t) { return inner(max_pool(image(t, {2, 16, 15, 16}), square(3, 2, 1)) * 2); }},
      {"max_pool_int8_3d", "window", fp32,
       [](T& t) { return Values{max_pool(t.input({1, 3, 5, 6, 7}, DataType::int8), Window(3, {2, 2, 1, 1, 1}))}; }},
      {"average_pool", "window", fp32,
       [](T& t) {
         Pool pool(Pool::Kind::average, Window(2, {3, 2, 1, 1, 2}));
         pool.counted_before = pool.counted_after = {1, 0};
         return Values{apply(pool, {t.input({2, 6, 8, 10})}),
                       apply(Pool(pool.kind, square(9, 3, 2)), {t.input({1, 2, 14, 14})})};
       },
       1e-6},
  };
}

std::vector<KernelCase> other_cases() {
  using enum Reduce::Kind;
  using P = Primitive;
  return {
      {"softmax", "rows", fp32,
       [](T& t) {
         return Values{apply(Softmax({1}), {t.input({3, 1000}) * 40}), apply(Softmax({1}, true), {t.input({2, 3, 50})}),
                       apply(Softmax({1, 2}), {t.input({2, 301, 131})})};
       },
       1e-5},
      {"norm", "rows", fp32,
       [](T& t) {
         const Value x = t.input({5, 7, 96}) + 1000;
         return Values{apply(Norm({2}, 1e-5F), {x}) * t.weights({96}), apply(Norm({1}, 0.25F, false), {x})};
       },
       1e-4},
      {"norm_of_many_rows", "rows", fp32,
       [](T& t) {
         const Value x = t.input({2851, 776}, half);
         return Values{apply(Norm({1}, 1e-5F), {x}) * t.weights({776}, half) + x};
       },
       2e-3},
      {"reduce", "reduce", fp32,
       [](T& t) {
         const Value x = t.channels_last_input({3, 40, 7, 9});
         return Values{apply(Reduce(mean, {2, 3}), {x}) + 1, apply(Reduce(max, {1}), {x}),
                       apply(Reduce(sum, {0, 1, 2, 3}), {x}),
                       apply(Reduce(product, {1}), {t.input({50, 5}, DataType::int64)}),
                       apply(Reduce(min, {0}), {t.input({3, 8}, DataType::boolean)})};
       },
       1e-6},
      {"gather", "gather", fp32,
       [](T& t) {
         const Value indices = t.input({2, 5}, DataType::int64);
         return Values{apply(Gather(0), {t.weights({7, 24}), indices}),
                       apply(Gather(2), {t.input({2, 3, 4}, DataType::int8), indices})};
       }},
      {"scatter", "scatter", fp32,
       [](T& t) {
         const Values operands{t.input({7, 37}), t.input(make_integers({5}, {6, 0, -1, 2, 0})), t.input({5, 37})};
         return Values{apply(Scatter(Scatter::Kind::replace), operands), apply(Scatter(Scatter::Kind::add), operands)};
       }},
      {"update", "update", fp32,
       [](T& t) {
         const Value starts = t.input(make_integers({3}, {4, 0, 2}));
         const Value padded = apply(Pad({0, 0, 0, 0}, {0, 0, 2, 0}), {t.input({3, 2, 5, 68}), t.input(Shape{})});
         return Values{apply(Update(2, 7), {padded, t.input({3, 2, 3, 68}), starts}),
                       apply(Update(1, 5), {t.input({3, 6, 5}, half), t.input({3, 1, 5}, half), starts})};
       }},
      {"reinterpret", "reinterpret", fp32,
       [](T& t) { return Values{apply(Reinterpret(DataType::int32), {t.input({3, 347})})}; }},
      {"pad", "pad", fp32,
       [](T& t) { return inner(apply(Pad({0, 1, 2, 0}, {1, 0, 1, 3}), {image(t, {2, 5, 4, 3}), t.input({}, half)})); }},
      {"copies", "copy", fp32,
       [](T& t) {
         const Value x = t.input({4, 6, 10});
         return Values{reshape(transpose(x, {2, 0, 1}), {20, 12}),
                       slice(x, 2, 8, 4, -2),
                       concat({x, t.weights({4, 1, 10}), x}, 1),
                       broadcast(t.input(Shape{}), {3}),
                       x,
                       t.weights({2})};
       }},
      {"pointwise_broadcast", "pointwise", fp32,
       [](T& t) { return Values{t.input({9, 1, 130, 128}) * t.input({3, 1, 128}) + t.weights({130, 1})}; }},
      {"float_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::float32, primitives(P::add, P::less_equal)); }, 1e-6},
      {"double_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::float64, primitives(P::div, P::exp)); }, 1e-14},
      {"coarse_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, half, {P::exp, P::sigmoid, P::erf}); }, 1e-3},
      {"coarse_activations", "pointwise", fp16,
       [](T& t) {
         std::vector<double> values{NAN, INFINITY};
         for (int i = -400; i <= 400; ++i) values.push_back(i / 20.0);
         const Value x = t.input(make_tensor(DataType::float32, {std::ssize(values), 1}, values));
         // Only a value on its way to a product is narrowed. Below zero all results are small, and so is the tolerance.
         const auto narrowed = [&](Value y) { return matmul(y, reshape(scalar_like(y, 1), {1, 1})); };
         Values results;
         for (const Value y : {x, inferfuse::min(x, 0)}) {
           results.push_back(narrowed(y * sigmoid(y)));
           results.push_back(narrowed(y * 0.5 * (erf(y / std::numbers::sqrt2) + 1)));
         }
         return results;
       },
       1e-3},
      {"int64_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::int64, primitives(P::add, P::abs)); }},
      {"int8_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::int8, primitives(P::equal, P::shift_right)); }},
      {"uint16_primitives", "pointwise", fp32,
       [](T& t) { return every_primitive(t, DataType::uint16, {P::mul, P::div, P::pow, P::bit_not, P::shift_right}); }},
      {"casts", "pointwise", fp32,
       [](T& t) {
         const Value x = t.input(make_tensor(DataType::float32, {8}, {0, -1.9, 2.5, 300, -1e20, 1e20, NAN, 2049}));
         Values results{where(less(x, 1), x, -x), pointwise(P::bit_not, {cast(x, DataType::boolean)})};
         for (const DataType type :
              {DataType::int8, DataType::uint8, DataType::int32, DataType::uint64, half, DataType::bfloat16}) {
           results.push_back(cast(cast(x, type), DataType::float64));
         }
         return results;
       }},
      {"integer_matmul", "integer_matmul", fp32,
       [](T& t) { return Values{matmul(t.input({5, 4}, DataType::int32), t.weights({4, 3}, DataType::int32))}; }},
      {"host_fallback", "host", fp32,
       [](T& t) {
         const Value x = transpose(t.input({4, 5}, DataType::int32) + 1, {1, 0});
         return Values{apply(Reduce(Reduce::Kind::mean, {1}), {x}) * 2};
       }},
  };
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  std::vector<KernelCase> cases;
  for (const auto list : {tensor_core_cases, attention_cases, cross_layer_cases, stem_cases, mma_cases, tiled_cases,
                          depthwise_cases, chain_cases, quantised_cases, window_cases, halo_cases, resampling_cases,
                          statistics_cases, packed_cases, operator_cases, other_cases}) {
    for (KernelCase& entry : list()) cases.push_back(std::move(entry));
  }
  return cases;
}

}  // namespace inferfuse::cuda
