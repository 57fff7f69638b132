// A concatenation may need a convolution's result with another scale than its other users do. The convolution then
// stores both.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/concat.h"
#include "graph/operators/conv.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The one operand that is no constant, if the node quantises each of its elements.
std::optional<Value> quantised_operand(const Node& node) {
  if (!gives_quantised(node)) return std::nullopt;
  Values variables = node.inputs();
  std::erase_if(variables, [](Value x) { return x.constant() != nullptr; });
  return variables.size() == 1 && variables[0].sizes() == node.output().sizes() ? std::optional(variables[0])
                                                                                : std::nullopt;
}

bool may_store_copy(const Site& site, const Node& node) {
  return site.may_join(node) && leading<Conv>(node) != nullptr && node.outputs().size() == 1 && node.uses().size() > 1;
}

/// The root's work on the part of its operand that begins at channel `start`.
Value work_on_part(const Site& site, Value part, const Size& start) {
  Values operands = site.root.inputs();
  for (Value& operand : operands) {
    if (operand.constant() == nullptr) {
      operand = part;
    } else if (const Value numbers = with_rank(operand, part.rank()); numbers.sizes()[1] != 1) {
      operand = slice(numbers, 1, start, part.sizes()[1]);
    }
  }
  return part.graph().add(site.root.op(), operands)[0];
}

}  // namespace

Patch quantise_parts_apart(const Site& site) {
  const std::optional<Value> whole = quantised_operand(site.root);
  const Concat* joined = whole ? site.absorb<Concat>(*whole) : nullptr;
  if (!whole || joined == nullptr || joined->axis != 1) return {};
  Values parts;
  Size start = 0;
  for (const Value part : whole->node->inputs()) {
    if (!may_store_copy(site, *part.node) || std::ranges::count(whole->node->inputs(), part) > 1) return {};
    parts.push_back(work_on_part(site, part, start));
    start = start + part.sizes()[1];
  }
  const Value result = concat(parts, 1);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!site.has_kernel(*extract_region({whole->node->input(i).node, parts[i].node}).body)) return {};
  }
  return site.replace_with(result);
}

Patch quantise_beside_conv(const Site& site) {
  if (!may_store_copy(site, site.root)) return {};
  for (const Use& use : site.root.uses()) {
    if (quantised_operand(*use.user) && site.may_join(*use.user))
      return fuse_if_supported(site, {&site.root, use.user});
  }
  return {};
}

}  // namespace inferfuse::rules
