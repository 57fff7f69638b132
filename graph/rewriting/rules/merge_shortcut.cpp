#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

/// Each is a product of two rounded scales, so their last bits may differ.
bool are_same_scales(Value a, Value b) {
  const auto is_close = [](double x, double y) { return std::abs(x - y) <= 0x1p-21 * std::abs(x); };
  return a.sizes() == b.sizes() &&
         std::ranges::equal(to_doubles(a.constant()->value()), to_doubles(b.constant()->value()), is_close);
}

}  // namespace

Patch merge_shortcut(const Site& site) {
  if (!is_binary(site.root, Primitive::add)) return {};
  Values convs;
  Values biases;
  Values scales;
  for (Value side : site.root.inputs()) {
    const auto biased = site.can_absorb(side) ? match_with_constant(*side.node, Primitive::add) : std::nullopt;
    if (biased) {
      side = biased->variable;
      biases.push_back(biased->constant);
    }
    const auto scaled = site.can_absorb(side) ? match_with_constant(*side.node, Primitive::mul) : std::nullopt;
    if (scaled && is_quantised_product(*scaled->variable.node)) {
      side = scaled->variable;
      scales.push_back(scaled->constant);
    }
    if (site.absorb<Conv>(side) == nullptr || side.sizes() != site.root.output().sizes()) return {};
    if (side.node->input(1).constant() == nullptr) return {};
    convs.push_back(side);
  }
  if (!scales.empty() && (scales.size() == 1 || !are_same_scales(scales[0], scales[1]))) return {};

  // The sum without its biases exists nowhere in the graph, so the body is built afresh.
  const auto body = std::make_shared<Graph>();
  Values inputs;
  Values products;
  for (const Value conv : convs) {
    inputs.push_back(conv.node->input(0));
    const Values operands{body->add_input(inputs.back().sized_type()),
                          body->add_constant(*conv.node->input(1).constant())};
    products.push_back(body->add(conv.node->op(), operands)[0]);
  }
  body->set_outputs({products[0] + products[1]});
  if (!site.has_kernel(*body)) return {};

  Value sum = apply(Fused(body), inputs);
  if (!scales.empty()) sum = sum * scales[0];
  return site.replace_with(biases.empty() ? sum : sum + (biases.size() == 1 ? biases[0] : biases[0] + biases[1]));
}

}  // namespace inferfuse::rules
