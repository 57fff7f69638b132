#include <algorithm>

#include "graph/operators/resample.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse::importer {
namespace {

Value lower_shape(Call& call) {
  const Value x = call.input(0);
  const auto bound = [&](std::string_view name, std::int64_t fallback) {
    const std::int64_t axis = call.integer(name, fallback);
    return std::clamp<std::int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const std::int64_t start = bound("start", 0);
  return integer_list(call.graph(), sizes(x, start, std::max(start, bound("end", x.rank()))));
}

Value lower_reshape(Call& call) {
  const Value x = call.input(0);
  const Sizes requested = call.read_sizes(call.input(1));
  Sizes shape = requested;
  for (std::int64_t axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.sizes()[resolve_axis(axis, x.rank())];
  }
  if (const auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    const Size others = element_count(shape);
    if (others == 0 || element_count(x.sizes()) % others != 0) {
      invalid("cannot reshape {} to {}", to_string(x.sizes()), to_string(requested));
    }
    *inferred = element_count(x.sizes()) / others;
  }
  return reshape(x, shape);
}

Value lower_flatten(Call& call) {
  const Value x = call.input(0);
  const std::int64_t given = call.integer("axis", 1);
  const std::int64_t axis = given == x.rank() ? given : resolve_axis(given, x.rank());
  return reshape(x, {element_count(sizes(x, 0, axis)), element_count(sizes(x, axis, x.rank()))});
}

Value lower_squeeze(Call& call) {
  const Value x = call.input(0);
  const Axes axes = resolve_axes(call.read_integers("axes", 1).value_or(Axes()), x.rank());
  Sizes shape;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size size = x.sizes()[axis];
    const bool removed = axes.empty() ? size == 1 : std::ranges::count(axes, axis) != 0;
    if (removed && size != 1) invalid("axis {} has size {}, not 1", axis, size);
    if (!removed) shape.push_back(size);
  }
  return reshape(x, shape);
}

Value lower_unsqueeze(Call& call) {
  const Value x = call.input(0);
  const std::optional<Axes> given = call.read_integers("axes", 1);
  if (!given) invalid("its axes are missing");
  Axes axes = resolve_axes(*given, x.rank() + std::ssize(*given));
  std::ranges::sort(axes);
  Sizes shape = x.sizes();
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value lower_transpose(Call& call) {
  Axes reversed = all_axes(call.input(0).rank());
  std::ranges::reverse(reversed);
  return transpose(call.input(0), call.integers("perm", reversed));
}

Value lower_expand(Call& call) {
  return broadcast(call.input(0), broadcast_shapes(call.input(0).sizes(), call.read_sizes(call.input(1))));
}

Value lower_tile(Call& call) {
  const Value x = call.input(0);
  const Sizes repeats = call.read_sizes(expect_shape(call.input(1), {x.rank()}, "repeats"));
  Sizes single;
  Sizes repeated;
  Sizes shape;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      single.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    single.push_back(x.sizes()[axis]);
    repeated.push_back(x.sizes()[axis]);
    shape.push_back(element_count(Sizes{repeats[axis], x.sizes()[axis]}));
  }
  return reshape(broadcast(reshape(x, single), repeated), shape);
}

/// As in ONNX Runtime, an empty part that adds nothing need not match the others. A loop of no trips gives such a part,
/// since it cannot know the sizes that its body would have made.
Value lower_concat(Call& call) {
  Values parts = call.inputs();
  const auto has_elements = [](Value part) { return element_count(part.sizes()) > 0; };
  const Value fullest =
      std::ranges::max(parts, {}, [&](Value part) { return std::pair(has_elements(part), part.rank()); });
  const std::int64_t axis = resolve_axis(call.integer("axis"), fullest.rank());
  std::erase_if(parts, [&](Value part) {
    if (part == fullest || has_elements(part) || part.element() != fullest.element()) return false;
    return part.rank() != fullest.rank() || part.sizes()[axis] == 0;
  });
  return concat(parts, axis);
}

Values lower_split(Call& call) {
  const Value x = call.input(0);
  const std::int64_t axis = resolve_axis(call.integer("axis", 0), x.rank());
  const Size extent = x.sizes()[axis];
  const auto count = static_cast<std::int64_t>(call.output_count());
  Sizes parts = call.read_sizes("split", 1).value_or(Sizes());
  if (parts.empty() && count > 0) {
    if (call.opset() < 18 && extent % count != 0) invalid("{} does not split into {} equal parts", extent, count);
    for (Size left = extent; std::ssize(parts) < count; left -= parts.back()) {
      parts.push_back(std::min(ceil_div(extent, count), left));
    }
  }
  if (std::ssize(parts) != count || call.integer("num_outputs", count) != count) {
    invalid("the number of parts differs from its {} outputs", count);
  }
  return split(x, axis, parts);
}

Value slice_axis(Value x, std::int64_t axis, Size start, Size end, std::int64_t step) {
  const Size extent = x.sizes()[axis];
  if (step == 0) invalid("a step must not be 0");
  if (extent == 0) return x;
  step = std::clamp<Size>(step, -extent, extent).pin();
  // As in ONNX Runtime, the largest integer stands for the far end in either direction.
  if (step < 0 && (end == INT64_MAX || end == INT32_MAX)) end = -extent - 1;
  // Exporters say "past the first" with nearly the least integer. Adding a free size to that would pin it.
  for (Size* bound : {&start, &end}) {
    if (bound->is_constant() && *bound < INT64_MIN / 2) *bound = -extent - 1;
  }
  const Size last = step > 0 ? extent : extent - 1;
  start = std::clamp<Size>(start < 0 ? start + extent : start, 0, last);
  end = std::clamp<Size>(end < 0 ? end + extent : end, step > 0 ? 0 : -1, last);
  const Size size = ceil_div(std::max<Size>(step > 0 ? end - start : start - end, 0), std::abs(step));
  return slice(x, axis, start, size, size > 1 ? step : 1);
}

Value lower_slice(Call& call) {
  Value x = call.input(0);
  const std::optional<Sizes> starts = call.read_sizes("starts", 1);
  const std::optional<Sizes> ends = call.read_sizes("ends", 2);
  if (!starts || !ends) invalid("its starts or ends are missing");
  const Axes axes = resolve_axes(call.read_integers("axes", 3).value_or(all_axes(std::ssize(*starts))), x.rank());
  const Shape steps = call.read_integers("steps", 4).value_or(Shape(axes.size(), 1));
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    invalid("its starts, ends, axes and steps differ in length");
  }
  for (std::size_t i = 0; i < axes.size(); ++i) x = slice_axis(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

/// Which of `extent` elements each of `length` repeats, if the first `before` of those are padding.
Tensor padding_sources(std::int64_t before, std::int64_t extent, std::int64_t length, std::string_view mode) {
  const bool repeats_edge = mode == "edge";
  const std::int64_t period = mode == "wrap" ? extent : std::max<std::int64_t>(2 * extent - 2, 1);
  Tensor indices(DataType::int64, {length, 1});
  std::int64_t position = -before;
  for (std::int64_t& index : indices.elements<std::int64_t>()) {
    const std::int64_t phase = (position % period + period) % period;
    index = repeats_edge ? std::clamp<std::int64_t>(position, 0, extent - 1) : phase < extent ? phase : period - phase;
    ++position;
  }
  return indices.cast(DataType::int32);
}

/// Pads one axis with the input's own elements.
Value pad_from_input(Value x, std::int64_t axis, Size before, Size after, const std::string& mode) {
  x = pad_axis(x, axis, std::min<Size>(before, 0), std::min<Size>(after, 0));
  before = check_table_size({std::max<Size>(before, 0)});
  after = check_table_size({std::max<Size>(after, 0)});
  if (before + after == 0) return x;
  const Size extent = x.sizes()[axis];
  if (extent == 0) invalid("axis {} is empty, so it has nothing to pad with", axis);
  const auto make = [mode](const Shape& sizes) { return padding_sources(sizes[0], sizes[1], sizes[2], mode); };
  const Size length = check_table_size({before + extent + after});
  return resample(x, {{axis, size_table(x.graph(), {{DataType::int32, {length, 1}}, {before, extent, length}, make})}});
}

Value lower_pad(Call& call) {
  Value x = call.input(0);
  const Sizes pads = call.read_sizes("pads", 1).value_or(Sizes());
  const Axes axes = resolve_axes(call.read_integers("axes", 3).value_or(all_axes(x.rank())), x.rank());
  if (pads.size() != 2 * axes.size()) invalid("the pads are {}, but {} are needed", to_string(pads), 2 * axes.size());
  Sizes before(x.rank());
  Sizes after(x.rank());
  for (std::size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = pads[index];
    after[axes[index]] = pads[axes.size() + index];
  }
  const std::string mode = call.text("mode", "constant");
  if (mode == "constant") {
    const Value filler = call.attribute_or_input("value", 2).value_or(scalar_like(x, 0));
    return pad(x, before, after, reshape(cast(filler, x.element()), {}));
  }
  for (const std::int64_t axis : axes) x = pad_from_input(x, axis, before[axis], after[axis], mode);
  return x;
}

Value lower_center_crop_pad(Call& call) {
  Value x = call.input(0);
  const Axes axes = resolve_axes(call.integers("axes", all_axes(x.rank())), x.rank());
  const Shape shape = call.read_integers(expect_shape(call.input(1), {std::ssize(axes)}, "the shape"));
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const Size growth = element_count(std::array{shape[index]}) - x.sizes()[axes[index]];
    x = pad_axis(x, axes[index], growth / 2, growth - growth / 2);
  }
  return x;
}

std::int64_t read_block_size(const Call& call) {
  const std::int64_t block = call.integer("blocksize");
  if (block < 1 || block > INT32_MAX) invalid("{} is no block size", block);
  return block;
}

Value lower_depth_to_space(Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const std::int64_t block = read_block_size(call);
  const Size channels = x.sizes()[1] / (block * block);
  const Value blocks = call.text("mode", "DCR") == "DCR"
                           ? transpose(split_axis(x, 1, {block, block, channels}), {0, 3, 4, 1, 5, 2})
                           : transpose(split_axis(x, 1, {channels, block, block}), {0, 1, 4, 2, 5, 3});
  return merge_axes(merge_axes(blocks, 4, 6), 2, 4);
}

Value lower_space_to_depth(Call& call) {
  const Value x = call.input_of_rank(0, 4);
  const std::int64_t block = read_block_size(call);
  const Value blocks = split_axis(split_axis(x, 3, {x.sizes()[3] / block, block}), 2, {x.sizes()[2] / block, block});
  const Axes order = call.text("mode", "DCR") == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return merge_axes(transpose(blocks, order), 1, 4);
}

}  // namespace

