#include "graph/ir/graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "graph/support/fail.h"

namespace inferfuse {

const TensorType& Value::type() const { return node->types_[index]; }

const Constant* Value::constant() const { return node->constant_ ? &*node->constant_ : nullptr; }

Graph& Value::graph() const { return *node->graph_; }

Value Use::value() const { return user->input(slot); }

std::vector<TensorType> Node::input_types() const {
  std::vector<TensorType> types;
  types.reserve(inputs_.size());
  for (const Value input : inputs_) types.push_back(input.type());
  return types;
}

Value Node::output(int index) const { return {&*position_, index}; }

Values Node::outputs() const {
  Values values;
  for (int index = 0; index < std::ssize(types_); ++index) values.push_back(output(index));
  return values;
}

void Node::add_origins(const Origins& origins) {
  if (origins.empty() || origins_.empty() || origins_.back() < origins.front()) {
    origins_.insert(origins_.end(), origins.begin(), origins.end());
    return;
  }
  Origins all;
  std::ranges::set_union(origins_, origins, std::back_inserter(all));
  origins_ = std::move(all);
}

Graph::Graph() : cursor_(nodes_.end()) { sink_.graph_ = this; }

Value Graph::add_input(TensorType type) { return inputs_.emplace_back(new_node({std::move(type)}).output()); }

Value Graph::add_constant(Constant constant) {
  Node& node = new_node({constant.type()});
  node.constant_ = std::move(constant);
  return node.output();
}

Values Graph::add(OperatorPtr op, Values inputs) {
  std::vector<TensorType> input_types;
  std::vector<Constant> constants;
  for (const Value input : inputs) {
    input_types.push_back(input.type());
    if (const Constant* constant = input.constant()) constants.push_back(*constant);
  }
  std::vector<TensorType> types = op->infer(input_types);

  Values results;
  if (std::ranges::count(types, 0, byte_count) == std::ssize(types)) {
    for (const TensorType& type : types) results.push_back(add_constant(Constant(Tensor(type.element, type.shape))));
  } else if (constants.size() == inputs.size()) {
    for (Constant& result : Constant::fold(op, std::move(constants)))
      results.push_back(add_constant(std::move(result)));
  } else {
    Node& node = new_node(std::move(types));
    node.op_ = std::move(op);
    node.origins_ = origins_;
    link(node, std::move(inputs));
    results = node.outputs();
  }
  return results;
}

void Graph::set_outputs(Values outputs) {
  unlink(sink_);
  link(sink_, std::move(outputs));
}

void Graph::insert_before(Node* node) { cursor_ = node != nullptr ? node->position_ : nodes_.end(); }

void Graph::replace_uses(Value old, Value replacement) {
  if (old.node->graph_ != this || replacement.node->graph_ != this) failed("a value belongs to another graph");
  if (old.type() != replacement.type()) {
    failed("a {} cannot replace a {}", to_string(replacement.type()), to_string(old.type()));
  }
  for (const Use use : std::exchange(old.node->uses_, {})) {
    Value& input = use.user->inputs_[use.slot];
    if (input == old) input = replacement;
    use.user->use_positions_[use.slot] = input.node->uses_.size();
    input.node->uses_.push_back(use);
  }
}

void Graph::erase(Node& node) {
  unlink(node);
  if (cursor_ == node.position_) ++cursor_;
  nodes_.erase(node.position_);
}

Origins Graph::erase_if_unused(Node& node) {
  Origins origins;
  std::vector<Node*> unused;
  if (is_erasable(node)) unused.push_back(&node);
  while (!unused.empty()) {
    Node& dead = *unused.back();
    unused.pop_back();
    std::vector<Node*> producers;
    for (const Value input : dead.inputs_) producers.push_back(input.node);
    std::ranges::sort(producers);
    producers.erase(std::ranges::unique(producers).begin(), producers.end());

    origins.insert(origins.end(), dead.origins_.begin(), dead.origins_.end());
    erase(dead);
    std::ranges::copy_if(producers, std::back_inserter(unused), [&](const Node* p) { return is_erasable(*p); });
  }
  std::ranges::sort(origins);
  origins.erase(std::ranges::unique(origins).begin(), origins.end());
  return origins;
}

void Graph::erase_unused() {
  // Erasing a node only erases earlier ones, so the next position stays valid.
  for (auto position = nodes_.begin(); position != nodes_.end();) erase_if_unused(*position++);
}

Node* Graph::next(const Node& node) {
  const auto position = std::next(node.position_);
  return position == nodes_.end() ? nullptr : &*position;
}

Node* Graph::previous(const Node& node) {
  return node.position_ == nodes_.begin() ? nullptr : &*std::prev(node.position_);
}

Node& Graph::new_node(std::vector<TensorType> types) {
  const auto position = nodes_.emplace(cursor_);
  position->graph_ = this;
  position->position_ = position;
  position->serial_ = next_serial_++;
  position->types_ = std::move(types);
  return *position;
}

bool Graph::is_erasable(const Node& node) const {
  return node.graph_ == this && node.uses_.empty() && (node.op_ || node.constant_);
}

void Graph::link(Node& user, Values inputs) {
  user.inputs_ = std::move(inputs);
  for (int slot = 0; slot < std::ssize(user.inputs_); ++slot) {
    std::vector<Use>& uses = user.inputs_[slot].node->uses_;
    user.use_positions_.push_back(uses.size());
    uses.push_back({&user, slot});
  }
}

void Graph::unlink(Node& user) {
  for (std::size_t slot = 0; slot < user.inputs_.size(); ++slot) {
    std::vector<Use>& uses = user.inputs_[slot].node->uses_;
    const std::size_t position = user.use_positions_[slot];
    const Use moved = uses[position] = uses.back();
    moved.user->use_positions_[moved.slot] = position;
    uses.pop_back();
  }
  user.inputs_.clear();
  user.use_positions_.clear();
}

}  // namespace inferfuse
