// The kernel cases of the families that detectors, segmenters and generators need.

#include "graph/operators/conv_transpose.h"
#include "graph/operators/deform_conv.h"
#include "graph/operators/norm.h"
#include "graph/operators/resample.h"
#include "graph/tensors/element.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using enum Arithmetic;
using T = TestGraph;

Window cube(std::int64_t size, std::int64_t stride, std::int64_t pad) { return Window(3, {size, stride, 1, pad, pad}); }

Value transposed_conv(T& t, Value x, std::int64_t filters, const Window& window, const Shape& sizes) {
  Shape shape{x.shape()[1], filters};
  for (const WindowAxis& axis : window) shape.push_back(axis.size);
  return apply(ConvTranspose(window, 1, sizes), {x, t.weights(shape, x.element())});
}

/// Each element `factor` times in place.
Value repeated(Value x, std::int64_t axis, std::int64_t factor) {
  Shape indices = all_axes(x.shape()[axis] * factor);
  for (std::int64_t& index : indices) index /= factor;
  return pick(x, axis, indices);
}

Value blended(T& t, Value x, std::int64_t axis, std::int64_t size, std::int64_t taps) {
  std::vector<double> indices(size * taps);
  for (double& index : indices) index = static_cast<double>(t.between(0, x.shape()[axis] - 1));
  const Value table = constant(t.graph, make_tensor(DataType::int32, {size, taps}, indices));
  return resample(x, {{axis, table, taps > 1 ? std::optional(t.weights({size, taps})) : std::nullopt}});
}

/// Its taps move by up to three pixels, some to whole ones and some out of the image.
Value deformed(T& t, Value x, std::int64_t filters, const DeformConv& op, bool has_mask) {
  Shape weights{filters, x.shape()[1] / op.groups};
  for (const WindowAxis& axis : op.window) weights.push_back(axis.size);
  Shape shape = window_output_shape(op.window, x.sizes()).pin();
  shape[1] = op.offset_groups * tap_count(op.window) * std::ssize(op.window);
  std::vector<double> offsets(element_count(shape));
  for (double& offset : offsets) offset = static_cast<double>(t.between(-12, 12)) / 4;
  Values inputs{x, t.weights(weights, x.element()), t.input(make_tensor(x.element(), shape, offsets))};
  shape[1] /= std::ssize(op.window);
  if (has_mask) inputs.push_back(t.input(shape, x.element()));
  return apply(op, inputs);
}

Value group_norm(Value x, std::int64_t groups) {
  const Value rows = reshape(x, {x.shape()[0], groups, element_count(x.shape()) / x.shape()[0] / groups});
  return reshape(apply(Norm({2}, 1e-5F), {rows}), x.shape());
}

}  // namespace

std::vector<KernelCase> deformable_cases() {
  return {
      {"deformable", "mma", fp32,
       [](T& t) {
         return Values{relu(t.biased(deformed(t, t.input({2, 21, 11, 13}), 40, {square(3, 1, 1), 1, 1}, true)))};
       }},
      {"deformable_in_groups", "mma", fp16,
       [](T& t) {
         const Window window{{3, 2, 2, 2, 1}, {2, 1, 1, 0, 1}};
         return Values{deformed(t, t.input({1, 48, 17, 12}), 24, {window, 2, 3}, true)};
       }},
      {"deformable_volume_and_line", "mma", fp16,
       [](T& t) {
         return Values{deformed(t, t.input({2, 5, 4, 5, 6}), 16, {cube(2, 1, 1), 1, 1}, false),
                       deformed(t, t.input({3, 16, 50}), 8, {{{5, 1, 1, 2, 2}}, 1, 2}, false)};
       }},
      {"deformable_with_many_channels_to_an_offset", "mma", fp16,
       [](T& t) { return Values{deformed(t, t.input({1, 272, 7, 9}) / 4, 136, {square(2, 1, 1), 1, 2}, true)}; }},
      {"deformable_in_odd_groups", "mma", fp16,
       [](T& t) {
         return Values{deformed(t, t.input({2, 33, 9, 10}), 15, {square(3, 1, 1), 3, 1}, true),
                       deformed(t, t.input({1, 36, 9, 10}), 20, {square(3, 2, 1), 2, 3}, false)};
       }},
      {"deformable_with_narrow_offset_groups", "mma", fp32,
       [](T& t) {
         return Values{deformed(t, t.input({1, 18, 8, 11}), 24, {square(3, 1, 1), 1, 9}, true),
                       deformed(t, t.input({1, 7, 8, 11}), 8, {square(2), 1, 7}, false)};
       }},
      {"deformable_with_half_a_piece_to_an_offset", "mma", bf16,
       [](T& t) { return Values{deformed(t, t.input({1, 20, 8, 11}), 24, {square(3, 1, 1), 1, 5}, false)}; }},
      {"deformable_on_colours", "deform", fp16,
       [](T& t) {
         return Values{relu(t.biased(deformed(t, t.input({2, 3, 15, 14}), 32, {square(3, 2, 1), 1, 1}, true))),
                       deformed(t, t.input({1, 3, 9, 8}), 5, {square(2, 1, 0, 2), 1, 3}, false)};
       }},
      {"deformable_depthwise", "deform", fp16,
       [](T& t) {
         const Value x = t.channels_last_input({2, 48, 9, 13}, DataType::float16);
         return Values{t.biased(deformed(t, x, 48, {square(3, 1, 1), 48, 2}, false)),
                       deformed(t, x, 48, {square(2), 48, 48}, true), deformed(t, x, 96, {square(2), 48, 3}, false)};
       }},
      {"deformable_in_narrow_groups", "deform", fp32,
       [](T& t) {
         return Values{deformed(t, t.channels_last_input({2, 24, 9, 7}), 48, {square(3, 1, 1), 6, 4}, true),
                       deformed(t, t.input({1, 10, 6, 7}), 10, {square(3, 1, 1), 10, 1}, true),
                       deformed(t, t.input({1, 6, 4, 5, 6}), 6, {cube(2, 1, 1), 2, 3}, true),
                       deformed(t, t.input({3, 8, 50}), 8, {{{5, 1, 1, 2, 2}}, 2, 2}, false)};
       }},
      {"deformable_in_float64", "deform", fp32,
       [](T& t) {
         return Values{deformed(t, t.input({1, 20, 6, 7}, DataType::float64), 12, {square(3, 1, 1), 1, 2}, true)};
       }},
      {"deformable_by_its_own_image", "deform", fp32,
       [](T& t) {
         const Value x = t.input({2, 18, 6, 7});
         return Values{apply(DeformConv(square(3, 1, 1), 1, 1), {x, t.input({8, 18, 3, 3}), x})};
       }},
  };
}

