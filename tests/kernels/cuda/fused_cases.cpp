// The kernel cases of the families that fuse across layers.

#include <cmath>

#include "graph/operators/norm.h"
#include "graph/operators/reduce.h"
#include "graph/tensors/element.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;
/// A chain needs enough rows to fill the GPU.
constexpr std::int64_t chain_side = 113;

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

Value depthwise(T& t, Value x, const Window& window) { return t.biased(t.conv(x, x.shape()[1], window, x.shape()[1])); }

/// Its bias makes the padding differ from what the 1x1 convolution gives for zeros.
Values expanded(T& t, const Shape& shape, std::int64_t channels, const Window& window) {
  return inner(relu(depthwise(t, min(relu(t.biased(t.conv(image(t, shape), channels, square(1)))), 6), window)));
}

}  // namespace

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
      {"gated_pair", "tensor_core", fp32,
       [](T& t) {
         const Value x = t.input({3, 67, 72}, half);
         const auto project = [&] { return matmul(x, t.weights({72, 200}, half)); };
         return Values{max(min(project() + t.weights({200}, half), 2), 0) * project() + t.input({3, 67, 200}, half)};
       }},
      {"gated_pair_after_folded_norm", "tensor_core", fp16,
       [](T& t) {
         const Value x = matmul(t.input({130, 32}), t.weights({32, 128})) + 20;
         const Value normed = apply(Norm({1}, 1e-5F), {x}) * t.weights({128}) + t.weights({128});
         const Value gate = matmul(normed, t.weights({128, 37}) * 0.125);
         return Values{gate * sigmoid(gate) * matmul(normed, t.weights({128, 37}))};
       },
       6e-3},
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
      {"stem_after_work_that_would_change_the_padding", "pointwise", fp16,
       [](T& t) { return Values{t.conv(t.input({1, 3, 9, 12}) + 1, 8, square(3, 1, 1))}; }},
      {"stem_patches", "stem", bf16,
       [](T& t) { return inner(t.conv(t.channels_last_input({2, 4, 32, 36}), 96, square(4, 4))); }},
      {"stem_overhanging_pool", "stem", fp16,
       [](T& t) {
         return Values{max_pool(t.conv(t.input({1, 3, 23, 23}), 8, square(3, 2, 0, 2)), Window(2, {3, 2, 1, 0, 1}))};
       }},
  };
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

}  // namespace inferfuse::cuda
