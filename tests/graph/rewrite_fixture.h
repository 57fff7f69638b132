// The fixture of the tests of rewrite rules.
#pragma once

#include <set>

#include "graph/operators/matmul.h"
#include "graph/operators/pad.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/tensors/element.h"
#include "runtime/backends/passes.h"
#include "tests/fixtures/test_graph.h"

namespace inferfuse {

using testing::AssertionFailure;
using testing::AssertionResult;

constexpr double rounding = 1e-5;

inline Value matmul(Value a, Value b) { return apply(MatMul(), {a, b}); }
inline Value mean(Value x, const Axes& axes) { return apply(Reduce(Reduce::Kind::mean, axes), {x}); }
inline Value pad(Value x, const Shape& before, const Shape& after, Value fill) {
  return apply(Pad(before, after), {x, fill});
}
inline Value pool(Value x) { return apply(Pool(Pool::Kind::max, square(2, 2)), {x}); }
inline bool has_every_kernel(const Graph&) { return true; }

/// Whether each node comes after its inputs and leads to an output.
inline AssertionResult is_well_formed(const Graph& graph) {
  std::set<const Node*> seen;
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs()) {
      if (!seen.contains(input.node)) return AssertionFailure() << "a use precedes its value:\n" << to_string(graph);
    }
    if (node.op() && node.uses().empty()) return AssertionFailure() << "a node is dead:\n" << to_string(graph);
    seen.insert(&node);
  }
  return testing::AssertionSuccess();
}

/// Each assertion rewrites the graph for some outputs and then forgets them, so one test can try several variants.
class Rewrite : public testing::Test, public TestGraph {
 protected:
  /// Whether `pass` leaves the same results from these operators, which include the views.
  AssertionResult becomes(const std::function<void()>& pass, const Values& outputs, const std::string& expected) {
    graph.set_outputs(outputs);
    const std::vector<Tensor> before = evaluate(graph, inputs);
    pass();
    std::string actual;
    for (const Node& node : graph.nodes()) {
      if (node.op()) actual += (actual.empty() ? "" : " ") + node_name(node);
    }
    if (actual != expected) return AssertionFailure() << "got \"" << actual << "\":\n" << to_string(graph);
    if (AssertionResult result = is_well_formed(graph); !result) return result;
    return all_close(evaluate(graph, inputs), before, rounding);
  }

  AssertionResult gives(decltype(Rule::apply) rule, const Values& outputs, const std::string& expected) {
    AssertionResult result = becomes([&] { apply_rule(rule); }, outputs, expected);
    return result && firings_ == 0 ? AssertionFailure() << "the rule did not fire" : result;
  }

  AssertionResult leaves(decltype(Rule::apply) rule, const Values& outputs) {
    graph.set_outputs(outputs);
    graph.erase_unused();
    const std::string before = to_string(graph);
    apply_rule(rule);
    if (firings_ == 0 && to_string(graph) == before) return testing::AssertionSuccess();
    return AssertionFailure() << before << "became\n" << to_string(graph);
  }

  AssertionResult optimises_to(const Values& outputs, const std::string& expected) {
    return becomes([&] { optimise(graph, cuda_passes(), options); }, outputs, expected);
  }

  Value image() { return input({2, 4, 6, 6}); }
  Value product() { return conv(image(), 4, square(3, 1, 1)); }
  Value project(Value x, std::int64_t columns) { return matmul(x, weights({x.shape().back(), columns})); }
  Value numbers(const Shape& shape, const std::vector<double>& values) {
    return constant(graph, make_tensor(DataType::float32, shape, values));
  }

  RewriteOptions options{.has_kernel = has_every_kernel};

 private:
  void apply_rule(decltype(Rule::apply) rule) {
    firings_ = 0;
    RewriteOptions counting = options;
    counting.trace = [&](std::string_view, const Origins&, const Patch&) { ++firings_; };
    rewrite(graph, std::array{Rule{"tested", rule}}, counting);
  }

  int firings_ = 0;
};

}  // namespace inferfuse
