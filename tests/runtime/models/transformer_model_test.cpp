// Norms, GELU and attention, node for node as PyTorch's exporters and tf2onnx write them.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "graph/tensors/element.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

using enum DataType;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr std::int64_t batch = 2, length = 20, heads = 2, width = 32;
const Shape tokens{batch, length, heads* width};

class Transformers : public testing::Test, public TestModel {
 protected:
  Name add(const Name& a, const Name& b) { return node("Add", {a, b}); }
  Name sub(const Name& a, const Name& b) { return node("Sub", {a, b}); }
  Name mul(const Name& a, const Name& b) { return node("Mul", {a, b}); }
  Name reshape(const Name& x, const Shape& shape) { return node("Reshape", {x, integers(shape)}); }
  Name transpose(const Name& x, const Shape& order) { return node("Transpose", {x}, {{"perm", order}}); }
  Name mean(const Name& x) { return node("ReduceMean", {x}, {{"axes", Shape{-1}}}); }
  Name root_mean(const Name& squares) { return node("Sqrt", {add(mean(squares), number(1e-5))}); }
  Name features() { return initializer(draw(float32, {tokens[2]}, 0.5, 1.5)); }
  Name project(const Name& x) {
    return node("MatMul", {x, initializer(draw(float32, {tokens[2], tokens[2]}, -0.2, 0.2))});
  }
  /// [batch, length, heads, width]
  Name in_heads(const Name& x) { return reshape(project(x), {batch, length, heads, width}); }

  Name scores(const Name& x) {
    const Name factor = number(std::pow(width, -0.25));
    return node("MatMul",
                {mul(transpose(in_heads(x), {0, 2, 1, 3}), factor), mul(transpose(in_heads(x), {0, 2, 3, 1}), factor)});
  }
  Name mix(const Name& weights, const Name& x) {
    return node("MatMul", {weights, transpose(in_heads(x), {0, 2, 1, 3})});
  }

  /// Hides some keys of the first sequence, and all of the second.
  Name mask(double penalty) {
    std::vector<double> visible(batch * length);
    std::fill_n(visible.begin(), 13, 1);
    return node("Where", {feed(make_tensor(boolean, {batch, 1, 1, length}, visible)), number(0), number(penalty)});
  }

  void expect_one_norm(const Name& y) {
    output(y);
    EXPECT_THAT(operations(expect_right_everywhere(1e-5)), ElementsAre(StartsWith("norm")));
  }
  void expect_one_attention(const Name& y) {
    output(y);
    EXPECT_THAT(operations(expect_right_everywhere(1e-2, Precision::fp16)), Contains(HasSubstr("softmax+matmul")));
    EXPECT_THAT(operations(expect_right_everywhere(1e-5)), Contains(HasSubstr("softmax+matmul")));
  }
};

TEST_F(Transformers, LayerNormOfTorchScript) {
  const Name x = feed(draw(float32, tokens));
  const Name centred = sub(x, mean(x));
  expect_one_norm(
      add(mul(node("Div", {centred, root_mean(node("Pow", {centred, number(2)}))}), features()), features()));
}

TEST_F(Transformers, RmsNormOfDynamo) {
  const Name x = feed(draw(float32, tokens));
  expect_one_norm(mul(features(), mul(x, node("Reciprocal", {root_mean(node("Pow", {x, number(2)}))}))));
}

TEST_F(Transformers, RmsNormWithAPowerAndTheGainFirst) {
  const Name x = feed(draw(float32, tokens));
  expect_one_norm(mul(mul(features(), x), node("Pow", {add(mean(mul(x, x)), number(1e-5)), number(-0.5)})));
}

TEST_F(Transformers, LayerNormThatTensorFlowMultipliesOut) {
  const Name x = feed(draw(float32, tokens));
  const Name average = node("GlobalAveragePool", {x});
  const Name centred = sub(x, average);
  const Name scale = mul(node("Reciprocal", {root_mean(mul(centred, centred))}), features());
  expect_one_norm(add(mul(x, scale), sub(features(), mul(average, scale))));
}

TEST_F(Transformers, LayerNormThatKerasMultipliesOut) {
  const Name x = feed(draw(float32, tokens));
  const Name average = mean(x);
  const Name centred = sub(x, average);
  const Name scale = mul(node("Reciprocal", {root_mean(mul(centred, centred))}), features());
  expect_one_norm(add(mul(x, scale), add(mul(node("Neg", {average}), scale), features())));
}

