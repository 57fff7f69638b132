// Maxima and means are separable, so kernels for images can pool a volume.
#include "graph/ir/build.h"
#include "graph/operators/pool.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Pools images as `whole` pools `count` of its axes, from `first` on. Any other axis is left as it is.
Value pool_images(const Pool& whole, std::size_t first, std::size_t count, Value images) {
  Pool part(whole.kind, Window(2));
  for (std::size_t axis = 0; axis < count; ++axis) {
    part.window[axis] = whole.window[first + axis];
    part.counted_before[axis] = whole.counted_before[first + axis];
    part.counted_after[axis] = whole.counted_after[first + axis];
  }
  return part.window == Window(2) ? images : apply(part, {images});
}

}  // namespace

Patch split_pool(const Site& site) {
  const auto* pool = site.root.as<Pool>();
  const Value result = site.root.output();
  if (pool == nullptr || pool->window.size() != 3 || result.element() != DataType::float32) return {};
  const Sizes& from = site.root.input(0).sizes();
  const Sizes& to = result.sizes();
  // With the channels innermost, none of these views moves anything.
  const Axes swapped{0, 2, 1, 3, 4};
  const Value planes = reshape(transpose(site.root.input(0), swapped), {from[0] * from[2], from[1], from[3], from[4]});
  const Value pooled = reshape(pool_images(*pool, 1, 2, planes), {from[0], from[2], from[1], to[3], to[4]});
  const Value columns = reshape(transpose(pooled, swapped), {from[0], from[1], from[2], to[3] * to[4]});
  return site.replace_with(reshape(pool_images(*pool, 0, 1, columns), to));
}

}  // namespace inferfuse::rules
