#include "graph/operators/fused.h"

#include <algorithm>
#include <map>

#include "graph/operators/moments.h"
#include "graph/operators/views.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

using Copies = std::map<Value, Value>;

Values copies_of(const Values& values, const Copies& copies) {
  Values result;
  for (const Value value : values) result.push_back(copies.at(value));
  return result;
}

void record(const Values& originals, const Values& copied, Copies& copies) {
  for (std::size_t i = 0; i < originals.size(); ++i) copies[originals[i]] = copied[i];
}

}  // namespace

std::string Fused::attributes() const {
  std::string text = to_string(*body);
  text.pop_back();
  std::ranges::replace(text, '\n', ';');
  return text;
}

std::vector<SizedType> Fused::infer(SizedTypes inputs) const {
  if (!std::ranges::equal(inputs, body->inputs(), {}, {}, &Value::sized_type)) {
    failed("the inputs of fused {} changed type", operator_names(*body));
  }
  std::vector<SizedType> types;
  for (const Value output : body->outputs()) types.push_back(output.sized_type());
  return types;
}

double Fused::operations(TensorTypes /*inputs*/) const {
  double total = 0;
  for (const Node& node : body->nodes()) {
    if (node.op()) total += node.op()->operations(node.input_types());
  }
  return total;
}

std::vector<Tensor> Fused::evaluate(Tensors inputs) const { return inferfuse::evaluate(*body, inputs); }

OperatorPtr Fused::with_sizes(const SizeMap& map) const { return std::make_shared<Fused>(body->with_sizes(map)); }

Values copy_body(const Graph& body, const Values& inputs, Graph& into) {
  Copies copies;
  record(body.inputs(), inputs, copies);
  for (const Node& node : body.nodes()) {
    if (const Constant* constant = node.output().constant()) copies[node.output()] = into.add_constant(*constant);
    if (node.op()) record(node.outputs(), into.add(node.op(), copies_of(node.inputs(), copies)), copies);
  }
  return copies_of(body.outputs(), copies);
}

Values copy_node(const Node& node, const Values& inputs, Graph& into) {
  const auto* fused = node.as<Fused>();
  return fused != nullptr ? copy_body(*fused->body, inputs, into) : into.add(node.op(), inputs);
}

std::optional<Value> moments_of(Value value) {
  const auto* fused = value.node->as<Fused>();
  if (fused == nullptr) return std::nullopt;
  const Values& results = fused->body->outputs();
  const Node& last = *results.back().node;
  if (last.as<Moments>() == nullptr || last.input(0) != results[value.index]) return std::nullopt;
  return value.node->outputs().back();
}

Region extract_region(const std::vector<const Node*>& members) {
  const auto is_member = [&](const Node* node) { return std::ranges::find(members, node) != members.end(); };
  const auto body = std::make_shared<Graph>();
  Region region{body};
  Copies copies;
  for (const Node* member : members) {
    for (const Value input : member->inputs()) {
      if (is_member(input.node) || copies.contains(input)) continue;
      const Constant* constant = input.constant();
      copies[input] = constant != nullptr ? body->add_constant(*constant) : body->add_input(input.sized_type());
      if (constant == nullptr) region.inputs.push_back(input);
    }
  }
  for (const Node* member : members) {
    record(member->outputs(), copy_node(*member, copies_of(member->inputs(), copies), *body), copies);
    for (const Value output : member->outputs()) {
      const auto escapes = [&](const Use& use) { return use.value() == output && !is_member(use.user); };
      if (std::ranges::any_of(member->uses(), escapes)) region.outputs.push_back(output);
    }
  }
  body->set_outputs(copies_of(region.outputs, copies));
  return region;
}

std::string operator_names(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes()) {
    const bool is_inner_view = node.as<View>() != nullptr && std::ranges::count(graph.outputs(), node.output()) == 0;
    if (node.op() && !is_inner_view) names.append(names.empty() ? "" : "+").append(node.op()->name());
  }
  return names;
}

}  // namespace inferfuse