OperatorTable shape_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"CenterCropPad", 2, "axes", lower_center_crop_pad},
      {"Concat", any_number, "axis", lower_concat, 4},
      {"DepthToSpace", 1, "blocksize mode=DCR|CRD", lower_depth_to_space},
      {"Expand", 2, "", lower_expand},
      {"Flatten", 1, "axis", lower_flatten},
      {"Identity", 1, "", [](Call& c) { return Bindings{c.binding(0)}; }},
      {"Pad", 4, "mode=constant|reflect|edge|wrap pads value", lower_pad},
      {"Reshape", 2, "allowzero", lower_reshape},
      {"Shape", 1, "end start", lower_shape},
      {"Size", 1, "", [](Value x) { return integer_scalar(x.graph(), element_count(x.sizes())); }},
      {"Slice", 5, "axes ends starts", lower_slice},
      {"SpaceToDepth", 1, "blocksize mode=DCR|CRD", lower_space_to_depth},
      {"Split", 2, "axis num_outputs split", lower_split, 2},
      {"Squeeze", 2, "axes", lower_squeeze},
      {"Tile", 2, "", lower_tile, 6},
      {"Transpose", 1, "perm", lower_transpose},
      {"Unsqueeze", 2, "axes", lower_unsqueeze},
  });
  return table;
}

}  // namespace inferfuse::importer
