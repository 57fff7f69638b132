#pragma once

#include <memory>

#include "graph/ir/graph.h"

namespace inferfuse {

/// Nodes that run as one kernel. The body holds their constants too, and never another Fused.
struct Fused final : Operator {
  std::shared_ptr<const Graph> body;

  explicit Fused(std::shared_ptr<const Graph> subgraph) : body(std::move(subgraph)) {}

  std::string_view name() const override { return "fused"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return body->has_free_sizes(); }
  OperatorPtr with_sizes(const SizeMap& map) const override;
};

/// Some nodes of a graph, copied into a graph of their own.
struct Region {
  std::shared_ptr<const Graph> body;
  /// The values that the body's inputs stand for.
  Values inputs;
  /// The values that its outputs stand for: those used outside the region.
  Values outputs;
};

/// `members` are in an order that can be run. A Fused member contributes its body.
Region extract_region(const std::vector<const Node*>& members);

/// Adds a copy of `body`'s work on `inputs` to a graph, and returns its outputs.
Values copy_body(const Graph& body, const Values& inputs, Graph& into);
/// Likewise for a node. A Fused one contributes its body.
Values copy_node(const Node& node, const Values& inputs, Graph& into);

/// The Moments of a value, if the Fused node that computes it also gives those.
std::optional<Value> moments_of(Value value);

/// The operators of a graph, such as "conv+pointwise".
std::string operator_names(const Graph& graph);

}  // namespace inferfuse
