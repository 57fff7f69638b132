// Operators that interpolate an image at positions known only at run time.

#include <algorithm>
#include <limits>

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/convolution.h"
#include "importers/onnx/operators/indexing.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

/// One neighbour of each position along one axis. Neighbours outside the image count as 0.
struct Tap {
  Value index;
  Value weight;
};
using Taps = std::vector<Tap>;

Value to_index(Value position) { return cast(position, DataType::int64); }

Value into_axis(Value position, Size extent) { return min(max(position, 0), size_like(position, extent - 1)); }

Taps linear_taps(Value position) {
  const Value low = floor(position);
  const Value fraction = position - low;
  return {{to_index(low), 1 - fraction}, {to_index(low) + 1, fraction}};
}

Taps cubic_taps(Value position) {
  constexpr double a = -0.75;
  const auto inner = [](Value distance) { return ((a + 2) * distance - (a + 3)) * distance * distance + 1; };
  const auto outer = [](Value distance) { return a * (((distance - 5) * distance + 8) * distance - 4); };
  const Value low = to_index(floor(position));
  const Value t = position - floor(position);
  return {{low - 1, outer(t + 1)}, {low, inner(t)}, {low + 1, inner(1 - t)}, {low + 2, outer(2 - t)}};
}

/// For each choice of one tap per spatial axis, the pixels of `x` there times the weights: [positions..., channels].
/// `image` says which of the batch each position is in.
Values weighted_neighbours(Value x, Value image, const std::vector<Taps>& axes) {
  Taps corners{{image, scalar_like(x, 1)}};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const Size extent = x.sizes()[axis + 2];
    if (extent == 0) invalid("the image is empty");
    check_trip_count(std::ssize(corners) * std::ssize(axes[axis]));
    Taps extended;
    for (const Tap& tap : axes[axis]) {
      const Value index = into_axis(tap.index, extent);
      const Value weight = where(equal(index, tap.index), cast(tap.weight, x.element()), 0);
      for (const Tap& corner : corners) extended.push_back({corner.index * extent + index, corner.weight * weight});
    }
    corners = std::move(extended);
  }
  const Value pixels = merge_axes(move_axis(x, 1, -1), 0, x.rank() - 1);
  Values terms;
  for (const Tap& corner : corners) {
    const Value weight = unsqueeze(corner.weight, corner.weight.rank());
    // An infinite pixel without weight must not turn the sum into NaN.
    terms.push_back(where(equal(weight, 0), 0, gather(pixels, 0, corner.index) * weight));
  }
  return terms;
}

Value combine(Primitive operation, const Values& terms) {
  Value result = terms.at(0);
  for (const Value next : std::span(terms).subspan(1)) result = pointwise(operation, {result, next});
  return result;
}

/// Mirrors indices into the axis, about the centres of its outer pixels or about their edges.
Value reflect(Value index, Size extent, bool about_centres) {
  const Size period = about_centres ? std::max<Size>(2 * extent - 2, 1) : 2 * extent;
  const Value phase = modulo(index, period);
  return where(less(phase, size_like(phase, extent)), phase,
               size_like(phase, about_centres ? period : period - 1) - phase);
}

Value lower_grid_sample(Call& call) {
  const Value x = widen(expect_channels(call.input(0), 1));
  const Value grid = widen(call.input_of_rank(1, x.rank()));
  const std::int64_t rank = x.rank() - 2;
  if (grid.sizes()[0] != x.sizes()[0] || grid.sizes().back() != rank)
    invalid("the grid must be [batch, ..., {}]", rank);
  const std::string mode = call.text("mode", "linear");
  const std::string padding = call.text("padding_mode", "zeros");
  const bool aligned = call.flag("align_corners");

  std::vector<Taps> axes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Size extent = x.sizes()[axis + 2];
    // The grid lists the innermost axis first, from -1 to 1.
    const Value unit = pick(grid, rank + 1, rank - 1 - axis) + 1;
    const Value position = aligned ? unit * 0.5 * (extent - 1) : (unit * extent - 1) * 0.5;
    Taps taps = mode == "nearest"         ? Taps{{to_index(round(position)), scalar_like(x, 1)}}
                : mode.ends_with("cubic") ? cubic_taps(position)
                                          : linear_taps(position);
    for (Tap& tap : taps) {
      if (padding == "border") tap.index = into_axis(tap.index, extent);
      if (padding == "reflection") tap.index = reflect(tap.index, extent, aligned);
    }
    axes.push_back(taps);
  }
  const Value image = along(iota(call.graph(), x.sizes()[0]), 0, rank + 1);
  return cast(move_axis(combine(Primitive::add, weighted_neighbours(x, image, axes)), -1, 1), call.input(0).element());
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