std::vector<KernelCase> halo_cases() {
  const std::string family = "halo";
  return {
      {"halo_residual", family, fp32, [](T& t) { return residual_block(t, {3, 64, 55, 61}, 32, square(3, 1, 1)); }},
      {"halo_part_of_a_chunk", family, fp32,
       [](T& t) {
         const Value x = image(t, {2, 112, 70, 63});
         return inner(concat({relu(t.conv(slice(x, 1, 16, 88), 24, square(3, 1, 1))), x}, 1));
       }},
      {"halo_wide", family, fp32, [](T& t) { return residual_block(t, {1, 136, 46, 47}, 264, square(3, 1, 1)); }},
      {"halo_to_channels_first", family, fp16,
       [](T& t) { return Values{t.biased(t.conv(t.input({2, 20, 75, 71}), 3, {{5, 1, 1, 2, 1}, {3, 1, 2, 0, 3}}))}; }},
      {"halo_volume", family, fp32, [](T& t) { return residual_block(t, {2, 32, 5, 17, 19}, 32, cube(3, 1, 1)); }},
      {"halo_volume_strided", family, fp32,
       [](T& t) { return residual_block(t, {2, 40, 7, 21, 34}, 64, cube(3, 2, 1), DataType::bfloat16); }},
      {"halo_volume_of_one_channel", family, fp16,
       [](T& t) { return Values{t.conv(t.input({1, 1, 4, 9, 18}), 16, cube(3, 1, 1))}; }},
      {"halo_line_in_groups", family, fp32,
       [](T& t) { return inner(t.biased(t.conv(image(t, {2, 144, 203}), 144, {{33, 1, 1, 16, 15}}, 3))); }},
      {"halo_transposed", family, fp32,
       [](T& t) {
         const Value y = transposed_conv(t, image(t, {2, 48, 13, 18}), 40, square(3, 2, 1), {25, 36});
         return inner(relu(t.biased(y) + image(t, y.shape())));
       }},
      {"halo_transposed_volume", family, fp32,
       [](T& t) { return inner(transposed_conv(t, image(t, {2, 64, 3, 9, 10}), 32, cube(2, 2, 0), {5, 18, 21})); }},
      {"halo_transposed_line", family, fp16,
       [](T& t) { return Values{transposed_conv(t, t.input({2, 24, 90}), 10, {{8, 3, 1, 2, 2}}, {271})}; }},
      {"halo_upsampling", family, fp32,
       [](T& t) {
         return inner(t.biased(t.conv(repeated(repeated(image(t, {2, 72, 11, 20}), 2, 2), 3, 2), 64, square(3, 1, 1))));
       }},
      {"halo_with_group_statistics", family, fp32,
       [](T& t) {
         const Value y = t.biased(t.conv(image(t, {2, 16, 70, 63}), 40, square(3, 1, 1)));
         return inner(group_norm(y + image(t, y.shape()), 4));
       },
       2e-3},
      {"halo_with_instance_statistics", family, fp32,
       [](T& t) { return inner(group_norm(t.biased(t.conv(image(t, {3, 16, 4, 9, 11}), 136, cube(3, 1, 1))), 136)); },
       2e-3},
      {"halo_transposed_with_statistics", family, fp32,
       [](T& t) {
         return inner(group_norm(transposed_conv(t, image(t, {1, 32, 13, 18}), 64, square(3, 2, 1), {25, 36}), 2));
       },
       2e-3},
      {"halo_unstaged_with_statistics", family, fp32,
       [](T& t) { return inner(group_norm(t.conv(image(t, {1, 16, 3, 9, 11}), 6, cube(3, 1, 1)), 3)); }, 2e-3},
  };
}

