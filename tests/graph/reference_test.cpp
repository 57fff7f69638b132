// The operators' reference evaluations against values worked out on paper, and their shape rules.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "graph/operators/conv.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "inferfuse/error.h"
#include "tests/graph/reference_support.h"

namespace inferfuse {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::IsNan;

/// 1, 2, 3, ...
Tensor counting(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), 1);
  return floats(shape, values);
}

void infer(const Operator& op, const std::vector<Tensor>& inputs) { op.result_types(types_of(inputs)); }

TEST(ConvReference, PadsAndStrides) {
  const WindowAxis axis{.size = 2, .stride = 2, .pad_before = 1};
  EXPECT_THAT(run(Conv({axis, axis}), {counting({1, 1, 3, 3}), counting({1, 1, 2, 2})}),
              ElementsAre(4, 2 * 3 + 3 * 4, 4 * 2 + 7 * 4, 5 + 6 * 2 + 8 * 3 + 9 * 4));
}

TEST(ConvReference, KeepsGroupsAndImagesApart) {
  EXPECT_THAT(run(Conv({{.size = 2, .dilation = 2}}, 2), {counting({2, 2, 3}), counting({2, 1, 2})}),
              ElementsAre(1 + 3 * 2, 4 * 3 + 6 * 4, 7 + 9 * 2, 10 * 3 + 12 * 4));
}

TEST(ConvReference, SumsChannelsAtEveryPosition) {
  const std::vector<double> result = run(Conv(Window(1)), {counting({1, 2, 37}), floats({1, 2, 1}, {2, -1})});
  for (int i = 0; i < 37; ++i) EXPECT_EQ(result.at(i), 2 * (i + 1) - (i + 38));
}

TEST(ConvReference, RefusesMalformedWindowsAndWeights) {
  const std::vector<Tensor> inputs{counting({1, 2, 3}), counting({2, 2, 2})};
  EXPECT_EQ(Conv({{.size = 2}}, 1).operations(types_of(inputs)), 32);
  for (const WindowAxis axis : {WindowAxis{2, 0}, {2, 1, 0}, {2, 1, 3}, {2, 1, INT64_MAX}, {2, 1, 1, -1}, {3}}) {
    EXPECT_THROW(infer(Conv({axis}), inputs), Error) << to_string(Window{axis});
  }
  for (const int groups : {0, 2, 3}) EXPECT_THROW(infer(Conv({{.size = 2}}, groups), inputs), Error);
  EXPECT_THROW(infer(Conv(Window(2)), inputs), Error);
}

TEST(MatMulReference, BroadcastsBatchAxes) {
  EXPECT_THAT(run(MatMul(), {counting({2, 1, 1, 2}), counting({2, 2, 1})}), ElementsAre(5, 11, 11, 25));
  EXPECT_THAT(run(MatMul(), {counting({1, 0}), counting({0, 2})}), ElementsAre(0, 0));
  EXPECT_THROW(infer(MatMul(), {counting({2, 3}), counting({2, 3})}), Error);
  EXPECT_THROW(infer(MatMul(), {counting({3}), counting({3, 1})}), Error);
}

TEST(MatMulReference, FillsEveryColumn) {
  const std::vector<double> result = run(MatMul(), {counting({2, 2}), counting({2, 19})});
  for (int i = 0; i < 19; ++i) EXPECT_EQ(result.at(19 + i), 3 * (i + 1) + 4 * (i + 20));
}

TEST(MatMulReference, IntegersWrap) {
  const Tensor a = make_tensor(DataType::int8, {1, 2}, {100, -3});
  EXPECT_THAT(run(MatMul(), {a, make_tensor(DataType::int8, {2, 1}, {2, 1})}), ElementsAre(197 - 256));
}

TEST(PoolReference, PaddingNeverWinsAndNanAlwaysDoes) {
  const Pool pool(Pool::Kind::max, {{.size = 2, .pad_before = 2}});
  EXPECT_THAT(run(pool, {floats({1, 1, 4}, {-3, -5, NAN, 1})}), ElementsAre(-INFINITY, -3, -3, IsNan(), IsNan()));
  EXPECT_THAT(run(pool, {make_tensor(DataType::int8, {1, 1, 1}, {-3})}), ElementsAre(-128, -3));
}

