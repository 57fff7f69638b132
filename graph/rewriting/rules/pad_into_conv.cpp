#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/pad.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {

Patch pad_into_conv(const Site& site) {
  const auto* conv = site.root.as<Conv>();
  const auto* pad = conv != nullptr && site.root.inputs().size() == 2 ? site.absorb<Pad>(site.root.input(0)) : nullptr;
  if (pad == nullptr || pad->has_free_sizes() || pad->before[0] + pad->before[1] + pad->after[0] + pad->after[1] > 0)
    return {};
  const Node& padding = *site.root.input(0).node;
  const Constant* fill = padding.input(1).constant();
  if (fill == nullptr || to_doubles(fill->value())[0] != 0 || element_count(padding.input(0).sizes()) == 0) return {};

  Conv wider = *conv;
  for (std::size_t axis = 0; axis < wider.window.size(); ++axis) {
    wider.window[axis].pad_before += pad->before[axis + 2].pin();
    wider.window[axis].pad_after += pad->after[axis + 2].pin();
  }
  return site.replace_with(apply(wider, {padding.input(0), site.root.input(1)}));
}

}  // namespace inferfuse::rules
