#include "kernels/cuda/tensor_core/products.h"

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"

namespace inferfuse::cuda::tensor_core {

Products Products::take(BodyReader& reader) {
  if (const Node* matmul = reader.take<MatMul>()) return {{matmul}, with_epilogue(reader, matmul)};
  const Node* first = reader.take<Conv>();
  if (first == nullptr) return {};
  BodyReader ahead = reader;
  const Node* second = ahead.take<Conv>();
  const Node* sum = ahead.take<Pointwise>();
  if (second == nullptr || sum == nullptr || sum->inputs() != Values{first->output(), second->output()} ||
      sum->op()->attributes() != "add(x0, x1)" || first->uses().size() > 1 || second->uses().size() > 1) {
    return {{first}, with_epilogue(reader, first)};
  }
  reader = ahead;
  return {{first, second}, with_epilogue(reader, sum)};
}

std::string Products::objection(const Target& target) const {
  if (!target.is_hopper()) return "needs Hopper";
  if (!tensor_core_element(nodes[0]->output().element(), target)) return "the precision rules out tensor cores";
  for (const Node* node : nodes) {
    if (std::string reason = objection_to_source(*node); !reason.empty()) return reason;
  }
  return {};
}

std::optional<Wish> Products::wish(Value input, const Target& target) const {
  const std::optional<DataType> element = tensor_core_element(input.element(), target);
  for (const Node* node : nodes) {
    for (const int side : {0, 1}) {
      if (element && node->input(side) == input) return source_wish(*node, side, *element);
    }
  }
  return std::nullopt;
}

std::vector<Source> Products::sources(const Problem& problem) const {
  std::vector<Source> list;
  list.reserve(nodes.size());
  for (const Node* node : nodes) list.emplace_back(problem, *node);
  return list;
}

}  // namespace inferfuse::cuda::tensor_core
