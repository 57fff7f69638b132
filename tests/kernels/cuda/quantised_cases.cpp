// The kernel cases of models in 8-bit integers.

#include <cmath>

#include "graph/operators/norm.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;

Values quantised_expansion(T& t, std::int64_t channels, std::int64_t wide) {
  using enum DataType;
  const Value x = quantised(t.channels_last_input({2, channels, 9, 11}) * 40, 0.5, int8, 7);
  const Value y = quantised(quantised_conv(t, x, wide, square(1)), 16, int8, -20);
  return inner(codes(quantised_conv(t, y, wide, square(3, 1, 1), wide), 64, int8, 1));
}

/// Squeeze-and-excite. The number of pixels must be a power of two, for the means to be exact.
Values quantised_gate(T& t, Value x, std::int64_t squeezed) {
  using enum DataType;
  const Value means = quantised(apply(Reduce(Reduce::Kind::mean, {2, 3}), {x}), 0.125, int8, 3);
  const Value hidden = quantised(relu(quantised_conv(t, means, squeezed, square(1))), 0.5, uint8, 0);
  const Value gates = quantised(quantised_conv(t, hidden, x.shape()[1], square(1)) * 0x1p-8, 0x1p-6, int8, -2);
  return inner(codes(x * gates, 0.25, int8, 5));
}

/// Seeded scales, bounds and quantisers in a row, which a formula folds into each other.
Values quantiser_chains(T& t) {
  using enum DataType;
  Values results;
  for (int chain = 0; chain < 10; ++chain) {
    Value x = quantised_conv(t, bytes(t, {1, 32, 9, 7}, int8, 0), 32, square(1));
    const auto power = [&] { return std::exp2(t.between(-1, 2)) * (t.between(0, 7) == 0 ? -1 : 1); };
    for (std::int64_t links = t.between(1, 3); links > 0; --links) {
      if (t.between(0, 1) == 0) x = max(x, t.between(-300, 40) / 4.0);
      if (t.between(0, 1) == 0) x = min(x * power(), t.between(-40, 300) / 4.0);
      const DataType type = t.between(0, 1) == 0 ? int8 : uint8;
      const auto zero = static_cast<double>(t.between(0, 255) - (type == int8 ? 128 : 0));
      x = links == 1 && chain % 2 == 0 ? codes(x, power(), type, zero) : quantised(x, power(), type, zero);
    }
    results.push_back(inner(x)[0]);
  }
  return results;
}

/// A convolution's quantised result, and that once more with a scale for each channel.
template <int Filters, int Size, int Side, DataType Copy>
Values with_quantised_copy(T& t) {
  using enum DataType;
  const Value x = bytes(t, {2, 32, Side, Side + 3}, int8, 0);
  const Value y = codes(quantised_conv(t, x, Filters, square(Size, 1, Size / 2)), 8, int8, -3);
  const Value copy =
      codes(dequantise(y, 8, -3) * t.weights({Filters, 1, 1}) + t.weights({Filters, 1, 1}), 2, uint8, 101);
  return {inner(y)[0], inner(Copy == uint8 ? copy : cast(cast(copy, float32) - 101, Copy))[0]};
}

/// Seeded windows whose padding stands for a zero point. Some reach past both ends of the image, or hold only padding.
template <int Axes, int Side>
Values padded_with_zero_points(T& t) {
  Values results;
  for (int layer = 0; layer < 4; ++layer) {
    Shape shape{t.between(1, 2), 16 * t.between(1, 3)};
    Window window;
    for (int axis = 0; axis < Axes; ++axis) {
      const std::int64_t size = t.between(2, Axes == 3 ? 3 : 5);
      const std::int64_t dilation = t.between(1, 2);
      const std::int64_t before = t.between(0, Axes == 3 ? 2 : 4);
      const std::int64_t after = t.between(axis == 0 ? 1 : 0, Axes == 3 ? 1 : 3);
      window.push_back({size, t.between(1, 2), dilation, before, after});
      shape.push_back(std::max(t.between(1, Side), window.back().span() - before - after));
    }
    const bool is_signed = layer % 2 == 0;
    const auto zero = static_cast<double>(t.between(1, 127) * (is_signed ? -1 : 2) + 1);
    const Value x = bytes(t, shape, is_signed ? DataType::int8 : DataType::uint8, zero);
    results.push_back(inner(quantised_conv(t, x, t.between(1, 70), window))[0]);
  }
  return results;
}

/// The halves of a layer's result, each with a quantiser of its own, and both once more in a concatenation.
Values halves_with_their_own_zero_points(T& t) {
  using enum DataType;
  const Value y = quantised(quantised_conv(t, bytes(t, {2, 32, 9, 7}, int8, -37), 64, square(1)), 8, int8, 5);
  const Value first = codes(slice(y, 1, 0, 32), 16, int8, -101);
  const Value second = codes(slice(y, 1, 32, 32), 4, int8, 40);
  const Value next = codes(quantised_conv(t, dequantise(second, 4, 40), 32, square(1)), 64, int8, 3);
  return inner(concat(
      {codes(dequantise(first, 16, -101), 32, int8, 3), codes(dequantise(second, 4, 40), 32, int8, 3), next}, 1));
}

