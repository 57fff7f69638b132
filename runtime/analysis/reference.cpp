#include "runtime/analysis/reference.h"

#include <array>
#include <set>

#include "graph/expressions/float8.h"
#include "graph/ir/build.h"
#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reinterpret.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

DataType widened(DataType type) { return is_short_floating(type) ? DataType::float32 : type; }

Value widened(Value value) { return cast(value, widened(value.element())); }

/// Counts the roundings as they are met.
struct Nudger {
  Nudge nudge;
  int met = 0;

  double next() { return met++ == nudge.rounding || nudge.rounding == Nudge::all ? nudge.amount : 0; }
};

Expression widened(const Expression& expression, Nudger& nudger) {
  Expression wide;
  std::vector<int> numbers;
  for (const Step& step : expression.steps()) {
    const DataType type = widened(step.type);
    std::vector<int> arguments(arity(step.primitive));
    for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i] = numbers[step.arguments.at(i)];
    if (const double amount = quantiser_step(step) > 0 ? nudger.next() * quantiser_step(step) : 0; amount != 0)
      arguments[0] =
          wide.apply(Primitive::add, std::array{arguments[0], wide.literal(amount, wide.steps()[arguments[0]].type)});
    if (step.primitive == Primitive::operand) {
      numbers.push_back(wide.operand(step.arguments[0], type));
    } else if (step.primitive == Primitive::literal) {
      numbers.push_back(is_floating(type) ? wide.literal(step.number(), type)
                                          : wide.literal(make_integers({}, {step.bits}).cast(type)));
    } else {
      numbers.push_back(step.primitive == Primitive::cast ? wide.cast(arguments[0], type)
                                                          : wide.apply(step.primitive, arguments));
    }
  }
  return wide;
}

Values add_widened(const Graph& graph, const Values& inputs, Graph& into, Nudger& nudger);

Values add_widened(const Node& node, const Values& inputs, Graph& into, Nudger& nudger) {
  if (const Constant* constant = node.output().constant()) return {widened(into.add_constant(*constant))};
  if (const auto* fused = node.as<Fused>()) return add_widened(*fused->body, inputs, into, nudger);
  if (const auto* pointwise = node.as<Pointwise>())
    return {apply(Pointwise(widened(pointwise->expression, nudger)), inputs)};
  if (node.as<Reinterpret>() != nullptr)
    return {widened(into.add(node.op(), {cast(inputs[0], node.input(0).element())})[0])};
  return into.add(node.op(), inputs);
}

Values add_widened(const Graph& graph, const Values& inputs, Graph& into, Nudger& nudger) {
  std::map<const Node*, Values> copies;
  const auto copies_of = [&](const Values& values) {
    Values found;
    for (const Value value : values) found.push_back(copies.at(value.node)[value.index]);
    return found;
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) copies[graph.inputs()[i].node] = {inputs[i]};
  for (const Node& node : graph.nodes()) {
    if (!copies.contains(&node)) copies[&node] = add_widened(node, copies_of(node.inputs()), into, nudger);
  }
  return copies_of(graph.outputs());
}

/// `Work` is a graph or a node.
template <class Work>
std::vector<Tensor> evaluate_widened(const Work& work, Tensors inputs, Nudge nudge = {}) {
  Graph graph;
  Values values;
  for (const Tensor& input : inputs) values.push_back(widened(graph.add_input(type_of(input))));
  Nudger nudger{nudge};
  graph.set_outputs(add_widened(work, values, graph, nudger));
  return evaluate(graph, inputs);
}

}  // namespace

double quantiser_step(const Step& step) {
  if (const std::optional<Float8> format = format_encoded_by(step.primitive)) return grid_of(*format).highest / 127;
  return step.primitive == Primitive::round ? 1 : 0;
}

std::vector<Tensor> evaluate_in_float32(const Graph& graph, Tensors inputs) { return evaluate_widened(graph, inputs); }

ValueTable::ValueTable(const Graph& graph, Tensors inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i], inputs[i]);
}

Tensor ValueTable::of(Value value) {
  if (const Constant* constant = value.constant()) return constant->value();
  if (!tensors_[value.node->serial()].contains(value.index)) {
    const std::vector<Tensor> results = evaluate(*value.node);
    for (const Value output : value.node->outputs()) set(output, results[output.index]);
  }
  return tensors_[value.node->serial()][value.index];
}

std::vector<Tensor> ValueTable::evaluate(const Node& node, Nudge nudge) {
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs()) inputs.push_back(of(input));
  return evaluate_widened(node, inputs, nudge);
}

void ValueTable::set(Value value, const Tensor& tensor) { tensors_[value.node->serial()][value.index] = tensor; }

void ValueTable::forget_dependents(Value value) {
  for (std::vector<const Node*> pending{value.node}; !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    for (const Use& use : node->uses()) {
      if (use.user->op() && tensors_.erase(use.user->serial()) > 0) pending.push_back(use.user);
    }
  }
}

void ValueTable::forget_erased(const Graph& graph) {
  std::set<std::int64_t> present;
  for (const Node& node : graph.nodes()) present.insert(node.serial());
  std::erase_if(tensors_, [&](const auto& entry) { return !present.contains(entry.first); });
}

}  // namespace inferfuse
