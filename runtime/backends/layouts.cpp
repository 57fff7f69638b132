#include "runtime/backends/layouts.h"

#include <algorithm>

#include "graph/operators/concat.h"
#include "graph/operators/views.h"
#include "graph/support/fail.h"

namespace inferfuse {

Size reach_of(const SizedLayout& layout) {
  if (element_count(layout.shape) == 0) return 0;
  Size elements = layout.offset + 1;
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

template <class Number>
bool lie_alike(const BasicLayout<Number>& a, const BasicLayout<Number>& b) {
  for (std::int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.element == b.element;
}

template bool lie_alike(const Layout& a, const Layout& b);
template bool lie_alike(const SizedLayout& a, const SizedLayout& b);

bool same_elements(const SizedLayout& a, const SizedLayout& b) {
  return a.shape == b.shape && a.offset == b.offset && lie_alike(a, b);
}

SizedLayout after_view(const Node& view, const SizedLayout& input) {
  std::optional<SizedLayout> layout = view.as<View>()->apply(input);
  if (!layout) failed("{} cannot view a dense tensor", view.op()->name());
  return std::move(*layout);
}

std::optional<SizedLayout> before_view(const Node& view, const SizedLayout& result) {
  if (const auto* transpose = view.as<Transpose>())
    return result.transposed(invert_permutation(transpose->permutation));
  return view.as<Reshape>() != nullptr ? result.reshaped(view.input(0).sizes()) : std::nullopt;
}

std::vector<SizedLayout> concat_parts(const Node& concat, const SizedLayout& whole) {
  const std::int64_t axis = concat.as<Concat>()->axis;
  std::vector<SizedLayout> parts;
  Size start = 0;
  for (const Value input : concat.inputs()) {
    parts.push_back(whole.sliced(axis, start, input.sizes()[axis]));
    start += input.sizes()[axis];
  }
  return parts;
}

}  // namespace inferfuse