TEST(PoolReference, MeanCountsOnlyTheChosenPadding) {
  Pool pool(Pool::Kind::average, {{.size = 3, .stride = 3, .pad_before = 1, .pad_after = 2}});
  const Tensor x = floats({1, 1, 3}, {2, 4, 8});
  EXPECT_THAT(run(pool, {x}), ElementsAre(3, 8));
  pool.counted_before = pool.counted_after = Shape(1, 1);
  EXPECT_THAT(run(pool, {x}), ElementsAre(2, 4));
  pool.counted_after.clear();
  EXPECT_THROW(infer(pool, {x}), Error);
}

TEST(ReduceReference, CombinesAxesThatAreApart) {
  const Tensor x = counting({2, 2, 2});
  EXPECT_THAT(run(Reduce(Reduce::Kind::sum, {0, 2}), {x}), ElementsAre(14, 22));
  EXPECT_THAT(run(Reduce(Reduce::Kind::mean, {0, 2}), {x}), ElementsAre(3.5, 5.5));
  EXPECT_THAT(run(Reduce(Reduce::Kind::product, {0, 2}), {x}), ElementsAre(60, 672));
  EXPECT_THAT(run(Reduce(Reduce::Kind::min, {0, 2}), {x}), ElementsAre(1, 3));
  EXPECT_THAT(run(Reduce(Reduce::Kind::max, {0}), {floats({3}, {1, NAN, 2})}), ElementsAre(IsNan()));
  for (const Axes& axes : {Axes{2, 0}, {1, 1}, {3}, {-1}}) {
    EXPECT_THROW(infer(Reduce(Reduce::Kind::sum, axes), {x}), Error);
  }
}

TEST(ReduceReference, NoElementsGiveTheIdentity) {
  EXPECT_THAT(run(Reduce(Reduce::Kind::product, {0}), {counting({0})}), ElementsAre(1));
  EXPECT_THAT(run(Reduce(Reduce::Kind::mean, {0}), {counting({0})}), ElementsAre(IsNan()));
  EXPECT_THAT(run(Reduce(Reduce::Kind::mean, {0}), {Tensor(DataType::int32, {0})}), ElementsAre(0));
  EXPECT_THAT(run(Reduce(Reduce::Kind::min, {0}), {Tensor(DataType::int8, {0})}), ElementsAre(127));
  EXPECT_THAT(run(Reduce(Reduce::Kind::max, {0}), {Tensor(DataType::boolean, {0})}), ElementsAre(0));
}

TEST(SoftmaxReference, SurvivesLargeInputs) {
  const Tensor x = floats({2, 2}, {1000, 0, 1000, -INFINITY});
  EXPECT_THAT(run(Softmax({0}), {x}), ElementsAre(0.5, 1, 0.5, 0));
  EXPECT_THAT(run(Softmax({1}, true), {x}), ElementsAre(0, -1000, 0, -INFINITY));
}

TEST(NormReference, CentresOnRequest) {
  EXPECT_THAT(run(Norm({0}, 7), {floats({2, 2}, {1, 5, 7, 5})}), ElementsAre(-0.75, 0, 0.75, 0));
  EXPECT_THAT(run(Norm({0}, 0, false), {floats({2}, {1, 7})}),
              ElementsAre(DoubleNear(0.2, 1e-7), DoubleNear(1.4, 1e-7)));
}

TEST(PadReference, SurroundsTheInput) {
  const std::vector<Tensor> inputs{counting({1, 2}), floats({}, {9})};
  EXPECT_THAT(run(Pad({1, 0}, {0, 1}), inputs), ElementsAre(9, 9, 9, 1, 2, 9));
  EXPECT_THROW(infer(Pad({-1, 0}, {0, 0}), inputs), Error);
  EXPECT_THROW(infer(Pad({INT64_MAX, 0}, {0, 0}), inputs), Error);
  EXPECT_THROW(infer(Pad({1}, {1}), inputs), Error);
}

TEST(GatherReference, CountsNegativeIndicesFromTheEnd) {
  EXPECT_THAT(run(Gather(1), {counting({2, 3}), make_integers({2, 1}, {-1, 0})}), ElementsAre(3, 1, 6, 4));
  for (const int index : {3, -4}) EXPECT_THROW(run(Gather(0), {counting({3}), make_integers({}, {index})}), Error);
}

}  // namespace
}  // namespace inferfuse