std::vector<KernelCase> quantised_halo_cases() {
  using enum DataType;
  const std::string family = "halo";
  return {
      {"halo_int8_residual", family, fp32,
       [](T& t) {
         const Value x = bytes(t, {3, 64, 55, 61}, int8, 0);
         return inner(codes(quantised_conv(t, x, 64, square(3, 1, 1)) + x, 8, int8, 0));
       }},
      {"halo_uint8_with_unstaged_columns", family, fp32,
       [](T& t) {
         const Value y = quantised_conv(t, bytes(t, {2, 32, 70, 63}, uint8, 0), 48, square(3, 1, 1));
         return inner(codes(relu(y + bytes(t, y.shape(), uint8, 121)), 4, uint8, 0));
       }},
      {"halo_bytes_in_part_of_a_chunk", family, fp16,
       [](T& t) { return inner(quantised_conv(t, bytes(t, {2, 152, 70, 63}, int8, -128), 24, square(3, 1, 1))); }},
      {"halo_bytes_with_zero_points", family, fp32,
       [](T& t) {
         return inner(codes(quantised_conv(t, bytes(t, {2, 40, 72, 65}, uint8, 77), 32, square(3)), 8, uint8, 23));
       }},
      {"halo_bytes_in_a_strided_volume", family, fp32,
       [](T& t) {
         return inner(codes(quantised_conv(t, bytes(t, {2, 24, 7, 21, 34}, int8, 0), 40, cube(3, 2, 1)), 8, int8, -6));
       }},
      {"halo_bytes_in_groups", family, fp32,
       [](T& t) {
         return inner(
             codes(quantised_conv(t, bytes(t, {2, 96, 3, 9, 17}, uint8, 128), 64, cube(3, 1, 1), 2), 8, int8, 0));
       }},
      {"halo_whole_numbers_in_float16", family, fp32,
       [](T& t) {
         return inner(codes(quantised_conv(t, bytes(t, {2, 32, 70, 63}, uint8, 77), 32, square(3, 1, 1)), 8, uint8, 4));
       }},
      {"halo_bytes_with_statistics", family, fp32,
       [](T& t) {
         return inner(group_norm(quantised_conv(t, bytes(t, {2, 16, 70, 63}, int8, 0), 40, square(3, 1, 1)), 4));
       },
       2e-3},
  };
}

std::vector<KernelCase> resampling_cases() {
  const std::string family = "resample";
  return {
      {"resample_nearest_with_sum", family, fp32,
       [](T& t) {
         const Value y = repeated(repeated(image(t, {2, 24, 5, 7}), 2, 2), 3, 3);
         return inner(y + image(t, y.shape()));
       }},
      {"resample_to_channels_first", family, fp32,
       [](T& t) { return Values{blended(t, blended(t, t.channels_last_input({2, 21, 9, 8}), 2, 13, 2), 3, 20, 4)}; }},
      {"resample_many_taps", family, fp32, [](T& t) { return Values{blended(t, t.input({3, 50, 6}), 1, 7, 19)}; }},
      {"resample_channels", family, fp32, [](T& t) { return inner(blended(t, image(t, {3, 116, 4, 5}), 1, 58, 1)); }},
      {"resample_integers", family, fp32,
       [](T& t) { return Values{blended(t, t.input({9}, DataType::int64), 0, 13, 1)}; }},
  };
}

std::vector<KernelCase> statistics_cases() {
  const std::string family = "statistics";
  return {
      {"pointwise_in_turns", "pointwise", fp32,
       [](T& t) {
         return inner(image(t, {2, 24, 212, 215}) * t.input({2, 24, 1, 1}, half) + t.weights({24, 1, 1}, half));
       }},
      {"pointwise_to_channels_first", "pointwise", fp32,
       [](T& t) { return Values{relu(slice(image(t, {2, 56, 91, 83}), 1, 8, 40))}; }},
      {"pointwise_to_channels_last", "pointwise", fp32, [](T& t) { return inner(t.biased(t.input({3, 48, 61, 65}))); }},
      {"group_norm", family, fp32, [](T& t) { return inner(relu(t.biased(group_norm(image(t, {3, 80, 61, 47}), 8)))); },
       2e-3},
      {"group_norm_of_a_large_image", family, fp32,
       [](T& t) { return inner(t.biased(group_norm(image(t, {2, 32, 200, 180}), 4))); }, 2e-3},
      {"instance_norm_of_few_pixels", family, fp32,
       [](T& t) { return Values{group_norm(t.input({2, 3, 2, 1, 3}), 3)}; }, 1e-5},
      {"instance_norm_of_many_channels", family, fp32,
       [](T& t) { return inner(group_norm(t.channels_last_input({1, 1040, 9, 11}), 1040)); }, 1e-5},
      {"group_norm_far_from_zero", family, fp32,
       [](T& t) { return inner(group_norm(t.channels_last_input({1, 12, 150, 131}) + 1000, 2)); }, 2e-4},
  };
}

}  // namespace inferfuse::cuda
