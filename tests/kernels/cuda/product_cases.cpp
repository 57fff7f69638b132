// The kernel cases of single convolutions and matrix products.

#include <cmath>
#include <numbers>

#include "graph/operators/conv.h"
#include "graph/tensors/element.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;

Values extreme_product(T& t) {
  const Value x = t.input(make_tensor(DataType::float32, {4, 2}, {INFINITY, 1, NAN, 0, -3.4028234e38, 0, 1, 1e-30}));
  return {matmul(x, constant(t.graph, make_tensor(DataType::float32, {2, 3}, {1, 0, -0.5, 2, 1, 0})))};
}

}  // namespace

std::vector<KernelCase> tensor_core_cases() {
  const std::string family = "tensor_core";
  return {
      {"conv_1x1_residual", family, fp32, [](T& t) { return residual_block(t, {3, 72, 17, 19}, 264, square(1)); }},
      {"conv_1x1_deep", family, fp32, [](T& t) { return residual_block(t, {1, 1032, 7, 7}, 120, square(1)); }},
      {"conv_3x3_residual", family, fp32,
       [](T& t) { return residual_block(t, {5, 80, 13, 11}, 128, square(3, 1, 1)); }},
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
      {"inner_product_two_rows", family, fp16,
       [](T& t) { return Values{matmul(t.input({2, 520}), t.weights({520, 100})) + t.weights({100})}; }},
      {"inner_product_gelu", family, fp32,
       [](T& t) {
         const Value y = matmul(t.input({2, 65, 200}, half), t.weights({200, 192}, half)) * 0.0625;
         return Values{y * 0.5 * (erf(y / std::numbers::sqrt2) + 1)};
       },
       1e-3},
      // Tiles are large, and steps many, so the residual is fetched in parts.
      {"inner_product_deep_residual", family, fp32,
       [](T& t) {
         return Values{matmul(t.input({530, 456}, half), t.weights({456, 384}, half)) + t.input({530, 384}, half)};
       }},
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
      {"mma_two_rows", family, portable,
       [](T& t) { return Values{3 - matmul(t.input({2, 515}), t.weights({515, 50}))}; }},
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

}  // namespace inferfuse::cuda
