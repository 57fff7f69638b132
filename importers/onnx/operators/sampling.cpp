// Operators that interpolate an image at positions known only at run time.

#include <algorithm>

#include "graph/operators/deform_conv.h"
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
  Values inputs{call.floats(0), call.floats(1), call.floats(2)};
  if (call.has_input(4)) inputs.push_back(call.floats(4));
  const DeformConv op(read_window(call, read_kernel(call, inputs[1]), inputs[0].sizes()), call.integer("group", 1),
                      call.integer("offset_group", 1));
  return add_channel_bias(call, apply(op, inputs), 3);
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
