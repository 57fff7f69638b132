#include "runtime/backends/layouts.h"

#include <algorithm>

#include "graph/operators/concat.h"
#include "graph/operators/views.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::int64_t reach_of(const Layout& layout) {
  if (element_count(layout.shape) == 0) return 0;
  std::int64_t elements = layout.offset + 1;
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis) elements += (layout.shape[axis] - 1) * layout.strides[axis];
  return elements;
}

std::int64_t padded_reach_of(const Layout& layout) {
  if (element_count(layout.shape) == 0) return 0;
  std::int64_t elements = 1;
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis)
    elements = std::max(elements, layout.shape[axis] * layout.strides[axis]);
  return elements;
}

bool lie_alike(const Layout& a, const Layout& b) {
  for (std::int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.element == b.element;
}

bool same_elements(const Layout& a, const Layout& b) {
  return a.shape == b.shape && a.offset == b.offset && lie_alike(a, b);
}

Layout after_view(const Node& view, const Layout& input) {
  std::optional<Layout> layout = view.as<View>()->apply(input);
  if (!layout) failed("{} cannot view a dense tensor", view.op()->name());
  return std::move(*layout);
}

std::optional<Layout> before_view(const Node& view, const Layout& result) {
  if (const auto* transpose = view.as<Transpose>())
    return result.transposed(invert_permutation(transpose->permutation));
  return view.as<Reshape>() != nullptr ? result.reshaped(view.input(0).shape()) : std::nullopt;
}

std::vector<Layout> concat_parts(const Node& concat, const Layout& whole) {
  const std::int64_t axis = concat.as<Concat>()->axis;
  std::vector<Layout> parts;
  std::int64_t start = 0;
  for (const Value input : concat.inputs()) {
    parts.push_back(whole.sliced(axis, start, input.shape()[axis]));
    start += input.shape()[axis];
  }
  return parts;
}

}  // namespace inferfuse
