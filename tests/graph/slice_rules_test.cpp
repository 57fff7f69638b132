// The rule that leaves out the work on rows that a slice drops.

#include <random>

#include "graph/operators/norm.h"
#include "graph/operators/softmax.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/rewrite_fixture.h"

namespace inferfuse {
namespace {

using rules::slice_before_work;

class SliceBeforeWork : public Rewrite {};

TEST_F(SliceBeforeWork, TakesWorkThatGoesRowByRow) {
  const auto second_row = [](Value x) { return slice(x, 2, 1, 1); };
  EXPECT_TRUE(gives(slice_before_work, {second_row(project(apply(Norm({3}, 1e-5F), {image()}), 5) + weights({6, 1}))},
                    "slice norm matmul pointwise"));
  EXPECT_TRUE(gives(slice_before_work, {second_row(image() * input({4, 1, 6}))}, "slice pointwise"));
  EXPECT_TRUE(leaves(slice_before_work, {second_row(apply(Norm({2, 3}, 1e-5F), {image()}))}));
  EXPECT_TRUE(leaves(slice_before_work, {slice(project(image(), 8), 3, 0, 1)}));
  EXPECT_TRUE(leaves(slice_before_work, {slice(tanh(image()), 2, 0, 3)}));
  const Value shared = tanh(image());
  EXPECT_TRUE(leaves(slice_before_work, {second_row(shared), shared}));
}

TEST_F(SliceBeforeWork, LeavesAQuantisedProductsZeroPointAndBiasWhole) {
  Values operands{input({2, 8, 8}, DataType::int8), weights({8, 8}, DataType::int8), numbers({}, {3})};
  const auto first_row = [&] { return slice(apply(MatMul(true), operands) * 0.5, 1, 0, 1); };
  EXPECT_TRUE(gives(slice_before_work, {first_row()}, "slice matmul pointwise"));
  operands = {operands[0], weights({8, 8}, DataType::int8), numbers({}, {3}), weights({8}, DataType::int32)};
  EXPECT_TRUE(gives(slice_before_work, {first_row()}, "slice matmul pointwise"));
}

TEST_F(SliceBeforeWork, LeavesViewsOfOtherWork) {
  EXPECT_TRUE(leaves(slice_before_work, {slice(transpose(reshape(product(), {8, 6, 6}), {1, 0, 2}), 0, 1, 1)}));
  EXPECT_TRUE(leaves(slice_before_work, {slice(reshape(tanh(image()), {2, 24, 6}), 1, 1, 1)}));
}

TEST_F(SliceBeforeWork, GoesBackToTheQueriesOfALayer) {
  const Value x = input({2, 9, 8});
  const auto heads = [&] { return transpose(reshape(project(x, 8), {2, 9, 2, 4}), {0, 2, 1, 3}); };
  const Values parts{heads(), heads(), heads()};
  const Value scores = matmul(parts[0], transpose(parts[1], {0, 1, 3, 2})) * 0.01 + weights({9, 9});
  const Value mixed = matmul(apply(Softmax({3}), {scores}), parts[2]);
  const Value sum = x + project(reshape(transpose(mixed, {0, 2, 1, 3}), {2, 9, 8}), 8);
  const Value normed = apply(Norm({2}, 1e-5F), {sum});
  graph.set_outputs({slice(sum + project(tanh(project(normed, 12)) * project(normed, 12), 8), 1, 8, 1)});
  const std::vector<Tensor> before = evaluate(graph, inputs);
  rewrite(graph, std::array{Rule{"tested", slice_before_work}}, options);

  EXPECT_TRUE(is_well_formed(graph));
  EXPECT_TRUE(all_close(evaluate(graph, inputs), before, rounding));
  const auto multiplies_all_rows = [](const Node& node) {
    return node.as<MatMul>() != nullptr && node.output().shape().rbegin()[1] == 9;
  };
  // Those of the keys and the values.
  EXPECT_EQ(std::ranges::count_if(graph.nodes(), multiplies_all_rows), 2);
}

TEST_F(SliceBeforeWork, KeepsEachNodesOrigins) {
  const Value x = image();
  graph.set_origins({1});
  const Value first = project(x, 5);
  graph.set_origins({2});
  const Value second = tanh(first);
  graph.set_origins({3});
  ASSERT_TRUE(gives(slice_before_work, {slice(second, 2, 1, 1)}, "slice matmul pointwise"));
  EXPECT_EQ(graph.outputs()[0].node->origins(), Origins{2});
  EXPECT_EQ(graph.outputs()[0].node->input(0).node->origins(), Origins{1});
}

/// All sides are equal, so a cut along the wrong axis shows only in the numbers.
TEST_F(SliceBeforeWork, KeepsTheResultsOfRandomGraphs) {
  const Shape cube{8, 8, 8};
  const Value x = input(cube) * 0.25;
  std::minstd_rand random(1);
  const auto below = [&](std::size_t count) { return static_cast<std::int64_t>(random() % count); };
  int firings = 0;
  options.trace = [&](std::string_view, const Origins&, const Patch&) { ++firings; };
  for (int round = 0; round < 200; ++round) {
    Values values{x};
    const auto any = [&] { return values[below(values.size())]; };
    const std::vector<std::function<Value(Value)>> steps{
        [&](Value y) { return y + any(); },
        [&](Value y) { return y * slice(any(), below(3), 2, 1); },
        [&](Value y) { return tanh(project(y, 8) * 0.125); },
        [&](Value y) { return tanh(matmul(y, any()) * 0.125); },
        [&](Value y) { return apply(Softmax({below(3)}), {y}); },
        [&](Value y) { return apply(Norm({below(3)}, 1.0F), {y}); },
        [&](Value y) { return transpose(y, below(2) == 0 ? Axes{1, 2, 0} : Axes{0, 2, 1}); },
        [&](Value y) { return reshape(-reshape(y, below(2) == 0 ? Shape{64, 8} : Shape{4, 2, 8, 2, 4}), cube); },
        [&](Value y) { return reshape(-reshape(y, {2, 8, 32}), cube); }};
    for (int i = 0; i < 5; ++i) values.push_back(steps[below(steps.size())](values.back()));
    graph.set_outputs({x, slice(values.back(), below(3), 3, 1 + below(2), below(2) == 0 ? 2 : -3)});
    const std::vector<Tensor> before = evaluate(graph, inputs);
    rewrite(graph, std::array{Rule{"tested", slice_before_work}}, options);
    ASSERT_TRUE(is_well_formed(graph)) << round;
    ASSERT_TRUE(all_close(evaluate(graph, inputs), before, rounding)) << round;
  }
  EXPECT_GT(firings, 100);
}

}  // namespace
}  // namespace inferfuse
