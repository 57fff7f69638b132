#include "kernels/cuda/families/tensor_core/products.h"

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/zero_point.h"
#include "kernels/cuda/codegen/product.h"

namespace inferfuse::cuda::tensor_core {
namespace {

/// The tensor cores keep only about 14 bits of such a sum, and truncate at each step.
constexpr std::int64_t deepest_float8 = 4096;
/// Fewer rows need tiles that split the depth, which those of a pair cannot.
constexpr std::int64_t least_paired_rows = 64;

bool is_pair(const Anchored& nodes) {
  const auto fits = [&](const Node* product) {
    const Value weights = product->input(1);
    return !is_quantised_product(*product) && weights.constant() != nullptr && weights.rank() == 2 &&
           weights.node->uses().size() == 1 && product->input(0) == nodes.anchor->input(0) &&
           product->uses().size() == 1 && product->uses()[0].user == nodes.pointwise &&
           product->output().sizes() == nodes.result().sizes();
  };
  return nodes.partner != nullptr && nodes.pointwise != nullptr && fits(nodes.anchor) && fits(nodes.partner);
}

}  // namespace

Products Products::take(BodyReader& reader) {
  if (const Node* matmul = reader.take<MatMul>()) {
    BodyReader ahead = reader;
    const Node* partner = ahead.take<MatMul>();
    const Anchored pair{matmul, ahead.take<Pointwise>(), partner};
    if (!is_pair(pair)) return {{matmul}, with_epilogue(reader, matmul)};
    reader = ahead;
    return {{matmul}, pair};
  }
  const Node* first = reader.take<Conv>();
  if (first == nullptr) return {};
  BodyReader ahead = reader;
  const Node* second = ahead.take<Conv>();
  const Node* sum = ahead.take<Pointwise>();
  if (second == nullptr || sum == nullptr || sum->inputs() != Values{first->output(), second->output()} ||
      !is_binary(*sum, Primitive::add) || first->uses().size() > 1 || second->uses().size() > 1) {
    return {{first}, with_epilogue(reader, first)};
  }
  reader = ahead;
  return {{first, second}, with_epilogue(reader, sum)};
}

std::vector<const Node*> Products::all() const {
  return result.partner != nullptr ? std::vector{nodes[0], result.partner} : nodes;
}

std::string Products::objection(const Target& target) const {
  if (!target.is_hopper()) return "needs Hopper";
  if (target.split.kind == Split::Kind::workspace) return "splits only within a cluster";
  for (const Node* node : nodes) {
    const Value left = node->input(0);
    const std::optional<DataType> element = operand_element(left, *node, target);
    if (!element) return std::string(to_string(left.element()));
    if (element == DataType::float32 && !target.tf32 && node->input(1).constant() == nullptr)
      return "float32 needs constant weights";
    if (element != operand_element(nodes[0]->input(0), *nodes[0], target)) return "the two products' types differ";
    const auto* conv = node->as<Conv>();
    const ProductSizes sizes = ProductSizes::of(*node);
    if (result.partner != nullptr && (!is_short_floating(*element) || !reaches(sizes.rows, least_paired_rows, target)))
      return "a pair of products needs 16 bits and many rows";
    if (!sizes.has_weights && varies(sizes.depth * sizes.columns, target)) return "needs a fixed depth and width";
    if (conv != nullptr && conv->groups > 1 && nodes.size() > 1) return "groups in a sum of products";
    if (is_8_bit(*element) && conv != nullptr && left.sizes()[1] <= 4) return "an image of 8-bit pixels";
    if (multiplies_float8(*node) && !is_short_floating(target.narrow))
      return "8-bit floats need a precision of 16 bits";
    if (multiplies_float8(*node) && sizes.depth > deepest_float8) return "too deep for 8-bit floats";
    if (may_overflow(*node, std::ssize(nodes))) return "too deep for 8 bits";
    if (has_zero_point(*node) && nodes.size() > 1) return "a zero point in a sum of products";
    if (std::string reason = objection_to_zero_point(*node); !reason.empty()) return reason;
    if (std::string reason = objection_to_source(*node, *element); !reason.empty()) return reason;
  }
  return {};
}

std::optional<Wish> Products::wish(Value input, const Target& target) const {
  for (const Node* node : all()) {
    if (std::optional<Wish> found = operand_wish(input, *node, target)) return found;
  }
  return std::nullopt;
}

std::string Products::multiplied_type(DataType stored) const {
  const auto* matmul = nodes[0]->as<MatMul>();
  if (matmul == nullptr || !matmul->formats) return std::string(device_type(stored));
  return fmt::format("{}_by_{}", to_string(matmul->formats->front()), to_string(matmul->formats->back()));
}

std::vector<Source> Products::sources(const Problem& problem, const Target& target) const {
  std::vector<Source> list;
  list.reserve(nodes.size());
  for (const Node* node : nodes) list.emplace_back(problem, *node, target);
  if (result.partner != nullptr) list[0].pair_with(weight_stack(problem, *result.partner));
  return list;
}

}  // namespace inferfuse::cuda::tensor_core
