#include "importers/onnx/formulas.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/iota.h"
#include "graph/operators/arg_extreme.h"
#include "graph/operators/cumulative.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pad.h"
#include "graph/tensors/element.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse::importer {

std::int64_t resolve_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) invalid("axis {} is outside a rank of {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes resolve_axes(Axes axes, std::int64_t rank) {
  std::vector<bool> seen(rank);
  for (std::int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) invalid("axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

Axes axes_from(std::int64_t first, std::int64_t rank) {
  Axes axes;
  for (std::int64_t axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Shape sized_integers(const Call& call, std::string_view name, std::int64_t count, std::int64_t fallback) {
  Shape numbers = call.integers(name, Shape(count, fallback));
  if (std::ssize(numbers) != count)
    invalid("attribute '{}' is {}, but needs {} numbers", name, to_string(numbers), count);
  return numbers;
}

Value expect_shape(Value x, const Sizes& shape, std::string_view role) {
  if (x.sizes() != shape) invalid("{} must have the shape {}, not {}", role, to_string(shape), to_string(x.sizes()));
  return x;
}

Value expect_channels(Value x, std::int64_t spatial_axes) {
  if (x.rank() < 2 + spatial_axes) {
    invalid("expected [batch, channels, ...] of rank {} or more, not {}", 2 + spatial_axes, to_string(x.sizes()));
  }
  return x;
}

Value integer_scalar(Graph& graph, Size number) { return size_table(graph, {{DataType::int64, {}}, {number}}); }

Value size_like(Value like, Size number) {
  if (number.is_constant()) return scalar_like(like, static_cast<double>(number.pin()));
  return folded(cast(integer_scalar(like.graph(), number), like.element()));
}

Value integer_list(Graph& graph, const Sizes& numbers) {
  return size_table(graph, {{DataType::int64, {std::ssize(numbers)}}, numbers});
}

Value filled(Graph& graph, DataType type, const Sizes& shape, double number) {
  return broadcast(constant(graph, make_tensor(type, {}, {number})), shape);
}

Value iota(Graph& graph, Size count) {
  check_table_size({count});
  return count_up(graph, count);
}

Value positions(Value x, std::int64_t axis) { return along(iota(x.graph(), x.sizes().at(axis)), axis, x.rank()); }

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Sizes sizes(Value x, std::int64_t first, std::int64_t last) {
  if (first < 0 || first > last || last > x.rank()) invalid("{} has too few axes", to_string(x.sizes()));
  return {x.sizes().begin() + first, x.sizes().begin() + last};
}

Value along(Value x, std::int64_t axis, std::int64_t rank) {
  Sizes shape(rank, 1);
  shape[resolve_axis(axis, rank)] = element_count(x.sizes());
  return reshape(x, shape);
}

Value flatten(Value x) { return merge_axes(x, 0, x.rank()); }

Value merge_axes(Value x, std::int64_t first, std::int64_t last) {
  return reshape(x,
                 joined(joined(sizes(x, 0, first), {element_count(sizes(x, first, last))}), sizes(x, last, x.rank())));
}

Value split_axis(Value x, std::int64_t axis, const Sizes& parts) {
  return reshape(x, joined(joined(sizes(x, 0, axis), parts), sizes(x, axis + 1, x.rank())));
}

Value unsqueeze(Value x, std::int64_t axis) { return merge_axes(x, axis, axis); }

Value move_axis(Value x, std::int64_t from, std::int64_t to) {
  Axes order = all_axes(x.rank());
  order.erase(order.begin() + resolve_axis(from, x.rank()));
  order.insert(order.begin() + resolve_axis(to, x.rank()), resolve_axis(from, x.rank()));
  return transpose(x, order);
}

Value swap_last_axes(Value x) { return move_axis(x, -1, -2); }

Value flip(Value x, std::int64_t axis) {
  const Size size = x.sizes().at(axis);
  return size < 2 ? x : slice(x, axis, size - 1, size, -1);
}

Value pick(Value x, std::int64_t axis, Size index) { return split_axis(slice(x, axis, index, 1), axis, {}); }

Values split(Value x, std::int64_t axis, const Sizes& parts) {
  const Size extent = x.sizes().at(axis);
  Values slices;
  Size start = 0;
  for (const Size size : parts) {
    if (size < 0 || size > extent - start) break;
    slices.push_back(slice(x, axis, start, size));
    start += size;
  }
  if (slices.size() != parts.size() || start != extent)
    invalid("parts of {} do not add up to {}", to_string(parts), extent);
  return slices;
}

Value repeat_each(Value x, std::int64_t axis, Size times) {
  const Value single = unsqueeze(x, axis + 1);
  Sizes shape = single.sizes();
  shape[axis + 1] = times;
  return merge_axes(broadcast(single, shape), axis, axis + 2);
}

Value stack(const Values& parts, std::int64_t axis) {
  Values slices;
  for (const Value part : parts) slices.push_back(unsqueeze(part, axis));
  return concat(slices, axis);
}

Value pad(Value x, Sizes before, Sizes after, Value filler) {
  const Sizes none(x.rank());
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size extent = x.sizes()[axis];
    std::int64_t total = 0;
    if (__builtin_add_overflow(before.at(axis).sample(), after.at(axis).sample(), &total) ||
        __builtin_add_overflow(total, extent.sample(), &total))
      invalid("the pads of axis {} overflow", axis);
    const Size size = before[axis] + after[axis] + extent;
    if (size < 0) invalid("the pads remove more than all of axis {}", axis);
    const Size front = -std::clamp<Size>(before[axis], -extent, 0);
    const Size kept = extent - front + std::clamp<Size>(after[axis], front - extent, 0);
    x = slice(x, axis, kept > 0 ? front : 0, kept);
    before[axis] = std::clamp<Size>(before[axis], 0, size);
    after[axis] = size - kept - before[axis];
  }
  if (before == none && after == none) return x;
  const Pad op(std::move(before), std::move(after));
  if (element_count(x.sizes()) > 0) return apply(op, {x, filler});
  return broadcast(filler, op.infer(std::array{x.sized_type(), filler.sized_type()})[0].shape);
}

Value pad_axis(Value x, std::int64_t axis, Size before, Size after, double filler) {
  Sizes befores(x.rank());
  Sizes afters(x.rank());
  befores.at(axis) = before;
  afters.at(axis) = after;
  return pad(x, befores, afters, scalar_like(x, filler));
}

Value gather(Value x, std::int64_t axis, Value indices) {
  const Gather op(axis);
  const Sizes shape = op.infer(std::array{x.sized_type(), indices.sized_type()})[0].shape;
  if (indices.constant() == nullptr || check_table_size(indices.sizes()) == 0) return apply(op, {x, indices});

  const Size extent = x.sizes()[axis];
  Shape list = to_integers(indices.constant()->value());
  const auto [lowest, highest] = std::ranges::minmax(list);
  for (const std::int64_t index : {lowest, highest}) {
    if (index < -extent || index >= extent) invalid("index {} is outside an axis of size {}", index, extent);
  }
  if (lowest < 0 && highest >= 0) {
    if (!extent.is_constant()) return apply(op, {x, indices});
    for (std::int64_t& index : list) index += index < 0 ? extent.pin() : 0;
  }
  const std::int64_t step = list.size() > 1 ? list[1] - list[0] : 1;
  const auto uneven = [step](std::int64_t a, std::int64_t b) { return b - a != step; };
  if (step == 0 || std::ranges::adjacent_find(list, uneven) != list.end()) return apply(op, {x, indices});
  return reshape(slice(x, axis, list[0] < 0 ? extent + list[0] : list[0], std::ssize(list), step), shape);
}

Value gather(Value x, std::int64_t axis, const Shape& indices) {
  return gather(x, axis, integer_list(x.graph(), indices));
}

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  const bool exact = is_floating(x.element()) || to_doubles(make_tensor(x.element(), {}, {factor}))[0] == factor;
  return exact ? x * factor : cast(widen(x) * factor, x.element());
}

Value scaled(Value x, Size factor) {
  return factor.is_constant() ? scaled(x, static_cast<double>(factor.pin())) : x * factor;
}

Value modulo(Value x, Size period) {
  const Value remainder = pointwise(Primitive::rem, {x, size_like(x, period)});
  return where(less(remainder, 0), remainder + period, remainder);
}

Value widen(Value x) {
  if (is_short_floating(x.element())) return cast(x, DataType::float32);
  return is_floating(x.element()) ? x : cast(x, DataType::float64);
}

Value reduce(Reduce::Kind kind, Value x, Axes axes) {
  std::ranges::sort(axes);
  return element_count(select_axes(x.sizes(), axes)) == 1 ? x : apply(Reduce(kind, std::move(axes)), {x});
}

Value arg_extreme(Reduce::Kind kind, Value x, std::int64_t axis, bool last) {
  return apply(ArgExtreme(kind == Reduce::Kind::max, axis, last), {x});
}

Value running_sum(Value x, std::int64_t axis) { return apply(Cumulative(Cumulative::Kind::sum, axis), {x}); }

Value matmul(Value a, Value b) {
  const Value product = apply(MatMul(), {a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b});
  Sizes shape = product.sizes();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return reshape(product, shape);
}

}  // namespace inferfuse::importer
