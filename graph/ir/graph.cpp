#include "graph/ir/graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "graph/operators/packed.h"
#include "graph/support/fail.h"

namespace inferfuse {

const SizedType& Value::sized_type() const { return node->sized_types_[index]; }

const TensorType& Value::type(std::source_location place) const {
  if (node->has_free_sizes_) sizes().pin(place);
  return node->types_[index];
}

const Constant* Value::constant() const { return node->constant_ ? &*node->constant_ : nullptr; }

Graph& Value::graph() const { return *node->graph_; }

Value Use::value() const { return user->input(slot); }

std::vector<TensorType> Node::input_types(std::source_location place) const {
  std::vector<TensorType> types;
  types.reserve(inputs_.size());
  for (const Value input : inputs_) types.push_back(input.type(place));
  return types;
}

const std::vector<TensorType>& Node::types(std::source_location place) const {
  for (const Value value : outputs()) value.type(place);
  return types_;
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

Value Graph::add_input(SizedType type) { return inputs_.emplace_back(new_node({std::move(type)}).output()); }

Value Graph::add_constant(Constant constant) {
  Node& node = new_node({constant.type()});
  node.constant_ = std::move(constant);
  return node.output();
}

Values Graph::add(OperatorPtr op, Values inputs) {
  std::vector<SizedType> input_types;
  std::vector<Constant> constants;
  for (const Value input : inputs) {
    input_types.push_back(input.sized_type());
    if (const Constant* constant = input.constant()) constants.push_back(*constant);
  }
  std::vector<SizedType> types = op->infer(input_types);

  const bool may_fold = dynamic_cast<const Dequantise*>(op.get()) == nullptr;
  Values results;
  if (std::ranges::all_of(types, [](const SizedType& type) { return element_count(type.shape) == 0; })) {
    for (const SizedType& type : types)
      results.push_back(add_constant(Constant(Tensor(type.element, type.shape.pin()))));
  } else if (may_fold && constants.size() == inputs.size() && !op->has_free_sizes()) {
    for (Constant& result : Constant::fold(op, std::move(constants)))
      results.push_back(add_constant(std::move(result)));
  } else {
    Node& node = new_node(std::move(types));
    node.op_ = std::move(op);
    node.origins_ = origins_;
    node.follows_sizes_ =
        may_fold && std::ranges::all_of(inputs, [](Value x) { return x.node->constant_ || x.node->follows_sizes_; });
    link(node, std::move(inputs));
    results = node.outputs();
  }
  return results;
}

void Graph::set_outputs(Values outputs) {
  unlink(sink_);
  link(sink_, std::move(outputs));
}

void Graph::make_input(Node& node) {
  node.op_ = nullptr;
  node.origins_.clear();
  inputs_.push_back(node.output());
}

std::unique_ptr<Graph> Graph::with_sizes(const SizeMap& map) const {
  auto copy = std::make_unique<Graph>();
  std::vector<Node*> copies(next_serial_);
  const auto copies_of = [&](Values values) {
    for (Value& value : values) value.node = copies[value.node->serial_];
    return values;
  };
  for (const Node& node : nodes_) {
    std::vector<SizedType> types = node.sized_types_;
    for (SizedType& type : types) type.shape = mapped(std::move(type.shape), map);
    Node& twin = *(copies[node.serial_] = &copy->new_node(std::move(types)));
    twin.op_ = node.op_ && node.op_->has_free_sizes() ? node.op_->with_sizes(map) : node.op_;
    twin.constant_ = node.constant_;
    twin.origins_ = node.origins_;
    twin.follows_sizes_ = node.follows_sizes_;
    link(twin, copies_of(node.inputs_));
  }
  copy->inputs_ = copies_of(inputs_);
  copy->coordinate_outputs_ = coordinate_outputs_;
  copy->set_outputs(copies_of(outputs()));
  return copy;
}

bool Graph::has_free_sizes() const {
  return std::ranges::any_of(
      nodes_, [](const Node& node) { return node.has_free_sizes_ || (node.op_ && node.op_->has_free_sizes()); });
}

void Graph::insert_before(Node* node) { cursor_ = node != nullptr ? node->position_ : nodes_.end(); }

void Graph::replace_uses(Value old, Value replacement) {
  if (old.node->graph_ != this || replacement.node->graph_ != this) failed("a value belongs to another graph");
  if (old.sized_type() != replacement.sized_type()) {
    failed("a {} cannot replace a {}", to_string(replacement.sized_type()), to_string(old.sized_type()));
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

Node& Graph::new_node(std::vector<SizedType> types) {
  const auto position = nodes_.emplace(cursor_);
  position->graph_ = this;
  position->position_ = position;
  position->serial_ = next_serial_++;
  for (const SizedType& type : types) {
    Shape& samples = position->types_.emplace_back(TensorType{type.element, Shape(type.shape.size())}).shape;
    std::ranges::transform(type.shape, samples.begin(), &Size::sample);
    position->has_free_sizes_ |= !type.shape.are_constant();
  }
  position->sized_types_ = std::move(types);
  return *position;
}

bool Graph::is_erasable(const Node& node) const {
  return node.graph_ == this && node.uses_.empty() && (node.op_ || node.constant_);
}

void Graph::link(Node& user, Values inputs) {
  user.inputs_ = std::move(inputs);
  user.use_positions_.reserve(user.inputs_.size());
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
