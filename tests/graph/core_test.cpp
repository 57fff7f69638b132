// Layouts, expressions, constants and the choice of storage types.

#include <cmath>
#include <limits>
#include <numeric>

#include "graph/numerics/precision.h"
#include "graph/operators/matmul.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "graph/tensors/layout.h"
#include "inferfuse/error.h"
#include "runtime/backends/passes.h"
#include "tests/fixtures/test_graph.h"

namespace inferfuse {
namespace {

using Numbers = std::vector<double>;
using enum DataType;

/// Where each element lies, in row-major order.
Shape positions(const Layout& layout) {
  Shape all;
  Shape index(layout.rank());
  do {
    all.push_back(std::inner_product(index.begin(), index.end(), layout.strides.begin(), layout.offset));
  } while (next_index(index, layout.shape));
  return all;
}

/// Some view of a buffer of 120 elements.
Layout random_layout(TestGraph& random) {
  Layout layout = Layout::dense({int64, {4, 1, 6, 5}});
  for (std::int64_t step = random.between(0, 3); step > 0; --step) {
    const std::int64_t axis = random.between(0, 3);
    const std::int64_t size = layout.shape[axis];
    Axes order = all_axes(4);
    std::swap(order[axis], order[random.between(0, 3)]);
    Shape repeated = layout.shape;
    if (size == 1) repeated[axis] = 2;
    const std::array choices{layout.transposed(order), layout.sliced(axis, size - 1, size, -1),
                             layout.sliced(axis, 0, (size + 1) / 2, 2), layout.broadcast(repeated)};
    layout = choices.at(random.between(0, 3));
  }
  return layout;
}

Shape random_factors(TestGraph& random, std::int64_t count) {
  Shape shape;
  while (count > 1) {
    const std::int64_t factor = random.between(1, count);
    if (count % factor != 0) continue;
    shape.push_back(factor);
    count /= factor;
  }
  return shape;
}

TEST(Layout, ChannelsLastPadsOnlyTheChannels) {
  const Layout layout = Layout::ordered({float16, {2, 3, 4, 5}}, channels_last(4), 8);
  EXPECT_EQ(layout.strides, (Shape{160, 1, 40, 8}));
  EXPECT_EQ(layout.order(), (Axes{0, 2, 3, 1}));
  EXPECT_FALSE(layout.is_dense());
  EXPECT_TRUE(Layout::ordered({float16, {2, 3, 1, 1}}, channels_last(4)).is_dense());
}

TEST(Layout, ViewsPickTheRightElements) {
  const Layout matrix = Layout::dense({float32, {2, 3}});
  EXPECT_EQ(positions(matrix.transposed({1, 0})), (Shape{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(positions(matrix.sliced(1, 2, 2, -2)), (Shape{2, 0, 5, 3}));
  EXPECT_EQ(positions(matrix.sliced(1, 1, 1).broadcast({1, 2, 2})), (Shape{1, 1, 4, 4}));
  EXPECT_FALSE(matrix.transposed({1, 0}).reshaped({6}));
  EXPECT_THROW(matrix.broadcast({4, 3}), Error);
}

TEST(Layout, ReshapingCoalescingAndCopyingKeepTheOrderOfElements) {
  TestGraph random;
  const Tensor buffer = make_integers({120}, all_axes(120));
  int reshapes = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const Layout layout = random_layout(random);
    const Shape expected = positions(layout);
    ASSERT_EQ(to_integers(gather_elements(buffer.bytes().data(), layout)), expected);

    std::array pair{layout, Layout::dense({int64, layout.shape})};
    coalesce(pair);
    ASSERT_EQ(positions(pair[0]), expected);
    ASSERT_EQ(positions(pair[1]), all_axes(std::ssize(expected)));

    const std::optional<Layout> reshaped = layout.reshaped(random_factors(random, std::ssize(expected)));
    ASSERT_TRUE(reshaped || !layout.is_dense());
    if (!reshaped) continue;
    ASSERT_EQ(positions(*reshaped), expected);
    reshapes += layout.is_dense() ? 0 : 1;
  }
  EXPECT_GT(reshapes, 50);
}

/// The primitive on each pair of elements. A unary one has no `b`.
Numbers compute(Primitive primitive, DataType type, const Numbers& a, const Numbers& b = {}) {
  Expression expression;
  std::vector steps{expression.operand(0, type)};
  std::vector operands{make_tensor(type, {std::ssize(a)}, a)};
  if (!b.empty()) {
    steps.push_back(expression.operand(1, type));
    operands.push_back(make_tensor(type, {std::ssize(b)}, b));
  }
  expression.apply(primitive, steps);
  return to_doubles(interpret(expression, operands, {std::ssize(a)}));
}

TEST(Expression, IntegersWrapAndNeverTrap) {
  const double lowest = -std::exp2(63);
  EXPECT_EQ(compute(Primitive::add, int8, {127, -128}, {1, -1}), (Numbers{-128, 127}));
  EXPECT_EQ(compute(Primitive::div, int64, {-7, 7, lowest}, {2, 0, -1}), (Numbers{-3, 0, lowest}));
  EXPECT_EQ(compute(Primitive::rem, int64, {-7, 7, lowest}, {2, 0, -1}), (Numbers{-1, 0, 0}));
  EXPECT_EQ(compute(Primitive::pow, int32, {3, 2, -1}, {4, -1, -3}), (Numbers{81, 0, -1}));
  EXPECT_EQ(compute(Primitive::shift_left, uint8, {3, 1, 1}, {7, 8, 200}), (Numbers{128, 0, 0}));
  EXPECT_EQ(compute(Primitive::shift_right, int8, {-8, -8, 8}, {1, 100, 100}), (Numbers{-4, -1, 0}));
  EXPECT_EQ(compute(Primitive::bit_not, boolean, {0, 1}), (Numbers{1, 0}));
}

TEST(Expression, FloatsPropagateNanAndRoundToEven) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (const Primitive primitive : {Primitive::min, Primitive::max}) {
    for (const double result : compute(primitive, float32, {nan, 1}, {1, nan})) EXPECT_TRUE(std::isnan(result));
  }
  EXPECT_EQ(compute(Primitive::less_equal, float32, {nan, 1}, {nan, 1}), (Numbers{0, 1}));
  EXPECT_EQ(compute(Primitive::round, float32, {0.5, 1.5, -2.5}), (Numbers{0, 2, -2}));
  EXPECT_EQ(compute(Primitive::sigmoid, float32, {-1000, 0, 1000}), (Numbers{0, 0.5, 1}));
}

TEST(Expression, ShortFloatsRoundOnlyAtACast) {
  for (const bool with_cast : {false, true}) {
    Expression expression;
    const int x = expression.operand(0, float16);
    int sum = expression.apply(Primitive::add, std::array{x, expression.literal(1, float16)});
    if (with_cast) sum = expression.cast(sum, float16);
    expression.apply(Primitive::sub, std::array{sum, x});
    EXPECT_EQ(to_doubles(interpret(expression, std::array{make_tensor(float16, {}, {2048})}, {})),
              Numbers{with_cast ? 0.0 : 1.0});
  }
}

TEST(Expression, SharesEqualStepsAndChecksTypes) {
  Expression expression;
  const auto power = [&] { return expression.apply(Primitive::exp, std::array{expression.operand(0, float32)}); };
  const int square = expression.apply(Primitive::mul, std::array{power(), power()});
  EXPECT_EQ(to_string(expression), "t1 = exp(x0); mul(t1, t1)");
  const int integer = expression.operand(1, int32);
  EXPECT_THROW(expression.apply(Primitive::add, std::array{square, integer}), Error);
  EXPECT_THROW(expression.apply(Primitive::add, std::array{square}), Error);
  EXPECT_THROW(expression.apply(Primitive::exp, std::array{integer}), Error);
  EXPECT_THROW(expression.apply(Primitive::select, std::array{square, square, square}), Error);
}

TEST(Expression, BroadcastsAcrossTheInterpretersBlocks) {
  TestGraph test;
  const Value rows = test.input(make_integers({301, 1}, all_axes(301)));
  test.graph.set_outputs({rows * 211 + test.input(make_integers({211}, all_axes(211)))});
  EXPECT_TRUE(to_integers(evaluate(test.graph, test.inputs)[0]) == all_axes(301 * 211));
}

TEST(Constant, LongRecipesFoldAndTheirDigestsTellThemApart) {
  Graph graph;
  const Value ramp = constant(graph, make_integers({5000}, all_axes(5000)));
  EXPECT_EQ((ramp + 1).constant()->digest(), (ramp + 1).constant()->digest());
  EXPECT_NE((ramp + 1).constant()->digest(), (ramp + 2).constant()->digest());
  // Evaluated as a tree, this would take 2^60 steps.
  Value doubled = ramp;
  for (int i = 0; i < 60; ++i) doubled = doubled + -(-doubled);
  EXPECT_EQ(to_integers(doubled.constant()->value())[3], std::int64_t{3} << 60);
}

class Precision : public testing::Test, public TestGraph {
 protected:
  Value product() { return apply(MatMul(), {input({4, 4}), weights({4, 4})}); }

  /// The type of `value` when something other than a product reads it.
  DataType stored(Value value, DataType narrow = float16) {
    graph.set_outputs({-value});
    return choose_storage_types(graph, narrow).at(value);
  }
};

TEST_F(Precision, ProductsAndTameStepsAfterThemAreNarrow) {
  EXPECT_EQ(stored(product()), float16);
  EXPECT_EQ(stored(product(), bfloat16), bfloat16);
  EXPECT_EQ(stored(product(), float32), float32);
  EXPECT_EQ(stored(max(product() * 2 + weights({4}), 0)), float16);
  EXPECT_EQ(stored(tanh(input({4}))), float16);
  EXPECT_EQ(stored(transpose(product(), {1, 0})), float16);
  EXPECT_EQ(stored(apply(Reduce(Reduce::Kind::mean, {1}), {product()})), float16);
}

TEST_F(Precision, WhatMayOverflowStaysWide) {
  const Value x = product();
  const Value mask = constant(graph, make_tensor(float32, {4}, {0, 0, 0, std::numeric_limits<float>::lowest()}));
  for (const Value value : {exp(x), x * x, pow(x, 3), x * 1e4, x / 1e-4, 1 / x, x + mask, x + input({4}),
                            apply(Reduce(Reduce::Kind::sum, {1}), {x})}) {
    EXPECT_EQ(stored(value), float32) << value.node->op()->attributes();
  }
}

TEST_F(Precision, TheModelsEdgesAndOtherTypesKeepTheirTypes) {
  const Value result = product();
  const Value indices = cast(product(), int32);
  graph.set_outputs({reshape(result, {16}), -indices});
  const StorageTypes storage = choose_storage_types(graph, float16);
  for (const Value value : {result, result.node->input(0), result.node->input(1)})
    EXPECT_EQ(storage.at(value), float32);
  EXPECT_EQ(storage.at(indices), int32);
}

TEST_F(Precision, WhatAProductReadsIsNarrowInAFusedGraphToo) {
  const Value probabilities = apply(Softmax({1}), {input({4, 4})});
  graph.set_outputs({tanh(apply(MatMul(), {transpose(probabilities, {1, 0}), weights({4, 4})}))});
  optimise(graph, cpu_passes(), {});
  ASSERT_EQ(kernel_names(graph), (std::vector<std::string>{"softmax", "matmul+pointwise"}));
  EXPECT_EQ(choose_storage_types(graph, float16).at(probabilities), float16);
}

}  // namespace
}  // namespace inferfuse
