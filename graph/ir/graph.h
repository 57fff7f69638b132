#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <typeinfo>
#include <vector>

#include "graph/ir/constant.h"
#include "graph/ir/operator.h"

namespace inferfuse {

class Graph;
class Node;

/// One result of a node.
struct Value {
  Node* node = nullptr;
  int index = 0;

  auto operator<=>(const Value&) const = default;

  const SizedType& sized_type() const;
  DataType element() const { return sized_type().element; }
  const Sizes& sizes() const { return sized_type().shape; }
  std::int64_t rank() const { return std::ssize(sizes()); }
  /// These two pin its sizes, so a plan whose making calls them serves only one shape of this value.
  const TensorType& type(std::source_location place = std::source_location::current()) const;
  const Shape& shape(std::source_location place = std::source_location::current()) const { return type(place).shape; }
  /// Null unless the value is a constant.
  const Constant* constant() const;
  Graph& graph() const;
};

using Values = std::vector<Value>;

/// Input number `slot` of `user`.
struct Use {
  Node* user;
  int slot;

  Value value() const;
};

/// Positions of nodes in the imported model, sorted.
using Origins = std::vector<int>;

/// An operator applied to values. A node without an operator is a graph input, a constant or the graph's sink.
class Node {
 public:
  const OperatorPtr& op() const { return op_; }
  /// The operator if it is a T, else null.
  template <class T>
  const T* as() const {
    const Operator* op = op_.get();
    // Planning asks this very often, and comparing types is far quicker than searching their bases.
    if constexpr (std::is_final_v<T>) {
      return op != nullptr && typeid(*op) == typeid(T) ? static_cast<const T*>(op) : nullptr;
    } else {
      return dynamic_cast<const T*>(op);
    }
  }

  const Values& inputs() const { return inputs_; }
  Value input(std::size_t slot) const { return inputs_.at(slot); }
  const std::vector<SizedType>& sized_types() const { return sized_types_; }
  /// These two pin the sizes.
  std::vector<TensorType> input_types(std::source_location place = std::source_location::current()) const;
  const std::vector<TensorType>& types(std::source_location place = std::source_location::current()) const;
  Value output(int index = 0) const;
  Values outputs() const;
  /// The uses of all of its results, in no order. A graph output counts as a use by the sink.
  const std::vector<Use>& uses() const { return uses_; }
  /// The imported nodes whose work it does.
  const Origins& origins() const { return origins_; }
  void add_origins(const Origins& origins);
  /// Whether its results depend on free sizes and on no data, as a causal mask does. For one shape it would be
  /// constant.
  bool follows_sizes() const { return follows_sizes_; }
  /// Grows with the time of creation, and is never reused within a graph.
  std::int64_t serial() const { return serial_; }

 private:
  friend class Graph;
  friend struct Value;

  Graph* graph_ = nullptr;
  std::list<Node>::iterator position_;
  std::int64_t serial_ = 0;
  OperatorPtr op_;
  std::optional<Constant> constant_;
  Values inputs_;
  /// Where each input's Use lies in its producer's `uses_`, so that unlinking takes constant time.
  std::vector<std::size_t> use_positions_;
  std::vector<SizedType> sized_types_;
  /// Those for the request that was traced.
  std::vector<TensorType> types_;
  bool has_free_sizes_ = false;
  bool follows_sizes_ = false;
  std::vector<Use> uses_;
  Origins origins_;
};

/// A computation on tensors of known ranks and sizes. Its nodes are always in an order that can be run.
/// graph/ir/build.h has the convenient ways to add to it.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value add_input(SizedType type);
  Value add_constant(Constant constant);
  /// Applies `op`, after its shape rule has checked the inputs. Constant inputs, or empty results, give constants.
  Values add(OperatorPtr op, Values inputs);
  void set_outputs(Values outputs);
  /// The positions of the outputs that a later graph takes as coordinates: see graph/numerics/roles.h.
  void set_coordinate_outputs(std::vector<std::size_t> numbers) { coordinate_outputs_ = std::move(numbers); }
  const std::vector<std::size_t>& coordinate_outputs() const { return coordinate_outputs_; }
  /// Makes a node that takes no values the graph's last input. Whoever runs the graph then provides its one result.
  void make_input(Node& node);

  /// A copy, node for node, with other sizes. It shares the constants' data, and folds nothing.
  std::unique_ptr<Graph> with_sizes(const SizeMap& map) const;
  bool has_free_sizes() const;

  /// Makes later additions go just before `node`; null means the end.
  void insert_before(Node* node);
  /// Gives later additions these origins.
  void set_origins(Origins origins) { origins_ = std::move(origins); }

  /// Makes every user of `old` use `replacement`, which must have its type and come before those users.
  void replace_uses(Value old, Value replacement);
  /// Erases one node that nothing uses.
  void erase(Node& node);
  /// Erases `node` if nothing uses it, and then likewise what it used. Inputs stay. Returns the erased nodes' origins.
  Origins erase_if_unused(Node& node);
  /// Erases everything that no output depends on.
  void erase_unused();

  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return sink_.inputs_; }
  bool is_output(const Use& use) const { return use.user == &sink_; }
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  /// These give null past either end.
  Node* first() { return nodes_.empty() ? nullptr : &nodes_.front(); }
  Node* next(const Node& node);
  Node* previous(const Node& node);
  /// The serial that the next node will get.
  std::int64_t next_serial() const { return next_serial_; }

 private:
  Node& new_node(std::vector<SizedType> types);
  bool is_erasable(const Node& node) const;
  static void link(Node& user, Values inputs);
  static void unlink(Node& user);

  std::list<Node> nodes_;
  std::list<Node>::iterator cursor_;
  Node sink_;
  Values inputs_;
  std::vector<std::size_t> coordinate_outputs_;
  Origins origins_;
  std::int64_t next_serial_ = 0;
};

/// One line per node, such as "%3 = softmax{axes=[1]}(%2) : float32[1,10]".
std::string to_string(const Graph& graph);

/// Runs the graph by each operator's reference evaluation, and tells `after_node` of each node that it has run.
std::vector<Tensor> evaluate(const Graph& graph, Tensors inputs,
                             const std::function<void(const Node&)>& after_node = {});

}  // namespace inferfuse
