#include "kernels/cuda/families/family.h"

#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/pad.h"

namespace inferfuse::cuda {

SizedLayout Wish::layout(const SizedType& type) const {
  if (need == Need::nothing) return SizedLayout::ordered(type, order);
  return SizedLayout::ordered({element, type.shape}, order, need == Need::packed ? 1 : 16 / size_of(element));
}

bool Wish::allows(const SizedLayout& layout) const {
  if (need == Need::nothing) return true;
  const std::int64_t unit = 16 / size_of(element);
  const auto is_aligned = [&](const Size& elements) { return elements.known_divisor() % unit == 0; };
  SizedLayout outer = layout.transposed(order);
  if (layout.element != element || !is_aligned(layout.offset)) return false;
  if (need == Need::packed) return outer.is_dense();
  if (outer.shape.back() > 1 && outer.strides.back() != 1) return false;
  outer.shape.back() = 1;
  if (element_count(outer.shape) == 1) return true;
  outer = coalesced(outer);
  return (need == Need::aligned || outer.rank() == 1) &&
         std::ranges::all_of(outer.strides, [&](const Size& stride) { return stride > 0 && is_aligned(stride); });
}

Operand pack(const Constant& constant, const std::optional<Wish>& wish) {
  if (!wish) return {constant, SizedLayout::dense(constant.type())};
  const SizedLayout layout = wish->layout(constant.type());
  Graph graph;
  Value packed = transpose(cast(graph.add_constant(constant), layout.element), wish->order);
  if (wish->need == Wish::Need::aligned || wish->need == Wish::Need::matrix) {
    Shape after(packed.rank());
    after.back() = round_up(packed.shape().back(), 16 / size_of(layout.element)) - packed.shape().back();
    if (after.back() > 0) packed = apply(Pad(Shape(packed.rank()), after), {packed, scalar_like(packed, 0)});
  }
  return {*packed.constant(), layout};
}

}  // namespace inferfuse::cuda