/// How RoiAlign samples one axis. Values broadcast to [regions, bins down, bins across, samples down, samples across].
struct RegionAxis {
  Taps taps;
  /// The samples in each bin. Regions share a shape, so those that need fewer leave the rest unused.
  Value count;
  Value used;
};

RegionAxis sample_regions(Call& call, Value regions, std::int64_t axis) {
  constexpr std::int64_t rank = 5;
  const bool half_pixel =
      call.text("coordinate_transformation_mode", call.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const auto edge = [&](std::int64_t column) {
    return along(pick(regions, 1, column), 0, rank) * call.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
  };
  const auto numbers = [&](Size count, std::int64_t at) {
    return cast(along(iota(call.graph(), count), at, rank), regions.element());
  };
  const std::int64_t bins = call.integer(axis == 0 ? "output_height" : "output_width", 1);
  const Value start = edge(1 - axis);
  const Value length = edge(3 - axis) - start;
  const Value bin = (half_pixel ? length : max(length, 1)) / bins;
  const std::int64_t ratio = call.integer("sampling_ratio", 0);
  const Value count = ratio > 0 ? scalar_like(bin, static_cast<double>(ratio)) : max(ceil(bin), 0);
  const Size most = call.read_size(reduce(Reduce::Kind::max, flatten(to_index(count)), {0}));
  const Value sample = numbers(std::max<Size>(most, 1), 3 + axis);
  const Value position = start + numbers(bins, 1 + axis) * bin + (sample + 0.5) * bin / max(count, 1);

  const Size extent = call.input(0).sizes()[2 + axis];
  const Value near_image = less_equal(-1, position) & less_equal(position, size_like(position, extent));
  Taps taps = linear_taps(into_axis(position, extent));
  for (Tap& tap : taps) tap.weight = where(near_image, tap.weight, 0);
  return {taps, count, less(sample, count)};
}

Value lower_roi_align(Call& call) {
  const Value x = widen(call.input_of_rank(0, 4));
  const Value images = checked_indices(call.input_of_rank(2, 1), x.sizes()[0]);
  const Value regions = widen(expect_shape(call.floats(1), {images.sizes()[0], 4}, "rois"));
  const RegionAxis down = sample_regions(call, regions, 0);
  const RegionAxis across = sample_regions(call, regions, 1);
  const Values terms = weighted_neighbours(x, along(images, 0, 5), {down.taps, across.taps});
  const Value used = unsqueeze(down.used & across.used, 5);
  const Value count = along(down.count * across.count, 0, 6);
  // ONNX's tests take the maximum of the four weighted neighbours, and not of their sum.
  const Value y =
      call.text("mode", "avg") == "avg"
          ? sum(where(used, combine(Primitive::add, terms), 0), {3, 4}) / max(count, 1)
          : where(less(0, count),
                  reduce(Reduce::Kind::max,
                         where(used, combine(Primitive::max, terms), -std::numeric_limits<double>::infinity()), {3, 4}),
                  0);
  return cast(move_axis(merge_axes(y, 3, 6), 3, 1), call.input(0).element());
}

Value lower_deform_conv(Call& call) {
  const Value x = widen(call.floats(0));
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

  // Each offset group is an image of its own. Positions are [images, kernel..., output...].
  const Value images = merge_axes(split_axis(x, 1, {offset_groups, channels / offset_groups}), 0, 2);
  const Sizes places = joined(joined({images.sizes()[0]}, kernel), space);
  const auto per_tap = [&](std::size_t index, std::int64_t numbers) {
    const std::int64_t planes = element_count(std::array{offset_groups, tap_count(window), numbers});
    return widen(
        expect_shape(call.input(index), joined({batch, planes}, space), index == 2 ? "the offset" : "the mask"));
  };
  const Value offsets = reshape(per_tap(2, rank), joined(joined(joined({images.sizes()[0]}, kernel), {rank}), space));
  std::vector<Taps> axes;
  for (std::int64_t index = 0; index < rank; ++index) {
    const WindowAxis& axis = window[index];
    const Value offset = pick(offsets, rank + 1, index);
    const Value base = positions(offset, 1 + index) * axis.dilation + positions(offset, 1 + rank + index) * axis.stride;
    axes.push_back(linear_taps(offset + cast(base - axis.pad_before, offset.element())));
  }
  const Value image = along(iota(call.graph(), places[0]), 0, std::ssize(places));
  Value samples = combine(Primitive::add, weighted_neighbours(images, image, axes));
  if (call.has_input(4)) samples = samples * reshape(per_tap(4, 1), joined(places, {1}));

  const Value filters = merge_axes(split_axis(weights, 0, {groups, weights.sizes()[0] / groups}), 2, rank + 3);
  const Value columns = reshape(move_axis(samples, -1, 1), {batch, groups, filters.sizes()[2], element_count(space)});
  const Value y = matmul(filters, cast(columns, call.input(0).element()));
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