TEST_F(Transformers, LayerNormThatKerasMakesOfABatchNorm) {
  constexpr std::int64_t rows = batch * length;
  const Shape axes{0, 2, 3};
  const Name x = reshape(feed(draw(float32, tokens)), {1, rows, tokens[2], 1});
  const Name average = node("ReduceMean", {x}, {{"axes", axes}});
  const Name squares = node("ReduceSumSquare", {sub(x, average)}, {{"axes", axes}, {"keepdims", 0}});
  const Names operands{x, initializer(draw(float32, {rows}, 1, 1)), initializer(Tensor(float32, {rows})),
                       node("Squeeze", {average, integers(axes)}), node("Div", {squares, number(heads * width)})};
  expect_one_norm(add(mul(reshape(node("BatchNormalization", operands), tokens), features()), features()));
}

TEST_F(Transformers, StatisticsThatMeetOtherRowsAreNoNorm) {
  const Name x = feed(draw(float32, {6, 6}));
  const Name squares = node("ReduceMean", {mul(x, x)}, {{"axes", Shape{1}}, {"keepdims", 0}});
  output(node("Div", {x, node("Sqrt", {add(squares, number(1e-5))})}));
  EXPECT_THAT(operations(expect_right_everywhere(1e-5)), Each(Not(HasSubstr("norm"))));
}

TEST_F(Transformers, GeluInAnyFormIsAnEpilogue) {
  Name x = project(feed(draw(float32, tokens)));
  x = project(mul(mul(x, add(node("Erf", {node("Div", {x, number(std::numbers::sqrt2)})}), number(1))), number(0.5)));
  x = project(mul(mul(number(0.5), x), sub(number(1), node("Erf", {mul(node("Neg", {x}), number(std::sqrt(0.5)))}))));
  const Name cubic = add(x, mul(number(0.044715), node("Pow", {x, number(3)})));
  output(mul(mul(number(0.5), x), add(number(1), node("Tanh", {mul(number(0.79788456), cubic)}))));
  EXPECT_THAT(operations(expect_right_everywhere(1e-4)), AllOf(Each("matmul+pointwise"), testing::SizeIs(3)));
}

TEST_F(Transformers, AttentionWithAMaskOfTheLowestFloat) {
  const Name x = feed(draw(float32, tokens));
  expect_one_attention(mix(node("Softmax", {add(scores(x), mask(std::numeric_limits<float>::lowest()))}), x));
}

TEST_F(Transformers, AttentionThatPyTorchGuardsAgainstHiddenRows) {
  const Name x = feed(draw(float32, tokens));
  const Name weights = node("Softmax", {add(scores(x), mask(-std::numeric_limits<double>::infinity()))});
  expect_one_attention(mix(node("Where", {node("IsNaN", {weights}), number(0), weights}), x));
}

TEST_F(Transformers, PyTorchsGuardAlsoClearsNaNsOfTheScores) {
  const Name x = feed(draw(float32, tokens));
  std::vector<double> bias(batch * length);
  bias[3] = NAN;
  bias[length + 5] = INFINITY;
  const Name weights = node("Softmax", {add(scores(x), feed(make_tensor(float32, {batch, 1, length, 1}, bias)))});
  expect_one_attention(mix(node("Where", {node("IsNaN", {weights}), number(0), weights}), x));
}

TEST_F(Transformers, AMaskWhoseTrueIsAnyByteButZero) {
  Tensor visible(boolean, {256});
  for (int i = 0; i < 256; ++i) visible.bytes()[i] = static_cast<std::byte>(i);
  const Name mask = feed(visible);
  output(node("Cast", {mask}, {{"to", 1}}));
  output(node("Where", {node("Not", {mask}), number(2), number(3)}));
  expect_right_everywhere(0);
}

TEST_F(Transformers, AGuardedSoftmaxAlone) {
  const Name weights =
      node("Softmax", {feed(make_tensor(float32, {4, 2}, {1, 2, NAN, 0, INFINITY, 0, -INFINITY, -INFINITY}))});
  output(node("Where", {node("IsNaN", {weights}), number(0), weights}));
  EXPECT_THAT(operations(expect_right_everywhere(1e-5)), ElementsAre("softmax"));
}

