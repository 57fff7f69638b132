#include "kernels/cuda/families/attention/nodes.h"

#include <algorithm>
#include <cmath>

#include "graph/expressions/linear.h"
#include "graph/operators/attention.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

/// Whether the pointwise node rounds its one operand. Zero must stay zero, since keys past the end have that weight.
/// The largest weight must fit float16, since no watch sees it.
bool quantises(const Node& node) {
  const Expression& expression = node.as<Pointwise>()->expression;
  if (node.inputs().size() > 1 || !expression.contains(Primitive::round)) return false;
  constexpr double largest_float16 = 65504;
  const Tensor ends = make_tensor(node.input(0).element(), {2}, {0, 1});
  const std::vector<double> results = to_doubles(interpret(expression, {&ends, 1}, {2}));
  return results[0] == 0 && std::abs(results[1]) <= largest_float16;
}

std::string heads_of(KernelWriter& writer, const Operand& operand, Sizes result, bool is_transposed) {
  const std::int64_t rank = std::ssize(result);
  std::copy(operand.layout.shape.end() - 2, operand.layout.shape.end(), result.end() - 2);
  return writer.access(operand.with(operand.layout.broadcast(result)),
                       MatrixAxes::along({rank - (is_transposed ? 2 : 1)}, rank));
}

}  // namespace

std::int64_t Attention::head_width() const {
  return std::max(queries().sizes().back().pin(), values().sizes().back().pin());
}

bool Attention::is_guarded() const { return softmax->as<Softmax>()->guarded; }

std::string Attention::objection() const {
  const Sizes& weights = softmax->output().sizes();
  const Sizes& result = output.anchor->output().sizes();
  const Softmax& kind = *softmax->as<Softmax>();
  if (values().element() != queries().element()) return "products of two types";
  if (!queries().sizes().back().is_constant() || !result.back().is_constant()) return "a free width";
  if (kind.logarithm || kind.axes != Axes{std::ssize(weights) - 1}) return "another kind of softmax";
  if (weights != scores.anchor->output().sizes() ||
      !std::equal(weights.begin(), weights.end() - 1, result.begin(), result.end() - 1))
    return "the batch axes";
  return keys() == queries() || keys() == values() ? "the keys are wanted in two layouts" : "";
}

Attention match_attention(const Graph& body) {
  BodyReader reader(body);
  const Attention nodes{with_epilogue(reader, reader.take<MatMul>()), reader.take<Softmax>(), reader.take<Pointwise>(),
                        with_epilogue(reader, reader.take<MatMul>())};
  if (!nodes.scores || nodes.softmax == nullptr || !nodes.output || !reader.finished() || body.outputs().size() > 1)
    return {};
  const auto used_once_by = [](Value value, const Node* user) {
    return value.node->uses().size() == 1 && user->input(0) == value;
  };
  if (nodes.quantiser != nullptr &&
      !(quantises(*nodes.quantiser) && used_once_by(nodes.softmax->output(), nodes.quantiser)))
    return {};
  const Value weights = (nodes.quantiser != nullptr ? nodes.quantiser : nodes.softmax)->output();
  return used_once_by(nodes.scores.result(), nodes.softmax) && used_once_by(weights, nodes.output.anchor) ? nodes
                                                                                                          : Attention{};
}

std::optional<Wish> attention_wish(const Graph& body, Value input, const Target& target) {
  const Attention nodes = match_attention(body);
  if (input != nodes.queries() && input != nodes.keys() && input != nodes.values()) return std::nullopt;
  Axes order = all_axes(input.rank());
  if (input == nodes.keys()) std::iter_swap(order.end() - 1, order.end() - 2);
  return Wish{order, Wish::Need::aligned, tensor_core_element(input.element(), target).value_or(DataType::float32)};
}

void write_heads(KernelWriter& writer, const Problem& problem, const Attention& nodes) {
  const Sizes& shape = nodes.output.anchor->output().sizes();
  writer.type("Queries", heads_of(writer, problem.operand(nodes.queries()), shape, false));
  writer.type("Keys", heads_of(writer, problem.operand(nodes.keys()), shape, true));
  writer.type("Values", heads_of(writer, problem.operand(nodes.values()), shape, false));
}

void write_scores(KernelWriter& writer, const Problem& problem, const Attention& nodes, const MatrixAxes& axes) {
  const DataType element = problem.operand(nodes.queries()).layout.element;
  Epilogue epilogue = Epilogue::inner(problem, nodes.scores, element);
  epilogue.requantises = true;
  writer.epilogue(epilogue, axes, "ScoreEpilogue");
  writer.constant("quantises_weights", nodes.quantiser != nullptr);
  if (nodes.quantiser != nullptr)
    writer.epilogue(Epilogue::inner(problem, {nodes.softmax, nodes.quantiser}, element), axes, "WeightEpilogue");
  const auto is_by_key = [](const Operand& mask) {
    return mask.layout.shape.rbegin()[1].is(1) || mask.layout.strides.rbegin()[1].is(0);
  };
  writer.constant("masks_by_key", std::ranges::all_of(epilogue.operands, is_by_key));
  // What the formula is where its masks are 0, if that is a modest positive factor.
  const std::optional<LinearSum> sum = linear_sums(epilogue.expression)[step_before_hiding(epilogue.expression)];
  const auto is_finite = [](const auto& term) { return std::isfinite(static_cast<float>(term.second)); };
  const bool is_plain =
      sum && sum->offset == 0 && sum->factors.contains(epilogue.result) && std::ranges::all_of(sum->factors, is_finite);
  const double scale = is_plain ? sum->factors.at(epilogue.result) : 0;
  writer.real_constant("plain_scale", scale > 1e-9 && scale < 1e9 ? static_cast<float>(scale) : 0);
}

Epilogue output_epilogue(const Problem& problem, const Attention& nodes) {
  Epilogue epilogue(problem, nodes.output);
  epilogue.requantises = true;
  return epilogue;
}

}  // namespace inferfuse::cuda
