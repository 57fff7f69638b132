// Exporters write a roll, a channel shuffle or a partition into windows as several views and concatenations, each of
// which takes a copy. These rules make each one pick of slices by a table, and then compose the tables.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/resample.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

constexpr std::int64_t max_table = 1 << 20;

std::int64_t product_of(const Shape& shape, std::int64_t first, std::int64_t end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

/// A tensor seen as [outer, rows, inner], and the rows that are taken from it.
struct Selection {
  std::int64_t outer;
  std::int64_t rows;
  std::int64_t inner;
  Shape indices;

  /// The same with more of the tensor counted among the rows.
  std::optional<Selection> refined(std::int64_t new_outer, std::int64_t new_inner) const {
    if (outer % new_outer != 0 || inner % new_inner != 0) return std::nullopt;
    const std::int64_t before = outer / new_outer;
    const std::int64_t after = inner / new_inner;
    if (before * std::max(rows, std::ssize(indices)) * after > max_table) return std::nullopt;
    Selection finer{new_outer, before * rows * after, new_inner};
    for (std::int64_t block = 0; block < before; ++block) {
      for (const std::int64_t index : indices) {
        for (std::int64_t i = 0; i < after; ++i) finer.indices.push_back((block * rows + index) * after + i);
      }
    }
    return finer;
  }

  /// It keeps the shape of `x` where one axis holds the rows, since kernels wish for layouts by axes.
  Value from(Value x, const Shape& result) const {
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (product_of(x.shape(), 0, axis) == outer && x.shape()[axis] == rows)
        return reshape(pick(x, axis, indices), result);
    }
    return reshape(pick(reshape(x, {outer, rows, inner}), 1, indices), result);
  }
};

/// What the node selects, if it is a Resample that only moves elements.
std::optional<Selection> selection_of(const Node& node) {
  if (node.as<Resample>() == nullptr) return std::nullopt;
  const std::vector<TapTable> tables = tap_tables(node);
  const Shape& shape = node.input(0).shape();
  const std::int64_t first = tables.front().axis;
  const std::int64_t end = tables.back().axis + 1;
  const auto moves = [](const TapTable& table) { return table.taps() == 1 && table.indices.constant() != nullptr; };
  if (end - first != std::ssize(tables) || !std::ranges::all_of(tables, moves) ||
      std::max(product_of(shape, first, end), product_of(node.output().shape(), first, end)) > max_table)
    return std::nullopt;
  Shape indices{0};
  for (const TapTable& table : tables) {
    const Shape along = to_integers(table.indices.constant()->value());
    Shape longer;
    for (const std::int64_t outer : indices) {
      for (const std::int64_t index : along) longer.push_back(outer * shape[table.axis] + index);
    }
    indices = std::move(longer);
  }
  return Selection{product_of(shape, 0, first), product_of(shape, first, end),
                   product_of(shape, end, std::ssize(shape)), std::move(indices)};
}

/// The indices, if the node picks slices along `axis` alone.
std::optional<Shape> picks_along(const Node& node, std::int64_t axis) {
  const bool has_axis = node.as<Resample>() != nullptr && node.as<Resample>()->axes == Axes{axis};
  const std::optional<Selection> selection = has_axis ? selection_of(node) : std::nullopt;
  return selection ? std::optional(selection->indices) : std::nullopt;
}

const Slice* slice_along(Value value, std::int64_t axis) {
  const auto* part = value.node->as<Slice>();
  return part != nullptr && part->axis == axis ? part : nullptr;
}

/// A transposition as a selection of the rows that its moving axes make.
std::optional<Selection> selection_of(const Shape& shape, const Axes& permutation) {
  std::int64_t first = 0;
  std::int64_t end = std::ssize(shape);
  while (first < end && permutation[first] == first) ++first;
  while (first < end && permutation[end - 1] == end - 1) --end;
  Selection selection{product_of(shape, 0, first), product_of(shape, first, end),
                      product_of(shape, end, std::ssize(shape))};
  if (first == end || selection.rows > max_table) return std::nullopt;
  const Layout moved = Layout::dense({DataType::int64, shape}).transposed(permutation);
  Shape position(end - first);
  do {
    std::int64_t offset = 0;
    for (std::int64_t axis = first; axis < end; ++axis) offset += position[axis - first] * moved.strides[axis];
    selection.indices.push_back(offset / selection.inner);
  } while (next_index(position, std::span(moved.shape).subspan(first, end - first)));
  return selection;
}

}  // namespace

Patch rejoin_slices(const Site& site) {
  const auto* joined = site.root.as<Concat>();
  if (joined == nullptr || !site.options.fuse) return {};
  Values parts;
  for (const Value input : site.root.inputs()) {
    const Slice* last = parts.empty() ? nullptr : slice_along(parts.back(), joined->axis);
    const Slice* next = slice_along(input, joined->axis);
    if (last != nullptr && next != nullptr && input.node->input(0) == parts.back().node->input(0) && last->step == 1 &&
        next->step == 1 && last->start + last->size == next->start) {
      parts.back() = slice(input.node->input(0), joined->axis, last->start, last->size + next->size);
    } else {
      parts.push_back(input);
    }
  }
  return parts.size() < site.root.inputs().size() ? site.replace_with(concat(parts, joined->axis)) : Patch{};
}

