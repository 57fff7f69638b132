// Operators against values worked out on paper: the forms that later passes rely on, the meanings of older opsets,
// and corners that ONNX's conformance cases leave out.

#include <cmath>

#include "tests/importers/one_node.h"

namespace inferfuse::onnx_test {
namespace {

TEST(OnnxOperators, LowerToTheFormsThatRulesMatch) {
  const Tensor image = counting({1, 2, 3, 3});
  const Tensor pair = counting({2});
  const Tensor square = counting({2, 2});
  EXPECT_EQ(node("Conv", {image, counting({2, 2, 1, 1}), pair}).operators(), "conv pointwise");
  EXPECT_EQ(node("Gemm", {square, square, pair}, {{"transB", 1}, {"beta", 2.0F}}).operators(), "matmul pointwise");
  EXPECT_EQ(node("BatchNormalization", {image, pair, pair, pair, pair}).operators(), "pointwise pointwise");
  EXPECT_EQ(node("LayerNormalization", {square, pair, pair}).operators(), "norm pointwise pointwise");
  EXPECT_EQ(node("GlobalAveragePool", {image}).operators(), "reduce");
  EXPECT_EQ(node("Gather", {counting({5}), integers({-1, 2, 0})}).operators(), "slice");
  EXPECT_EQ(node("Gather", {counting({5}), integers({0, 1, 3})}).operators(), "gather");
  EXPECT_EQ(node("Resize", {image, omitted, list({1, 1, 2, 2})}).operators(), "resample resample");
  EXPECT_EQ(node("ScatterND", {counting({4}), make_integers({1, 1}, {1}), list({9})}).operators(), "concat gather");
  EXPECT_EQ(node("Dropout", {image}).operators(), "");
}

TEST(OnnxOperators, KeepTheMeaningsOfOlderOpsets) {
  const Tensor zeros(DataType::float32, {1, 2, 2});
  EXPECT_TRUE(node("Softmax", {zeros}, {}, 11).gives(floats({1, 2, 2}, {0.25, 0.25, 0.25, 0.25})));
  EXPECT_TRUE(node("Softmax", {zeros}, {{"axis", 1}}, 13).gives(floats({1, 2, 2}, {0.5, 0.5, 0.5, 0.5})));
  EXPECT_TRUE(node("Hardmax", {counting({1, 2, 2})}, {}, 11).gives(floats({1, 2, 2}, {0, 0, 0, 1})));
  EXPECT_TRUE(
      node("Add", {zeros, counting({2})}, {{"broadcast", 1}, {"axis", 1}}, 6).gives(floats({1, 2, 2}, {1, 1, 2, 2})));
  EXPECT_TRUE(node("PRelu", {floats({1, 2, 2}, {-1, -1, -1, 1}), counting({2})}, {}, 6)
                  .gives(floats({1, 2, 2}, {-1, -1, -2, 1})));
  EXPECT_TRUE(node("Clip", {counting({3})}, {{"max", 2.0F}}, 6).gives(list({1, 2, 2})));
  EXPECT_TRUE(node("Clip", {counting({3}), omitted, scalar(2)}).gives(list({1, 2, 2})));
  EXPECT_TRUE(node("Dropout", {list({3})}, {}, 7).gives_all({list({3}), list({1})}));
  EXPECT_TRUE(node("OneHot", {integer(-1), integer(2), list({0, 1})}, {}, 9).gives(list({0, 0})));
  EXPECT_TRUE(node("OneHot", {integer(-1), integer(2), list({0, 1})}, {}, 11).gives(list({0, 1})));
  EXPECT_TRUE(node("Resize", {counting({4}), list({0.6})}, {}, 10).gives(list({1, 3})));
  EXPECT_TRUE(node("Upsample", {counting({2}), list({2})}, {{"mode", "linear"}}, 9).gives(list({1, 1.5, 2, 2})));
  EXPECT_TRUE(node("GroupNormalization", {floats({1, 4}, {1, 3, 9, 5}), list({2, 3}), list({0, 10})},
                   {{"num_groups", 2}, {"epsilon", 0.0F}}, 18)
                  .gives(floats({1, 4}, {-2, 2, 13, 7})));
}

TEST(OnnxOperators, Arithmetic) {
  EXPECT_TRUE(node("Softplus", {list({-1000, 0, 1000})}).gives(list({0, std::log(2), 1000})));
  EXPECT_TRUE(node("Relu", {list({NAN, -1})}).gives(list({NAN, 0})));
  EXPECT_TRUE(node("Mod", {integers({7, -7, 7, 6}), integers({3, 3, -3, -3})}).gives(integers({1, 2, -2, 0})));
  EXPECT_TRUE(node("Pow", {integers({4, 9}), scalar(0.5)}).gives(integers({2, 3})));
  EXPECT_TRUE(node("Mean", {scalar(6e4, DataType::float16), scalar(6e4, DataType::float16)})
                  .gives(scalar(6e4, DataType::float16)));
  EXPECT_TRUE(node("Range", {integer(INT64_MAX - 1), integer(-INT64_MAX), integer(-INT64_MAX)})
                  .gives(integers({INT64_MAX - 1, -1})));
}

TEST(OnnxOperators, Windows) {
  const OnnxBuilder::Attributes ceiled{{"kernel_shape", Shape{3}},
                                       {"strides", Shape{2}},
                                       {"pads", Shape{1, 1}},
                                       {"ceil_mode", 1},
                                       {"count_include_pad", 1}};
  EXPECT_TRUE(node("AveragePool", {signal({1, 2, 3, 4})}, ceiled).gives(signal({1, 3, 2})));
  EXPECT_TRUE(node("MaxPool", {signal({-2, -1, -3})}, {{"kernel_shape", Shape{2}}, {"pads", Shape{1, 0}}})
                  .gives_all({signal({-2, -1, -1}), make_integers({1, 1, 3}, {0, 1, 1})}));
  EXPECT_TRUE(node("Conv", {signal({1, 2, 3}), signal({1, 10})}, {{"auto_pad", "SAME_UPPER"}, {"dilations", Shape{3}}})
                  .gives(signal({30, 1, 2})));
  EXPECT_TRUE(node("ConvTranspose", {signal({1, 10}), signal({1, 2, 3})},
                   {{"strides", Shape{2}}, {"pads", Shape{1, 0}}, {"output_padding", Shape{1}}})
                  .gives(signal({2, 13, 20, 30, 0})));
  EXPECT_TRUE(node("ConvTranspose", {signal({1, 10}), signal({1, 2})}, {{"strides", Shape{3}}, {"dilations", Shape{2}}})
                  .gives(signal({1, 0, 2, 10, 0, 20})));
}

TEST(OnnxOperators, SlicesAndPads) {
  const Tensor x = counting({3});
  EXPECT_TRUE(
      node("Slice", {x, integers({INT64_MAX}), integers({INT64_MIN}), omitted, integers({-1})}).gives(list({3, 2, 1})));
  EXPECT_TRUE(node("Slice", {x, integers({-1}), integers({0}), omitted, integers({INT64_MIN})}).gives(list({3})));
  EXPECT_TRUE(node("Slice", {x, integers({2}), integers({1})}).gives(list({})));
  EXPECT_TRUE(node("Pad", {x, integers({-1, 1}), scalar(9)}).gives(list({2, 3, 9})));
  EXPECT_TRUE(node("Pad", {x, integers({3, 1})}, {{"mode", "reflect"}}).gives(list({2, 3, 2, 1, 2, 3, 2})));
  EXPECT_TRUE(node("Pad", {x, integers({1, 1})}, {{"mode", "wrap"}}).gives(list({3, 1, 2, 3, 1})));
  EXPECT_TRUE(node("Tile", {counting({2, 1}), integers({2, 2})}).gives(floats({4, 2}, {1, 1, 2, 2, 1, 1, 2, 2})));
}

TEST(OnnxOperators, ResizeRoundsAsTheScaleWasMeant) {
  const OnnxBuilder::Attributes floored{{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  EXPECT_TRUE(node("Resize", {counting({7}), omitted, list({1.0 / 3})}, floored).gives(list({1, 4})));
  EXPECT_TRUE(node("Resize", {counting({10}), omitted, list({0.7})}, floored).gives(list({1, 2, 3, 5, 6, 8, 9})));
  EXPECT_TRUE(
      node("Resize", {list({0, 4}), omitted, omitted, integers({4})}, {{"mode", "linear"}}).gives(list({0, 1, 3, 4})));
}

TEST(OnnxOperators, Sampling) {
  const Tensor grid = floats({1, 3, 1}, {0, 1.5, 9});
  EXPECT_TRUE(node("GridSample", {signal({2, 4}), grid}, {{"align_corners", 1}}).gives(signal({3, 3, 0})));
  EXPECT_TRUE(node("GridSample", {signal({2, INFINITY}), floats({1, 1, 1}, {9})}).gives(signal({0})));
  EXPECT_TRUE(node("GridSample", {signal({2, 4}), grid}, {{"align_corners", 1}, {"padding_mode", "reflection"}})
                  .gives(signal({3, 3.5, 4})));
  // The regions need two samples across and one.
  EXPECT_TRUE(
      node("RoiAlign", {floats({1, 1, 1, 3}, {1, 3, 9}), floats({2, 4}, {0, 0, 2, 1, 2, 0, 3, 1}), integers({0, 0})})
          .gives(floats({2, 1, 1, 1}, {2, 9})));
}

TEST(OnnxOperators, ExpandedIndicesMoveWholeRows) {
  const auto model = [](const std::string& shape, const std::string& last) {
    return OnnxBuilder(
        "g (float[2,3,2] x, int64[2,2,1] rows) => (float[] y) <int64[3] shape = {" + shape +
            "}> { indices = Expand(rows, shape)  picked = GatherElements<axis = 1>(x, indices)  y = " + last + " }",
        18);
  };
  const std::vector inputs{counting({2, 3, 2}), make_integers({2, 2, 1}, {2, 0, 1, -2})};
  const auto gives = [&](const OnnxBuilder& builder, const Tensor& y) {
    return same(run(builder, inputs).outputs[0], y);
  };
  const std::string add = "ScatterElements<axis = 1, reduction = \"add\">(x, indices, picked)";
  EXPECT_TRUE(gives(model("2, 2, 2", "Identity(picked)"), floats({2, 2, 2}, {5, 6, 1, 2, 9, 10, 9, 10})));
  EXPECT_TRUE(gives(model("2, 2, 2", add), floats({2, 3, 2}, {2, 4, 3, 4, 10, 12, 7, 8, 27, 30, 11, 12})));
  EXPECT_THAT(lowered_operators(model("2, 2, 2", add), inputs), testing::Not(testing::HasSubstr("broadcast")));
  // These cover only a part of each row.
  EXPECT_TRUE(gives(model("2, 2, 1", add), floats({2, 3, 2}, {2, 2, 3, 4, 10, 6, 7, 8, 27, 10, 11, 12})));
}

TEST(OnnxOperators, AnIndexOutsideItsAxisNeverReachesTheNextRow) {
  EXPECT_THROW(node("GatherElements", {counting({2, 2}), make_integers({1, 1}, {2})}, {{"axis", 1}}).run_once(), Error);
  EXPECT_THROW(node("GatherND", {counting({2, 2}), integers({0, 2})}).run_once(), Error);
  EXPECT_THROW(node("ScatterND", {counting({2, 2}), integers({1, -3}), scalar(0)}).run_once(), Error);
  EXPECT_THROW(node("TensorScatter", {counting({1, 2, 1}), counting({1, 2, 1}), integers({1})}, {}, 24).run_once(),
               Error);
}

TEST(OnnxOperators, ReductionsAndSelections) {
  EXPECT_TRUE(
      node("ReduceLogSumExp", {floats({2, 2}, {1000, 0, -INFINITY, -INFINITY}), integers({1})}, {{"keepdims", 0}})
          .gives(list({1000, -INFINITY})));
  EXPECT_TRUE(node("ReduceL1", {list({-1, 2})}, {{"noop_with_empty_axes", 1}}).gives(list({1, 2})));
  EXPECT_TRUE(node("ArgMax", {list({1, NAN, 5})}).gives(integers({1})));
  EXPECT_TRUE(
      node("CumSum", {counting({5}), integer(0)}, {{"exclusive", 1}, {"reverse", 1}}).gives(list({14, 12, 9, 5, 0})));
  EXPECT_TRUE(node("TopK", {list({1, 3, 3, 2}), integers({3})}).gives_all({list({3, 3, 2}), integers({1, 2, 3})}));
  EXPECT_TRUE(node("NonZero", {floats({2, 2}, {0, 1, NAN, 0})}).gives(make_integers({2, 2}, {0, 1, 1, 0})));
  EXPECT_TRUE(node("NonZero", {list({0, 0})}).gives(make_integers({1, 0}, {})));
  EXPECT_TRUE(node("Unique", {list({5, 1, 5})}, {{"sorted", 0}})
                  .gives_all({list({5, 1}), integers({0, 1}), integers({0, 1, 0}), integers({2, 1})}));
}

TEST(OnnxOperators, Matrices) {
  const Tensor square = counting({2, 2});
  EXPECT_TRUE(node("MatMul", {counting({2}), square}).gives(list({7, 10})));
  EXPECT_TRUE(node("Gemm", {square, square, scalar(NAN)}, {{"beta", 0.0F}, {"alpha", 2.0F}})
                  .gives(floats({2, 2}, {14, 20, 30, 44})));
  EXPECT_TRUE(node("Einsum", {square}, {{"equation", "ii"}}).gives(scalar(5)));
  EXPECT_TRUE(node("Einsum", {square, counting({2}), counting({2})}, {{"equation", "...j, j, k -> k..."}})
                  .gives(floats({2, 2}, {5, 11, 10, 22})));
  EXPECT_TRUE(node("Det", {floats({2, 2, 2}, {0, 2, 3, 1, 0, 1, 0, 2})}).gives(list({-6, 0})));
  EXPECT_TRUE(node("DFT", {counting({1, 4, 1})}, {{"onesided", 1}}).gives(floats({1, 3, 2}, {10, 0, -2, 2, -2, 0})));
}

TEST(OnnxOperators, RecurrentLayersStopAtEachSequencesLength) {
  // The state is tanh(input + state), and the two sequences are 1, 3 and 2, 4.
  const auto layer = [](const std::vector<double>& lengths) {
    return node("RNN",
                {counting({2, 2, 1}), floats({1, 1, 1}, {1}), floats({1, 1, 1}, {1}), omitted,
                 list(lengths, DataType::int32), floats({1, 2, 1}, {0.5, 0.5})},
                {{"direction", "reverse"}});
  };
  const double last = std::tanh(3.5);
  const double first = std::tanh(1 + last);
  EXPECT_TRUE(layer({2, 1}).gives_all(
      {floats({2, 1, 2, 1}, {first, std::tanh(2.5), last, 0}), floats({1, 2, 1}, {first, std::tanh(2.5)})}));
  EXPECT_TRUE(layer({2, 0}).gives_all({floats({2, 1, 2, 1}, {first, 0, last, 0}), floats({1, 2, 1}, {first, 0})}));
}

TEST(OnnxOperators, Quantization) {
  EXPECT_TRUE(node("QuantizeLinear", {list({1, 3, -999, 999}), scalar(2), scalar(1, DataType::int8)})
                  .gives(list({1, 3, -128, 127}, DataType::int8)));
  EXPECT_TRUE(node("DequantizeLinear", {list({1, 2, 3}, DataType::uint8), list({1, 10}), list({2, 0}, DataType::uint8)},
                   {{"axis", 0}, {"block_size", 2}})
                  .gives(list({-1, 0, 30})));
  // The sum is odd and above 2^24, so float32 would round it.
  const Tensor bright = make_tensor(DataType::uint8, {1, 301, 1}, std::vector<double>(301, 255));
  EXPECT_TRUE(node("ConvInteger", {bright, bright}).gives(make_tensor(DataType::int32, {1, 1, 1}, {301 * 255 * 255})));
}

TEST(OnnxOperators, QuantisedNodesOfOnnxRuntime) {
  const auto bytes = [](const Shape& shape, const std::vector<double>& values) {
    return make_tensor(DataType::uint8, shape, values);
  };
  const auto zero = [](double value) { return scalar(value, DataType::uint8); };
  // The numbers -2, 0, 2 and 100. Results have a scale of 1/4 and a zero point of 10.
  const Inputs x{bytes({1, 1, 4}, {2, 3, 4, 53}), scalar(2), zero(3)};
  const Inputs minus_one{bytes({1, 1, 1}, {0}), scalar(0.5), zero(2)};
  const Inputs result{scalar(0.25), zero(10)};
  const auto qlinear = [](const std::string& type, const std::vector<Inputs>& groups,
                          const OnnxBuilder::Attributes& attributes = {}) {
    Inputs all;
    for (const Inputs& group : groups) all.insert(all.end(), group.begin(), group.end());
    return node("com.microsoft.QLinear" + type, all, attributes);
  };
  EXPECT_TRUE(qlinear("Add", {x, minus_one, result}).gives(bytes({1, 1, 4}, {0, 6, 14, 255})));
  EXPECT_TRUE(qlinear("Mul", {x, minus_one, result}).gives(bytes({1, 1, 4}, {18, 10, 2, 0})));
  EXPECT_TRUE(qlinear("Sigmoid", {x, result}).gives(bytes({1, 1, 4}, {10, 12, 14, 14})));
  EXPECT_TRUE(qlinear("LeakyRelu", {x, result}, {{"alpha", 0.5F}}).gives(bytes({1, 1, 4}, {6, 10, 18, 255})));
  EXPECT_TRUE(qlinear("GlobalAveragePool", {x, result}).gives(bytes({1, 1, 1}, {110})));
  EXPECT_TRUE(qlinear("AveragePool", {x, result}, {{"kernel_shape", Shape{2}}}).gives(bytes({1, 1, 3}, {6, 14, 214})));
  // The second window holds 100 and two positions that ceil_mode adds.
  EXPECT_TRUE(qlinear("AveragePool", {x, result},
                      {{"kernel_shape", Shape{3}}, {"strides", Shape{3}}, {"ceil_mode", 1}, {"count_include_pad", 1}})
                  .gives(bytes({1, 1, 2}, {10, 143})));
  EXPECT_TRUE(qlinear("Softmax", {x, result}, {{"opset", 11}, {"axis", 1}}).gives(bytes({1, 1, 4}, {10, 10, 10, 14})));
  EXPECT_TRUE(qlinear("Concat", {result, minus_one, x}, {{"axis", -1}}).gives(bytes({1, 1, 5}, {6, 2, 10, 18, 255})));
  EXPECT_TRUE(qlinear("Where", {{list({1, 0, 1, 0}, DataType::boolean)}, x, minus_one, result})
                  .gives(bytes({1, 1, 4}, {2, 6, 18, 6})));

  // [1 2] times the rows [3 4] and [-1 0], plus C, is [12 3].
  Inputs gemm{bytes({1, 2}, {2, 3}),        scalar(1),      zero(1),
              bytes({2, 2}, {4, 5, 1, 2}),  list({0.5, 2}), bytes({2}, {1, 2}),
              list({1, 4}, DataType::int32)};
  const OnnxBuilder::Attributes attributes{{"transB", 1}, {"alpha", 2.0F}};
  EXPECT_TRUE(node("com.microsoft.QGemm", gemm, attributes).gives(floats({1, 2}, {12, 12})));
  gemm.insert(gemm.end(), result.begin(), result.end());
  EXPECT_TRUE(node("com.microsoft.QGemm", gemm, attributes).gives(bytes({1, 2}, {58, 58})));

  // Queries and keys are 0 and the values 2 x + 1. The mask hides the last.
  const Inputs attention{bytes({1, 3, 1}, {2, 3, 99}),
                         bytes({1, 3}, {7, 7, 11}),
                         list({0, 0, 1}),
                         scalar(2),
                         scalar(0.5),
                         list({2}, DataType::int32),
                         zero(1),
                         zero(7)};
  EXPECT_TRUE(node("com.microsoft.QAttention", attention, {{"num_heads", 1}}).gives(floats({1, 3, 1}, {7, 7, 7})));
  // The word is [4 0] and the position [0 1], which normalise to [1 -1]. The scale is [2 3] and the shift [0 1].
  const Inputs embedding{make_tensor(DataType::int32, {1, 1}, {1}),
                         omitted,
                         bytes({2, 2}, {9, 9, 3, 1}),
                         bytes({1, 2}, {2, 3}),
                         omitted,
                         bytes({2}, {7, 9}),
                         bytes({2}, {4, 8}),
                         omitted,
                         scalar(2),
                         scalar(1),
                         omitted,
                         scalar(0.5),
                         scalar(0.25),
                         zero(1),
                         zero(2),
                         omitted,
                         zero(3),
                         zero(4)};
  EXPECT_TRUE(node("com.microsoft.QEmbedLayerNormalization", embedding).gives(floats({1, 1, 2}, {2, -2})));
}

TEST(OnnxOperators, Attention) {
  // With equal scores each position gets the mean of the values that it may see.
  const Tensor zeros(DataType::float32, {1, 3, 1});
  const Tensor values = floats({1, 3, 1}, {2, 4, 9});
  EXPECT_TRUE(node("Attention", {zeros, zeros, values, list({1, 0, 1}, DataType::boolean)},
                   {{"q_num_heads", 1}, {"kv_num_heads", 1}, {"is_causal", 1}}, 23)
                  .gives(floats({1, 3, 1}, {2, 2, 5.5})));
  EXPECT_TRUE(node("com.microsoft.MultiHeadAttention",
                   {zeros, zeros, values, list({0, 0, 1}), list({2}, DataType::int32)}, {{"num_heads", 1}})
                  .gives(floats({1, 3, 1}, {4, 4, 4})));
  EXPECT_TRUE(node("com.microsoft.Attention", {values, floats({1, 3}, {0, 0, 2}), list({0, 0, 1})},
                   {{"num_heads", 1}, {"unidirectional", 1}})
                  .gives(floats({1, 3, 1}, {5, 7, 11})));
}

TEST(OnnxOperators, FusedNodesOfOnnxRuntime) {
  EXPECT_TRUE(node("com.microsoft.FusedConv", {signal({1, 2}), signal({2}), list({1}), signal({-9, 1})},
                   {{"activation", "Relu"}})
                  .gives(signal({0, 6})));
  EXPECT_TRUE(node("com.microsoft.FusedMatMul", {counting({2, 1}), counting({2, 1})}, {{"transA", 1}, {"alpha", 2.0F}})
                  .gives(floats({1, 1}, {10})));
  EXPECT_TRUE(node("com.microsoft.BiasGelu", {list({-1, 0}), list({1})}).gives(list({0, 0.84134475})));
  EXPECT_TRUE(node("com.microsoft.SkipLayerNormalization",
                   {signal({1, 2}), signal({0, 1}), list({2, 3}), list({0, 1}), list({4, 0})})
                  .gives(signal({2, -2})));
  EXPECT_TRUE(node("com.microsoft.SkipLayerNormalization", {signal({1, 4}), signal({0, 1}), list({1, 1})})
                  .gives_all({signal({-1, 1}), signal({3}), signal({0.5}), signal({1, 5})}));
  EXPECT_TRUE(node("com.microsoft.SkipSimplifiedLayerNormalization", {signal({1, 6}), signal({0, 1}), list({1, 1})})
                  .gives_all({signal({0.2, 1.4}), signal({0}), signal({0.2}), signal({1, 7})}));
  const auto fused_gemm = [](const OnnxBuilder::Attributes& attributes) {
    return node("com.microsoft.FusedGemm", {floats({2, 1}, {-1, 2}), floats({1, 1}, {1})}, attributes);
  };
  EXPECT_TRUE(fused_gemm({{"activation", "Selu"}, {"activation_alpha", 0.5F}, {"activation_gamma", 4.0F}})
                  .gives(floats({2, 1}, {2 * std::expm1(-1), 8})));
  EXPECT_TRUE(fused_gemm({{"activation", "ScaledTanh"}, {"activation_alpha", 2.0F}, {"activation_beta", 0.5F}})
                  .gives(floats({2, 1}, {2 * std::tanh(-0.5), 2 * std::tanh(1)})));
  const Tensor tokens = make_tensor(DataType::int32, {1, 2}, {1, 0});
  EXPECT_TRUE(node("com.microsoft.EmbedLayerNormalization",
                   {tokens, omitted, floats({2, 2}, {0, 1, 1, 0}), floats({2, 2}, {0, 3, 3, 0}), omitted, list({1, 1}),
                    list({0, 0}), tokens})
                  .gives_all({floats({1, 2, 2}, {-1, 1, 1, -1}), list({1}, DataType::int32)}));
}

TEST(OnnxOperators, QuantisedLstm) {
  // The input 2 is exact in 8 bits. The gates i, o, f and c get 1, 2, 0 and -1.
  const Tensor weights = make_tensor(DataType::int8, {1, 1, 4}, {2, 3, 1, 0});
  const Tensor scale = list({0.5});
  const Tensor zero = list({1}, DataType::int8);
  const double memory = std::tanh(-1) / (1 + std::exp(-1));
  const double hidden = std::tanh(memory) / (1 + std::exp(-2));
  EXPECT_TRUE(node("com.microsoft.DynamicQuantizeLSTM", {signal({2}), weights, weights, omitted, omitted, omitted,
                                                         omitted, omitted, scale, zero, scale, zero})
                  .gives_all({floats({1, 1, 1, 1}, {hidden}), signal({hidden}), signal({memory})}));
}

TEST(OnnxOperators, ConcatIgnoresALoopOfNoTrips) {
  const OnnxBuilder model(R"(g (float[2,3] x, int64 n) => (float[] y) {
    rows = Loop<body = b (int64 i, bool go) => (bool on, float[width] row) { on = Identity(go) row = Gather(x, i) }>(n)
    y = Concat<axis=0>(rows, x)
  })");
  EXPECT_TRUE(same(run(model, {counting({2, 3}), integer(0)}).outputs[0], counting({2, 3})));
  EXPECT_TRUE(node("Concat", {list({}), counting({2, 3})}, {{"axis", 1}}).gives(counting({2, 3})));
  EXPECT_THROW(node("Concat", {floats({2, 0}, {}), counting({2, 3})}, {{"axis", 0}}).run_once(), Error);
}

TEST(OnnxOperators, SequencesLiveAcrossStages) {
  const OnnxBuilder model(R"(g (float[3] x, int64 i) => (float[] y) {
    parts = SplitToSequence(x)
    fewer = SequenceErase(parts, i)
    first = SequenceAt(parts, i)
    moved = SequenceInsert(fewer, first)
    y = ConcatFromSequence<axis=0>(moved)
  })");
  EXPECT_TRUE(same(run(model, {counting({3}), integer(0)}).outputs[0], list({2, 3, 1})));
  EXPECT_THROW(run(model, {counting({3}), integer(3)}), Error);
}

}  // namespace
}  // namespace inferfuse::onnx_test
