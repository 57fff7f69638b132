#include "graph/tensors/layout.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <ranges>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

template <std::int64_t Bytes>
void copy_row(const std::byte* source, std::int64_t source_stride, std::byte* destination,
              std::int64_t destination_stride, std::int64_t count) {
  if (source_stride == 1 && destination_stride == 1) {
    std::memcpy(destination, source, count * Bytes);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(destination + i * destination_stride * Bytes, source + i * source_stride * Bytes, Bytes);
  }
}

template <class Number>
void coalesce_all(std::span<BasicLayout<Number>> layouts) {
  const auto shape = layouts.front().shape;
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool joins = kept > 0 && std::ranges::all_of(layouts, [&](const auto& layout) {
                         return layout.strides[kept - 1] == layout.strides[axis] * shape[axis];
                       });
    if (!joins) ++kept;
    for (auto& layout : layouts) {
      layout.shape[kept - 1] = shape[axis] * (joins ? layout.shape[kept - 1] : Number{1});
      layout.strides[kept - 1] = layout.strides[axis];
    }
  }
  for (auto& layout : layouts) {
    layout.shape.resize(kept);
    layout.strides.resize(kept);
    if (kept == 0) layout.shape = layout.strides = Shape(1, 1);
  }
}

}  // namespace

template <class Number>
BasicLayout<Number> BasicLayout<Number>::dense(const Type& type) {
  return ordered(type, all_axes(std::ssize(type.shape)));
}

template <class Number>
BasicLayout<Number> BasicLayout<Number>::ordered(const Type& type, const Axes& order, std::int64_t padding) {
  BasicLayout layout{type.element, type.shape, List(type.shape.size())};
  Number stride = 1;
  for (const std::int64_t axis : order | std::views::reverse) {
    layout.strides[axis] = stride;
    stride = round_up(stride * std::max<Number>(type.shape[axis], 1), padding);
  }
  return layout;
}

template <class Number>
bool BasicLayout<Number>::is_dense() const {
  Number expected = 1;
  for (std::int64_t axis = rank(); axis-- > 0;) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

template <class Number>
Axes BasicLayout<Number>::order() const {
  Axes axes = all_axes(rank());
  // An axis of size 1 goes outside its equals, so that the innermost axis is a real one.
  const auto outerness = [&](std::int64_t axis) {
    return 2 * std::max(strides[axis], -strides[axis]) - (shape[axis] == 1 ? 0 : 1);
  };
  std::ranges::stable_sort(axes, std::greater{}, outerness);
  return axes;
}

template <class Number>
BasicLayout<Number> BasicLayout<Number>::transposed(const Axes& permutation) const {
  return {element, select_axes(shape, permutation), select_axes(strides, permutation), offset};
}

template <class Number>
BasicLayout<Number> BasicLayout<Number>::sliced(std::int64_t axis, Number start, Number size, std::int64_t step) const {
  BasicLayout result = *this;
  if (size > 0) result.offset += start * strides[axis];
  if (size > 1) result.strides[axis] *= step;
  result.shape[axis] = size;
  return result;
}

template <class Number>
BasicLayout<Number> BasicLayout<Number>::broadcast(const List& target) const {
  if (broadcast_shapes(shape, target) != target)
    invalid("cannot broadcast {} to {}", to_string(shape), to_string(target));
  BasicLayout result{element, target, List(target.size()), offset};
  const std::int64_t added = std::ssize(target) - rank();
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == target[added + axis]) result.strides[added + axis] = strides[axis];
  }
  return result;
}

template <class Number>
std::optional<BasicLayout<Number>> BasicLayout<Number>::reshaped(const List& target) const {
  BasicLayout result = dense({element, target});
  result.offset = offset;
  if (element_count(shape) <= 1) return result;

  // Each coalesced axis is a run of evenly spaced elements, and must be cut into whole axes of the target.
  const BasicLayout runs = coalesced(*this);
  std::int64_t run = runs.rank() - 1;
  Number used = 1;
  for (std::int64_t axis = result.rank(); axis-- > 0;) {
    if (used == runs.shape[run] && target[axis] != 1) {
      --run;
      used = 1;
    }
    result.strides[axis] = runs.strides[run] * used;
    used *= target[axis];
    if (runs.shape[run] % used != 0) return std::nullopt;
  }
  return result;
}

template struct BasicLayout<std::int64_t>;
template struct BasicLayout<Size>;

Layout pin(const SizedLayout& layout, std::source_location place) {
  return {layout.element, layout.shape.pin(place), layout.strides.pin(place), layout.offset.pin(place)};
}

Axes channels_last(std::int64_t rank) {
  Axes order = all_axes(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

void coalesce(std::span<Layout> layouts) { coalesce_all(layouts); }
void coalesce(std::span<SizedLayout> layouts) { coalesce_all(layouts); }

void copy_elements(const std::byte* source, const Layout& from, std::byte* destination, const Layout& to) {
  if (element_count(from.shape) == 0) return;
  std::array layouts{from, to};
  coalesce(layouts);
  const auto& [in, out] = layouts;
  const std::int64_t bytes = size_of(in.element);
  const auto copy = bytes == 1 ? copy_row<1> : bytes == 2 ? copy_row<2> : bytes == 4 ? copy_row<4> : copy_row<8>;
  Shape row(in.rank() - 1);
  const auto start = [&](const Layout& layout) {
    return std::inner_product(row.begin(), row.end(), layout.strides.begin(), layout.offset) * bytes;
  };
  do {
    copy(source + start(in), in.strides.back(), destination + start(out), out.strides.back(), in.shape.back());
  } while (next_index(row, in.shape));
}

Tensor gather_elements(const std::byte* buffer, const Layout& layout) {
  Tensor result(layout.element, layout.shape);
  copy_elements(buffer, layout, result.bytes().data(), Layout::dense(type_of(result)));
  return result;
}

}  // namespace inferfuse