/// Each row has as many ones as minus ones, so its norm is exact.
Value signs(T& t, const Shape& shape) {
  std::vector<double> numbers(element_count(shape));
  for (std::size_t i = 0; i < numbers.size(); i += 2) {
    numbers[i] = t.between(0, 1) == 0 ? 1 : -1;
    numbers[i + 1] = -numbers[i];
  }
  return t.input(make_tensor(DataType::float32, shape, numbers));
}

Values norm_and_its_codes(T& t, const Shape& shape) {
  using enum DataType;
  const Value x = signs(t, shape);
  const auto per_column = [&] { return t.weights({shape.back()}); };
  const Value y = apply(Norm({x.rank() - 1}, 0), {x}) * per_column() + per_column();
  return {y, codes(y * per_column(), 0.25, uint8, 100)};
}

}  // namespace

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
      {"quantised_shortcut", "tensor_core", fp32,
       [](T& t) {
         const Value scales = pow(2, t.weights({96, 1, 1, 1}));
         const auto path = [&](const Shape& shape, const Window& window) {
           const Value weights = t.weights({96, shape[1], window[0].size, window[1].size}, int8);
           return t.biased(apply(Conv(window), {bytes(t, shape, uint8, 0), cast(weights, float32) * scales}));
         };
         const Value y = path({2, 160, 21, 17}, square(1, 2));
         return inner(codes(relu(y + path({2, 48, 11, 9}, square(3, 1, 1))), 8, uint8, 0));
       }},
      {"quantised_residuals", "tensor_core", fp32,
       [](T& t) {
         const Value x = bytes(t, {2, 64, 9, 11}, uint8, 0);
         const auto sum = [&](DataType type, double zero) {
           return quantised_conv(t, x, 128, square(1)) + bytes(t, {2, 128, 9, 11}, type, zero);
         };
         return Values{inner(codes(relu(sum(uint8, 0)), 2, uint8, 0))[0],
                       inner(codes(relu(sum(int8, -5)), 2, int8, 0))[0],
                       inner(codes(min(relu(sum(int8, 0)), 96), 0.5, uint8, 7))[0]};
       }},
      {"quantised_with_scales_that_stay", "tensor_core", fp32,
       [](T& t) {
         const auto product = [&] { return quantised_conv(t, bytes(t, {1, 32, 9, 7}, int8, 0), 21, square(1)); };
         const Value y = product();
         return Values{codes(relu(product()), -2, uint8, 0), codes(max(y, y * 0.25), 2, int8, -3),
                       codes(abs(product()), 0x1p-50, uint8, 0)};
       }},
      {"quantiser_chains", "tensor_core", fp32, quantiser_chains},
      {"quantised_copy", "tensor_core", fp32, with_quantised_copy<104, 1, 37, uint8>},
      {"quantised_copy_of_odd_columns", "tensor_core", fp32, with_quantised_copy<21, 1, 5, uint8>},
      {"quantised_copy_in_float16", "tensor_core", fp16, with_quantised_copy<64, 1, 9, float16>},
      {"halo_with_a_quantised_copy", "halo", fp32, with_quantised_copy<64, 3, 77, uint8>},
      {"quantised_padded_zero_point", "depthwise", fp32,
       [](T& t) {
         const Value x = quantised(t.channels_last_input({2, 24, 9, 9}) * 40, 0.5, uint8, 77);
         const Value y = quantised(quantised_conv(t, x, 40, square(3, 2, 1)), 16, int8, 5);
         return inner(quantised(quantised_conv(t, y, 40, square(3, 1, 1), 40), 32, int8, 1));
       }},
      {"zero_points_in_lines", "tensor_core", fp32, padded_with_zero_points<1, 90>},
      {"zero_points_in_tiny_images", "tensor_core", fp32, padded_with_zero_points<2, 3>},
      {"zero_points_in_images", "tensor_core", fp32, padded_with_zero_points<2, 40>},
      {"zero_points_in_volumes", "halo", fp32, padded_with_zero_points<3, 12>},
      {"zero_point_of_a_large_image", "halo", fp16,
       [](T& t) {
         return inner(codes(quantised_conv(t, bytes(t, {2, 64, 61, 70}, int8, -111), 72, square(3, 1, 1)), 8, int8, 9));
       }},
      {"zero_point_of_a_deep_product", "tensor_core", fp32,
       [](T& t) { return inner(quantised_conv(t, bytes(t, {1, 512, 5, 7}, uint8, 19), 64, square(3, 1, 1))); }},
      {"zero_point_in_groups", "tensor_core", fp32,
       [](T& t) { return inner(quantised_conv(t, bytes(t, {2, 256, 7, 6}, int8, 50), 256, square(3, 1, 1), 32)); }},
      {"halves_with_their_own_zero_points", "tensor_core", fp16, halves_with_their_own_zero_points},
      {"zero_points_folded_into_biases", "tensor_core", fp16,
       [](T& t) {
         const Value x = bytes(t, {2, 48, 9, 7}, uint8, 201);
         const Value one_scale = apply(Conv(square(1)), {x, cast(t.weights({48, 48, 1, 1}, int8), float32) * 0.5});
         return Values{inner(codes(quantised_conv(t, x, 48, square(1)) + x, 2, int8, -9))[0],
                       inner(codes(t.biased(one_scale), 4, uint8, 100))[0]};
       }},
      {"rounding_of_large_numbers_that_cancel", "tensor_core", fp32,
       [](T& t) {
         const Value y = quantised_conv(t, bytes(t, {1, 32, 9, 7}, int8, 0), 32, square(1));
         const Value large = t.weights({32, 1, 1}) + 5e6;
         const Value difference = pointwise(Primitive::round, {y + 5e6}) - large;
         return inner(min(max(difference, 0), 255));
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
      {"quantised_signed_stem", "sliding_stem", fp16,
       [](T& t) {
         const Value y = t.biased(t.conv(t.input({2, 3, 37, 40}) * 8, 32, square(7, 2, 3)));
         return inner(max_pool(codes(y - 64, 2, int8, 5), square(3, 2, 1)));
       }},
      {"quantised_stem", "sliding_stem", fp32,
       [](T& t) {
         const Value x = quantised(t.input({2, 3, 37, 40}) * 30, 0.5, int8, -1);
         const Value y = quantised(quantised_conv(t, x, 32, square(7, 2, 3)), 4, int8, -128);
         return inner(quantised_conv(t, quantised(max_pool(y, square(3, 2, 1)), 4, int8, -128), 16, square(1)));
       }},
      {"quantised_image", "stem", fp16,
       [](T& t) {
         const Value x = quantised(t.input({2, 3, 21, 20}) * 30.25, 0.5, int8, 9);
         return inner(codes(quantised_conv(t, x, 32, square(3, 2, 1)), 8, int8, 6));
       }},
      {"scaled_image_of_bytes", "stem", fp32,
       [](T& t) { return inner(t.conv(bytes(t, {2, 3, 9, 20}, uint8, 0), 24, square(3, 1, 1))); }},
      {"quantised_expansion", "depthwise", fp32, [](T& t) { return quantised_expansion(t, 24, 72); }},
      {"quantised_expansion_of_odd_channels", "depthwise", fp16, [](T& t) { return quantised_expansion(t, 20, 36); }},
      {"quantised_gate", "gate", fp16, [](T& t) { return quantised_gate(t, bytes(t, {3, 40, 4, 8}, int8, -9), 10); }},
      {"quantised_gate_of_floats", "gate", fp32,
       [](T& t) { return quantised_gate(t, t.channels_last_input({2, 136, 16, 16}) * 8, 4); }},
      {"norm_with_its_quantisation", "rows", fp32, [](T& t) { return norm_and_its_codes(t, {3, 5, 72}); }},
      {"softmax_of_bytes", "rows", fp32,
       [](T& t) { return Values{apply(Softmax({1}), {bytes(t, {2, 24, 5, 7}, uint8, 99)})}; }, 1e-5},
      {"norm_of_a_long_row_of_bytes", "rows", fp32,
       [](T& t) { return Values{apply(Norm({1}, 1e-5), {bytes(t, {2, 40001}, int8, -3)}) * 2}; }, 1e-5},
      {"norm_broadcast_into_bytes", "rows", fp32,
       [](T& t) {
         const Value y = apply(Norm({1}, 0), {signs(t, {1, 4})});
         return Values{codes(y + t.input({6, 4}), 0.5, int8, 3)};
       }},
      {"chain_with_its_quantisation", "chain", fp16,
       [](T& t) {
         // Only a product's result is known to fit 16 bits, as a chain's norm needs.
         std::vector<double> identity(256);
         for (std::size_t i = 0; i < identity.size(); i += 17) identity[i] = 1;
         const Value same = matmul(signs(t, {12800, 16}), constant(t.graph, make_tensor(float32, {16, 16}, identity)));
         const Value x = apply(Norm({1}, 0), {same});
         const Value y = matmul(relu(matmul(x, t.weights({16, 64}))), t.weights({64, 16}));
         return Values{y, codes(y, 8, int8, 3)};
       }},
      {"long_norm_with_its_quantisation", "rows", fp32, [](T& t) { return norm_and_its_codes(t, {2, 40000}); }},
  };
}

}  // namespace inferfuse::cuda
