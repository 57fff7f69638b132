#include "kernels/cuda/body.h"

#include <algorithm>

#include "graph/element.h"
#include "graph/operators/pointwise.h"

namespace inferfuse::cuda {

BodyReader::BodyReader(const Graph& body) {
  for (const Node& node : body.nodes()) {
    if (node.op()) nodes_.push_back(&node);
  }
}

Anchored with_epilogue(BodyReader& reader, const Node* anchor) {
  return {anchor, anchor != nullptr ? reader.take<Pointwise>() : nullptr};
}

Epilogue::Epilogue(const Problem& problem, Anchored nodes, std::size_t output_index) : output(problem.outputs.at(output_index)) {
  if (nodes.pointwise == nullptr) {
    result = expression.operand(0, nodes.anchor->output().element());
    return;
  }
  expression = nodes.pointwise->as<Pointwise>()->expression;
  const Values& inputs = nodes.pointwise->inputs();
  for (int number = 0; number < std::ssize(inputs); ++number) {
    if (inputs[number].node == nodes.anchor) {
      result = number;
    } else {
      const Operand& operand = problem.operand(inputs[number]);
      operands.push_back(operand.with(operand.layout.broadcast(nodes.pointwise->output().shape())));
    }
  }
}

std::optional<DataType> tensor_core_element(DataType logical, const Target& target) {
  if (is_short_floating(logical)) return logical;
  if (logical == DataType::float32 && (is_short_floating(target.narrow) || target.tf32)) return target.narrow;
  return std::nullopt;
}

}  // namespace inferfuse::cuda
