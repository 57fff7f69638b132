// Operators that interpolate an image at positions known only at run time.

#include <algorithm>

#include "graph/operators/pool_regions.h"
#include "graph/operators/sample.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/convolution.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

Value lower_grid_sample(Call& call) {
  const std::string mode = call.text("mode", "linear");
  const std::string padding = call.text("padding_mode", "zeros");
  const Sample op(mode == "nearest"         ? Sample::Mode::nearest
                  : mode.ends_with("cubic") ? Sample::Mode::cubic
                                            : Sample::Mode::linear,
                  padding == "border"       ? Sample::Border::repeat
                  : padding == "reflection" ? Sample::Border::reflect
                                            : Sample::Border::zeros,
                  call.flag("align_corners") ? Sample::Units::centres : Sample::Units::edges);
  const Value x = expect_channels(call.input(0), 1);
  const Value grid = call.input_of_rank(1, x.rank());
  return cast(apply(op, {is_floating(x.element()) ? x : widen(x), grid}), x.element());
}

Value lower_affine_grid(Call& call) {
  const Sizes size = call.read_sizes(call.input(1));
  const std::int64_t rank = std::ssize(size) - 2;
  if (rank != 2 && rank != 3) invalid("the size must have 4 or 5 numbers");
  const Value theta = widen(expect_shape(call.floats(0), {size[0], rank, rank + 1}, "theta"));
  const Sizes space(size.begin() + 2, size.end());
  check_table_size(space);
  Values columns;
  for (std::int64_t axis = rank; axis-- > 0;) {
    const Value index = cast(along(iota(call.graph(), space[axis]), axis, rank), theta.element());
    const Value unit =
        call.flag("align_corners") ? index * 2 / std::max<Size>(space[axis] - 1, 1) : (index * 2 + 1) / space[axis];
    columns.push_back(flatten(broadcast(unit - 1, space)));
  }
  const Value points = pad_axis(stack(columns, 1), 1, 0, 1, 1);
  return cast(split_axis(matmul(points, swap_last_axes(theta)), 1, space), call.input(0).element());
}

Value lower_roi_align(Call& call) {
  const PoolRegions op({
      .bins = {call.integer("output_height", 1), call.integer("output_width", 1)},
      .samples = std::max<std::int64_t>(call.integer("sampling_ratio", 0), 0),
      .scale = call.real("spatial_scale", 1),
      .half_pixel = call.text("coordinate_transformation_mode", call.opset() < 16 ? "" : "half_pixel") == "half_pixel",
      .maximum = call.text("mode", "avg") == "max",
  });
  const Value images = call.input(2);
  return apply(op,
               {call.input(0), call.input(1), is_floating(images.element()) ? images : cast(images, DataType::int64)});
}

Value lower_deform_conv(Call& call) {
  const Value x = call.floats(0);
  const Value weights = call.floats(1);
  const Shape kernel = read_kernel(call, weights);
  const Window window = read_window(call, kernel, x.sizes());
  const Sizes output = window_output_shape(window, x.sizes());
  const Sizes space(output.begin() + 2, output.end());
  const std::int64_t rank = std::ssize(window);
  const Size batch = x.sizes()[0];
  const std::int64_t channels = x.sizes()[1].pin();
  const std::int64_t groups = call.integer("group", 1);
  const std::int64_t offset_groups = call.integer("offset_group", 1);
  if (groups < 1 || offset_groups < 1 || channels % groups != 0 || channels % offset_groups != 0)
    invalid("the groups must divide the channels");

  // Each offset group is an image of its own, which is sampled at [output positions, taps].
  const Value images = merge_axes(split_axis(x, 1, {offset_groups, channels / offset_groups}), 0, 2);
  const Size pixels = element_count(space);
  const std::int64_t taps = tap_count(window);
  const auto per_tap = [&](std::size_t index, std::int64_t numbers, std::string_view role) {
    const std::int64_t planes = element_count(std::array{offset_groups, taps, numbers});
    const Value given = expect_shape(call.input(index), joined({batch, planes}, space), role);
    return move_axis(reshape(given, {images.sizes()[0], taps, numbers, pixels}), 3, 1);
  };
  // The coordinates of a grid, innermost axis first: [points, rank].
  const auto lattice = [&](const Sizes& shape, const auto& coordinate) {
    Values columns;
    for (std::int64_t axis = rank; axis-- > 0;) {
      const Value numbers = cast(iota(call.graph(), shape[axis]), DataType::float32);
      columns.push_back(flatten(broadcast(along(coordinate(numbers, window[axis]), axis, rank), shape)));
    }
    return stack(columns, 1);
  };
  const Value corners =
      lattice(space, [](Value n, const WindowAxis& axis) { return n * axis.stride - axis.pad_before; });
  const Value shifts = lattice(kernel, [](Value n, const WindowAxis& axis) { return n * axis.dilation; });
  const Value offsets = widen(flip(per_tap(2, rank, "the offset"), 3));
  const Value points = offsets + cast(unsqueeze(corners, 1) + shifts, offsets.element());
  Value samples = apply(Sample(Sample::Mode::linear, Sample::Border::zeros, Sample::Units::pixels), {images, points});
  if (call.has_input(4)) samples = samples * move_axis(per_tap(4, 1, "the mask"), 3, 1);

  // With the channels innermost, the samples are the left side of the product as they lie.
  const Value columns =
      merge_axes(move_axis(reshape(samples, {batch, groups, channels / groups, pixels, taps}), 2, 4), 3, 5);
  const Value filters = reshape(weights, {groups, weights.sizes()[0] / groups, channels / groups, taps});
  const Value y = swap_last_axes(matmul(columns, merge_axes(transpose(filters, {0, 3, 2, 1}), 1, 3)));
  return add_channel_bias(call, reshape(y, joined({batch, weights.sizes()[0]}, space)), 3);
}

}  // namespace

OperatorTable sampling_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"AffineGrid", 2, "align_corners", lower_affine_grid},
      {"DeformConv", 5, "dilations group kernel_shape offset_group pads strides", lower_deform_conv},
      {"GridSample", 2, "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
       lower_grid_sample},
      {"RoiAlign", 3,
       "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height output_width "
       "sampling_ratio spatial_scale",
       lower_roi_align},
  });
  return table;
}

}  // namespace inferfuse::importer
