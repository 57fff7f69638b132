#pragma once

#include <memory>

#include "graph/graph.h"

namespace inferfuse {

/// Nodes that run as one kernel. The body holds their constants too, and never another Fused.
struct Fused final : Operator {
  std::shared_ptr<const Graph> body;

  explicit Fused(std::shared_ptr<const Graph> subgraph) : body(std::move(subgraph)) {}

  std::string_view name() const override { return "fused"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(TensorTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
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

/// The operators of a graph, such as "conv+pointwise".
std::string operator_names(const Graph& graph);

}  // namespace inferfuse
