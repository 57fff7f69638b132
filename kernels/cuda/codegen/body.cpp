#include "kernels/cuda/codegen/body.h"

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/product.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

/// Whether it is a norm, a softmax, a quantised product, or the sum of two products as in a merged shortcut.
bool has_own_last_bits(const Node& node) {
  if (node.as<Norm>() != nullptr || node.as<Softmax>() != nullptr) return true;
  const auto is_sums = [](Value x) { return is_quantised_product(*x.node); };
  return is_quantised_product(node) || (is_binary(node, Primitive::add) && std::ranges::all_of(node.inputs(), is_sums));
}

/// Whether it is a float constant that, broadcast to `rank`, varies only along axis 1.
bool is_per_channel(Value x, std::int64_t rank) {
  const std::int64_t axis = x.rank() - rank + 1;
  return x.constant() != nullptr && computes_in_float32(x) &&
         element_count(x.sizes()) == (axis >= 0 ? x.sizes()[axis] : 1);
}

}  // namespace

bool computes_in_float32(Value value) { return is_floating(value.element()) && value.element() != DataType::float64; }

BodyReader::BodyReader(const Graph& body) {
  for (const Node& node : body.nodes()) {
    if (node.op()) nodes_.push_back(&node);
  }
}

bool Anchored::has_per_channel_epilogue() const {
  const auto is_known = [&](Value x) { return x.node == anchor || is_per_channel(x, result().rank()); };
  return (computes_in_float32(result()) || is_8_bit(result().element())) &&
         (pointwise == nullptr || std::ranges::all_of(pointwise->inputs(), is_known));
}

Anchored with_epilogue(BodyReader& reader, const Node* anchor) {
  BodyReader ahead = reader;
  const Node* pointwise = anchor != nullptr ? ahead.take<Pointwise>() : nullptr;
  if (pointwise == nullptr || pointwise->output().sizes() != anchor->output().sizes()) return {anchor};
  reader = ahead;
  return {anchor, pointwise};
}

const Node* take_quantised_copy(BodyReader& reader, const Anchored& conv) {
  BodyReader ahead = reader;
  const Node* copy = ahead.take<Pointwise>();
  if (copy == nullptr || !conv || !gives_quantised(*copy)) return nullptr;
  const Value result = conv.result();
  const auto is_known = [&](Value x) { return x == result || is_per_channel(x, result.rank()); };
  if (copy->output().sizes() != result.sizes() || std::ranges::count(copy->inputs(), result) != 1 ||
      !std::ranges::all_of(copy->inputs(), is_known))
    return nullptr;
  reader = ahead;
  return copy;
}

Epilogue::Epilogue(const Problem& problem, Anchored nodes, std::size_t output_index)
    : output(problem.outputs.at(output_index)),
      requantises(nodes.anchor != nullptr && has_own_last_bits(*nodes.anchor)),
      follows_product(nodes.anchor != nullptr && is_product(*nodes.anchor)) {
  if (nodes.pointwise == nullptr) {
    result = expression.operand(0, nodes.anchor->output().element());
    return;
  }
  if (!nodes.pointwise->op()) {
    // A part of a shared launch whose operands have all become constants is folded.
    const Value value = nodes.pointwise->output();
    expression.operand(0, value.element());
    operands.push_back(problem.operand(value));
    return;
  }
  expression = nodes.pointwise->as<Pointwise>()->expression;
  const Values& inputs = nodes.pointwise->inputs();
  for (int number = 0; number < std::ssize(inputs); ++number) {
    if (inputs[number].node == nodes.anchor) {
      result = number;
    } else if (inputs[number].node == nodes.partner) {
      partner = static_cast<int>(operands.size());
      operands.push_back(output);
    } else {
      const Operand& operand = problem.operand(inputs[number]);
      operands.push_back(operand.with(operand.layout.broadcast(nodes.pointwise->output().sizes())));
    }
  }
}

Epilogue Epilogue::inner(const Problem& problem, Anchored nodes, DataType element) {
  Epilogue epilogue(problem, nodes);
  epilogue.output.layout.element = element;
  epilogue.stays_on_chip = true;
  return epilogue;
}

Epilogue Epilogue::of_copy(const Problem& problem, Anchored first, const Node& copy) {
  Epilogue epilogue(problem, {first.result().node, &copy}, 1);
  epilogue.requantises = has_own_last_bits(*first.anchor);
  epilogue.follows_product = is_product(*first.anchor);
  return epilogue;
}

const Operand* Epilogue::constant_at(const Step& step) const {
  const int number = step.arguments[0];
  if (step.primitive != Primitive::operand || number == result) return nullptr;
  const int place = result >= 0 && number > result ? number - 1 : number;
  return place < std::ssize(operands) && operands[place].constant() != nullptr ? &operands[place] : nullptr;
}

double Epilogue::instructions() const {
  double total = 1;
  for (const Step& step : expression.steps()) total += instructions_of(step);
  return total;
}

int instructions_of(const Step& step) {
  const bool is_transcendental = step.primitive >= Primitive::sqrt && step.primitive <= Primitive::atanh;
  return is_transcendental ? 8 : arity(step.primitive) > 0 ? 1 : 0;
}

std::optional<DataType> tensor_core_element(DataType logical, const Target& target) {
  if (is_short_floating(logical)) return logical;
  if (logical == DataType::float32 && (is_short_floating(target.narrow) || target.tf32)) return target.narrow;
  return std::nullopt;
}

}  // namespace inferfuse::cuda