Patch pick_rolled_slices(const Site& site) {
  const auto* joined = site.root.as<Concat>();
  if (joined == nullptr || !site.options.fuse || site.root.output().shape()[joined->axis] > max_table) return {};
  Shape indices;
  for (const Value input : site.root.inputs()) {
    const Slice* part = slice_along(input, joined->axis);
    if (part == nullptr || input.node->input(0) != site.root.input(0).node->input(0)) return {};
    for (std::int64_t i = 0; i < part->size; ++i) indices.push_back(part->start + i * part->step);
  }
  const Value x = site.root.input(0).node->input(0);
  return x.shape()[joined->axis] <= max_table ? site.replace_with(pick(x, joined->axis, indices)) : Patch{};
}

Patch pick_regrouped_rows(const Site& site) {
  const auto* transposition = site.root.as<Reshape>() != nullptr ? site.absorb<Transpose>(site.root.input(0)) : nullptr;
  if (transposition == nullptr) return {};
  const Value cut = site.root.input(0).node->input(0);
  if (cut.node->as<Reshape>() == nullptr) return {};
  const Value x = cut.node->input(0);
  const Shape& result = site.root.output().shape();
  if (Layout::dense(cut.type()).transposed(transposition->permutation).reshaped(result)) return {};

  // Splitting heads and joining them are no such cases: a product can write its result in either order.
  const bool cuts_windows = cut.rank() > 4 && transposition->permutation.back() == cut.rank() - 1 &&
                            x.shape().back() == cut.shape().back() && result.back() == cut.shape().back();
  const bool shuffles_one_axis = x.shape() == result && cut.rank() == x.rank() + 1 &&
                                 std::ranges::count_if(all_axes(cut.rank()), [&](std::int64_t axis) {
                                   return transposition->permutation[axis] != axis;
                                 }) == 2;
  const auto selection =
      cuts_windows || shuffles_one_axis ? selection_of(cut.shape(), transposition->permutation) : std::nullopt;
  return selection ? site.replace_with(selection->from(x, result)) : Patch{};
}

Patch compose_picks(const Site& site) {
  if (site.root.as<Resample>() == nullptr) return {};
  Value middle = site.root.input(0);
  if (site.absorb<Reshape>(middle) != nullptr) middle = middle.node->input(0);
  const auto first = site.can_absorb(middle) ? selection_of(*middle.node) : std::nullopt;
  const auto second = first ? selection_of(site.root) : std::nullopt;
  if (!first || !second) return {};
  const std::int64_t outer = std::min(first->outer, second->outer);
  const std::int64_t inner = std::min(first->inner, second->inner);
  // Picks along different axes of one shape keep their own small tables.
  if (middle == site.root.input(0) && middle.node->as<Resample>()->axes != site.root.as<Resample>()->axes) return {};
  const std::optional<Selection> earlier = first->refined(outer, inner);
  std::optional<Selection> both = second->refined(outer, inner);
  if (!earlier || !both) return {};
  both->rows = earlier->rows;
  for (std::int64_t& index : both->indices) index = earlier->indices[index];
  return site.replace_with(both->from(middle.node->input(0), site.root.output().shape()));
}

Patch slice_of_pick(const Site& site) {
  const auto* part = site.root.as<Slice>();
  if (part == nullptr) return {};
  const Node& whole = *site.root.input(0).node;
  const auto is_like_root = [&](const Use& use) {
    return use.user->op() && slice_along(use.user->output(), part->axis);
  };
  const bool is_only_sliced = site.may_join(whole) && std::ranges::all_of(whole.uses(), is_like_root);
  const std::optional<Shape> all = is_only_sliced ? picks_along(whole, part->axis) : std::nullopt;
  if (!all) return {};
  Shape indices;
  for (std::int64_t i = 0; i < part->size; ++i) indices.push_back((*all)[part->start + i * part->step]);
  return site.replace_with(pick(whole.input(0), part->axis, indices));
}

Patch pick_from_longer_concat(const Site& site) {
  const auto* joined = site.root.as<Resample>() != nullptr ? site.absorb<Concat>(site.root.input(0)) : nullptr;
  std::optional<Shape> indices = joined != nullptr ? picks_along(site.root, joined->axis) : std::nullopt;
  if (!indices) return {};
  Values parts = site.root.input(0).node->inputs();
  const auto kept = site.can_absorb(parts[0]) ? picks_along(*parts[0].node, joined->axis) : std::nullopt;
  if (!kept) return {};
  // Only a concatenation can grow where it lies.
  parts[0] = parts[0].node->input(0);
  if (parts[0].node->as<Concat>() == nullptr || parts[0].node->as<Concat>()->axis != joined->axis) return {};
  const std::int64_t growth = parts[0].shape()[joined->axis] - std::ssize(*kept);
  for (std::int64_t& index : *indices) index = index < std::ssize(*kept) ? (*kept)[index] : index + growth;
  return site.replace_with(pick(concat(parts, joined->axis), joined->axis, *indices));
}

}  // namespace inferfuse::rules