TEST_F(Transformers, AttentionOverAStaticCacheWithQueriesThatSeeNothing) {
  const Name x = feed(draw(float32, tokens));
  const Name mask = feed(draw(float32, {batch, 1, 1, length}));
  const Name lengths = feed(make_integers({batch}, {length, 5}));
  expect_one_attention(node(
      "Attention", {project(x), project(x), project(x), mask, "", "", lengths},
      {{"q_num_heads", heads}, {"kv_num_heads", heads}, {"is_causal", 1}, {"softcap", 2.0F}, {"left_window_size", 7}}));
}

TEST_F(Transformers, LogProbabilitiesKeepTheirDigitsNearZero) {
  for (const std::int64_t classes : {3, 300}) {
    std::vector<double> logits(32 * classes, -25);
    for (std::int64_t row = 0; row < 32; ++row) logits[row * classes + 1] = 0;
    const Name logarithms = node("LogSoftmax", {feed(make_tensor(float32, {32, classes}, logits))}, {{"axis", 1}});
    const double expected = -std::exp(-25) * static_cast<double>(classes - 1);
    output(mul(node("Gather", {logarithms, integers({1})}, {{"axis", 1}}), number(1 / expected)));
  }
  expect_right_everywhere(1e-4);
}

TEST_F(Transformers, AttentionWithItsHeadsInTheBatch) {
  const Name x = feed(draw(float32, tokens));
  const auto stacked = [&] { return reshape(transpose(in_heads(x), {0, 2, 1, 3}), {batch * heads, length, width}); };
  const Name products = node("MatMul", {mul(stacked(), number(0.25)), transpose(stacked(), {0, 2, 1})});
  const Name weights = node("Softmax", {add(reshape(products, {batch, heads, length, length}), mask(-8))});
  expect_one_attention(node("MatMul", {reshape(weights, {batch * heads, length, length}), stacked()}));
}

TEST_F(Transformers, AttentionWithItsHeadsInTheBatchExceptForTheMask) {
  const Name x = feed(draw(float32, tokens));
  const auto stacked = [&] { return reshape(transpose(in_heads(x), {0, 2, 1, 3}), {batch * heads, length, width}); };
  const Name products = node("MatMul", {mul(stacked(), number(0.25)), transpose(stacked(), {0, 2, 1})});
  const Name masked = add(reshape(products, {batch, heads, length, length}), mask(-8));
  const Name weights = node("Softmax", {reshape(masked, {batch * heads, length, length})});
  expect_one_attention(node("MatMul", {weights, stacked()}));
}

TEST_F(Transformers, AttentionWithABiasWhileItsHeadsAreInTheBatch) {
  const Name x = feed(draw(float32, tokens));
  const auto stacked = [&] { return reshape(transpose(in_heads(x), {0, 2, 1, 3}), {batch * heads, length, width}); };
  const Name products = mul(node("MatMul", {stacked(), transpose(stacked(), {0, 2, 1})}), number(0.25));
  const Name biased = add(products, feed(draw(float32, {batch * heads, 1, length})));
  const Name weights = node("Softmax", {add(reshape(biased, {batch, heads, length, length}), mask(-8))});
  expect_one_attention(node("MatMul", {reshape(weights, {batch * heads, length, length}), stacked()}));
}

TEST_F(Transformers, AttentionWithABiasForTheKeysRowsAndOneForTheirColumns) {
  const Name x = feed(draw(float32, tokens));
  const Name by_rows = add(reshape(scores(x), {batch * heads, length, 4, 5}), feed(draw(float32, {length, 4, 1})));
  const Name biased = add(by_rows, feed(draw(float32, {batch * heads, length, 1, 5})));
  expect_one_attention(mix(node("Softmax", {reshape(biased, {batch, heads, length, length})}), x));
}

TEST_F(Transformers, MultiheadAttentionOfPyTorchCopiesNoHead) {
  constexpr std::int64_t features = heads * width;
  const Name x = feed(draw(float32, {length, batch, features}));
  const auto stacked = [&](const Shape& order) {
    return transpose(reshape(project(x), {length, batch * heads, width}), order);
  };
  const Name padding = node("Expand", {feed(draw(float32, {batch, 1, 1, length})), integers({1, heads, 1, 1})});
  const Name products = node("MatMul", {mul(stacked({1, 0, 2}), number(0.25)), stacked({1, 2, 0})});
  const Name masked = add(products, mul(reshape(padding, {batch * heads, 1, length}), number(1)));
  const Name mixed = node("MatMul", {node("Softmax", {masked}), stacked({1, 0, 2})});
  output(project(reshape(transpose(mixed, {1, 0, 2}), {length * batch, features})));
  EXPECT_THAT(operations(expect_right_everywhere(1e-5)),
              ElementsAre(StartsWith("matmul"), HasSubstr("softmax+matmul"), "matmul"));
}

