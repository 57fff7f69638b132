// For one row, a launch costs more than a norm or pointwise work does, even if several products each repeat it.
#include <algorithm>

#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/packed.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Q, K and V are the most that share a norm.
constexpr std::size_t max_sharers = 3;

bool starts_with_matmul(const Node& node) {
  return leading<MatMul>(node) != nullptr || leading<PackedMatMul>(node) != nullptr;
}

/// Both nodes, with only the product's results.
Region with_prologue(const Node& prologue, const Node& product) {
  const Region both = extract_region({&prologue, &product});
  const auto body = std::make_shared<Graph>();
  Values inputs;
  for (const Value input : both.inputs) inputs.push_back(body->add_input(input.sized_type()));
  const Values results = copy_body(*both.body, inputs, *body);
  body->set_outputs({results.end() - std::ssize(product.outputs()), results.end()});
  return {body, both.inputs, product.outputs()};
}

}  // namespace

Patch fuse_prologue(const Site& site) {
  if (!starts_with_matmul(site.root) || site.root.outputs().size() > 1) return {};
  for (const Value row : site.root.inputs()) {
    const Node& prologue = *row.node;
    const auto can_take_it = [&](const Use& use) {
      return starts_with_matmul(*use.user) && site.has_kernel(*with_prologue(prologue, *use.user).body);
    };
    if ((leading<Norm>(prologue) != nullptr || prologue.as<Pointwise>() != nullptr) && site.may_join(prologue) &&
        row.rank() > 0 && element_count(row.sizes()).is(row.sizes().back()) && prologue.uses().size() <= max_sharers &&
        std::ranges::all_of(prologue.uses(), can_take_it))
      return replace_region(site, with_prologue(prologue, site.root));
  }
  return {};
}

}  // namespace inferfuse::rules
