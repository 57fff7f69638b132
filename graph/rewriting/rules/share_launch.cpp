// Small pointwise work takes the time of its launch, so pieces that do not depend on each other share one. So does work
// of any size on the slices of one product, such as a prompt's queries, keys and values.
#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/matmul.h"
#include "graph/operators/moments.h"
#include "graph/operators/update.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

constexpr std::int64_t max_shared_elements = 1 << 15;
constexpr std::size_t max_pieces = 6;
/// Looking further would take quadratic time.
constexpr int max_nodes_ahead = 96;

bool is_small_work(Value result) {
  return result.sizes().are_constant() && element_count(result.sizes()) <= max_shared_elements;
}

bool is_view_of_slice(Value part) {
  while (part.node->as<View>() != nullptr && part.node->as<Slice>() == nullptr) part = part.node->input(0);
  return part.node->as<Slice>() != nullptr;
}

/// Whether appending or concatenating `part` takes a copy, since its producer cannot leave a slice in another place.
bool is_copied_slice(Value part) { return part.node->uses().size() == 1 && is_view_of_slice(part); }

/// The matrix product of whose result the node reads a slice; null if there is none.
const Node* sliced_product(const Node& node) {
  for (const Value input : node.inputs()) {
    const Node& source = *behind_views(input).node;
    if (is_view_of_slice(input) && (leading<MatMul>(source) != nullptr || leading<Standardise>(source) != nullptr))
      return &source;
  }
  return nullptr;
}

/// Gathers pieces of work into one body, whose inputs all lie before the root.
class SharedBody {
 public:
  explicit SharedBody(Graph& graph) : graph_(graph) {}

  /// Is told of each node from the root on. Those that are no views or constants stay where they are.
  void pass(const Node& node) {
    const bool moves = node.op() == nullptr ? node.output().constant() != nullptr
                                            : node.as<View>() != nullptr && is_at_hand(node.input(0));
    (moves ? movable_ : later_).insert(&node);
  }

  bool is_at_hand(Value value) const { return !later_.contains(value.node); }
  std::size_t size() const { return results_.size(); }

  /// `result` is to be replaced.
  void add(const OperatorPtr& op, Values inputs, Value result) {
    for (Value& input : inputs) input = inside(input);
    results_.push_back(body_->add(op, inputs)[0]);
    region_.outputs.push_back(result);
  }

  Region finish() {
    body_->set_outputs(results_);
    for (Value& input : region_.inputs) input = moved_up(input);
    region_.body = body_;
    return region_;
  }

 private:
  Value inside(Value value) {
    const auto [entry, is_new] = copies_.try_emplace(value);
    if (!is_new) return entry->second;
    if (const Constant* constant = value.constant()) return entry->second = body_->add_constant(*constant);
    region_.inputs.push_back(value);
    return entry->second = body_->add_input(value.sized_type());
  }

  Value moved_up(Value value) const {
    // A slice that is replaced must not be read by its replacement.
    if (!movable_.contains(value.node) && std::ranges::count(region_.outputs, value) == 0) return value;
    if (const Constant* constant = value.constant()) return graph_.add_constant(*constant);
    return graph_.add(value.node->op(), {moved_up(value.node->input(0))})[0];
  }

  Graph& graph_;
  std::set<const Node*> movable_;
  std::set<const Node*> later_;
  std::shared_ptr<Graph> body_ = std::make_shared<Graph>();
  std::map<Value, Value> copies_;
  Values results_;
  Region region_;
};

OperatorPtr identity_of(DataType type) {
  Expression identity;
  identity.operand(0, type);
  return std::make_shared<Pointwise>(identity);
}

}  // namespace

Patch share_launch(const Site& site) {
  const bool appends = site.root.as<Append>() != nullptr;
  if (!site.options.fuse || (!appends && site.root.as<Pointwise>() == nullptr)) return {};
  const bool is_small = is_small_work(appends ? site.root.input(1) : site.root.output());
  const Node* product = sliced_product(site.root);
  if (!is_small && product == nullptr) return {};
  const auto belongs = [&](const Node& node, Value result) {
    return is_small ? is_small_work(result) : sliced_product(node) == product;
  };
  Graph& graph = site.root.output().graph();
  SharedBody body(graph);
  const auto is_at_hand = [&](Value value) { return body.is_at_hand(value); };
  const Node* node = &site.root;
  for (int i = 0; i < max_nodes_ahead && node != nullptr && body.size() < max_pieces; ++i, node = graph.next(*node)) {
    if (node->as<Pointwise>() != nullptr && belongs(*node, node->output()) && site.may_join(*node) &&
        !overlap(node->origins(), site.options.keep_float32) && std::ranges::all_of(node->inputs(), is_at_hand)) {
      body.add(node->op(), node->inputs(), node->output());
    } else if (node->as<Append>() != nullptr) {
      const Value part = node->input(1);
      if (is_at_hand(part) && belongs(*node, part) && is_copied_slice(part))
        body.add(identity_of(part.element()), {part}, part);
    } else if (node->as<Concat>() != nullptr && product != nullptr) {
      // A rotary embedding may leave some of each head as it is.
      for (const Value part : node->inputs()) {
        if (is_at_hand(part) && is_copied_slice(part) && behind_views(part).node == product && body.size() < max_pieces)
          body.add(identity_of(part.element()), {part}, part);
      }
    }
    body.pass(*node);
  }
  if (body.size() < 2) return {};
  const Region region = body.finish();
  return site.has_kernel(*region.body) ? replace_region(site, region) : Patch{};
}

}  // namespace inferfuse::rules