TEST_F(Transformers, ARotaryEmbeddingOfNeighboursInPartOfAHeadTakesOneLaunch) {
  const Name x = feed(draw(float32, tokens));
  const auto part = [&](const Name& head, std::int64_t start, std::int64_t end, std::int64_t step) {
    return node("Slice", {head, integers({start}), integers({end}), integers({3}), integers({step})});
  };
  const auto column = [&](const Name& numbers) { return node("Unsqueeze", {numbers, integers({4})}); };
  const Name cosines = initializer(draw(float32, {length, 1, 16}));
  const Name sines = initializer(draw(float32, {length, 1, 16}));
  const auto rotated = [&](const Name& head) {
    const Name front = part(head, 0, 16, 1);
    const Name pairs =
        node("Concat", {column(node("Neg", {part(front, 1, 16, 2)})), column(part(front, 0, 16, 2))}, {{"axis", 4}});
    const Name turned = add(mul(front, cosines), mul(reshape(pairs, {batch, length, heads, 16}), sines));
    return node("Concat", {turned, part(head, 16, width, 1)}, {{"axis", 3}});
  };
  const Name products =
      node("MatMul", {transpose(rotated(in_heads(x)), {0, 2, 1, 3}), transpose(rotated(in_heads(x)), {0, 2, 3, 1})});
  output(mix(node("Softmax", {products}), x));
  expect_right_everywhere(1e-2, Precision::fp16);
  EXPECT_THAT(operations(expect_right_everywhere(1e-5)),
              ElementsAre(StartsWith("matmul"), StartsWith("pointwise"), HasSubstr("softmax+matmul")));
}

TEST_F(Transformers, WeightsThatAreRoundedFinelyKeepTheirScale) {
  const Name x = feed(draw(float32, tokens));
  const Name steps = node("Round", {mul(node("Softmax", {mul(scores(x), number(64))}), number(1e5))});
  const Name weights = reshape(node("Div", {steps, number(1e5)}), {batch * heads, length, length});
  output(node("MatMul", {weights, feed(draw(float32, {batch * heads, length, width}))}));
  EXPECT_THAT(operations(expect_right_everywhere(5e-2, Precision::fp16)),
              testing::Contains("matmul+pointwise+softmax+pointwise+matmul"));
}

TEST_F(Transformers, WeightsBeyondFloat16AreNotRoundedWithinAttention) {
  const Name x = feed(draw(float32, tokens));
  output(mix(node("Round", {mul(node("Softmax", {scores(x)}), number(1e5))}), x));
  EXPECT_THAT(launches(Precision::fp16), Each(Not(HasSubstr("softmax+pointwise+matmul"))));
}

TEST_F(Transformers, AttentionOfKerasInEinsums) {
  const Name x = feed(draw(float32, tokens));
  const Name products =
      node("Einsum", {in_heads(x), mul(in_heads(x), number(0.25))}, {{"equation", "aecd,abcd->acbe"}});
  expect_one_attention(node("Einsum", {in_heads(x), node("Softmax", {products})}, {{"equation", "aecd,acbe->abcd"}}));
}

TEST_F(Transformers, ALayerTakesAtMostSevenLaunches) {
  const auto norm = [&](const Name& x) { return node("LayerNormalization", {x, features(), features()}); };
  const Name x = feed(draw(float32, tokens));
  const Name mixed = mix(node("Softmax", {add(scores(x), feed(draw(float32, {batch, 1, 1, length})))}), x);
  const Name y = norm(add(x, project(reshape(transpose(mixed, {0, 2, 1, 3}), tokens))));
  output(norm(add(y, project(node("Relu", {project(y)})))));
  EXPECT_LE(expect_right_everywhere(1e-5).tasks.size(), 7);
}

TEST_F(Transformers, Float16SurvivesActivationsWhoseSquaresItCannotHold) {
  const Name x = project(feed(draw(float32, tokens, -9000, 9000)));
  const Name centred = sub(x, mean(x));
  output(project(node("Div", {centred, root_mean(mul(centred, centred))})));
  expect_right_everywhere(1e-2, Precision::fp16);
}

}  // namespace
}  // namespace inferfuse
