#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {

Patch merge_shortcut(const Site& site) {
  if (!is_binary(site.root, Primitive::add)) return {};
  Values convs;
  Values biases;
  for (Value side : site.root.inputs()) {
    const auto biased = site.can_absorb(side) ? match_with_constant(*side.node, Primitive::add) : std::nullopt;
    if (biased) {
      side = biased->variable;
      biases.push_back(biased->constant);
    }
    if (site.absorb<Conv>(side) == nullptr || side.sizes() != site.root.output().sizes()) return {};
    if (side.node->input(1).constant() == nullptr) return {};
    convs.push_back(side);
  }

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

  const Value sum = apply(Fused(body), inputs);
  return site.replace_with(biases.empty() ? sum : sum + (biases.size() == 1 ? biases[0] : biases[0] + biases[1]));
}

}  // namespace inferfuse::rules
