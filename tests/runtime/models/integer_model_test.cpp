// Models of integers on every device: the quantised operators, and those that move or index elements.

#include <gmock/gmock.h>

#include "graph/numerics/quantised.h"
#include "graph/tensors/element.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

using enum DataType;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;

class IntegerModels : public testing::Test, public TestModel {
 protected:
  Tensor bytes(DataType type, const Shape& shape) {
    return type == int8 ? draw(type, shape, -128, 127) : draw(type, shape, 0, 255);
  }

  /// Expects exact results, unless told otherwise, and gives the type that each quantised product reads on a GPU.
  std::vector<DataType> products(double tolerance = 0, Precision precision = Precision::fp32) {
    schedule = expect_right_everywhere(tolerance, precision);
    std::vector<DataType> types;
    for (const cuda::Task& task : schedule.tasks) {
      for (const Node& member : task.body->nodes()) {
        if (is_quantised_product(member)) types.push_back(member.input(0).element());
      }
    }
    return types;
  }

  /// Integers with their scale and zero point. Powers of two as scales keep every result exact.
  Names quantised(const Name& integers, double scale, double zero, DataType type) {
    return {integers, number(scale), number(zero, type)};
  }

  /// An operator that takes each operand's triple, and then the result's scale and zero point.
  Names qlinear(const std::string& type, const std::vector<Names>& operands, Names result,
                const Attributes& attributes = {}, const Name& bias = "") {
    Names all;
    for (const Names& operand : operands) all.insert(all.end(), operand.begin(), operand.end());
    all.insert(all.end(), {result[1], result[2]});
    if (!bias.empty()) all.push_back(bias);
    result[0] = node(type, all, attributes);
    return result;
  }

  Names conv(const Names& x, const Shape& filters, const Names& result, std::int64_t groups = 1) {
    const Names weights{initializer(bytes(int8, filters)),
                        initializer(make_tensor(float32, {filters[0]}, std::vector(filters[0], 0x1p-11))),
                        initializer(Tensor(int8, {filters[0]}))};
    return qlinear("QLinearConv", {x, weights}, result, {{"pads", Shape(4, filters[2] / 2)}, {"group", groups}},
                   initializer(draw(int32, {filters[0]}, -9999, 9999)));
  }

  Name qdq(const Name& x, double scale, double zero) {
    const Names parameters = quantised("", scale, zero, int8);
    return node("DequantizeLinear",
                {node("QuantizeLinear", {x, parameters[1], parameters[2]}), parameters[1], parameters[2]});
  }

  Name dequantised_weights(const Shape& shape) {
    return node("DequantizeLinear", quantised(initializer(bytes(int8, shape)), 0x1p-9, 0, int8));
  }

  cuda::Schedule schedule;
};

TEST_F(IntegerModels, MatMulIntegerIsExactBeyondWhatAFloatHolds) {
  const Name x = feed(draw(uint8, {2, 19, 1100}, 200, 255));
  output(node("MatMulInteger", {x, initializer(draw(int8, {1100, 40}, 100, 127)), number(3, uint8)}), int32);
  EXPECT_THAT(products(), ElementsAre(uint8, uint8, uint8));
}

TEST_F(IntegerModels, MatMulIntegerTakesUnsignedWeightsWithAZeroPointForEachColumn) {
  const Name weights = initializer(bytes(uint8, {70, 24}));
  output(node("MatMulInteger",
              {feed(bytes(int8, {33, 70})), weights, feed(bytes(int8, {33})), initializer(bytes(uint8, {24}))}),
         int32);
  EXPECT_THAT(products(), ElementsAre(int8, int8));
}

TEST_F(IntegerModels, MatMulIntegerTakesEverythingAtRunTime) {
  output(node("MatMulInteger", {feed(bytes(uint8, {3, 9, 50})), feed(bytes(uint8, {3, 50, 21})), feed(bytes(uint8, {})),
                                feed(bytes(uint8, {}))}),
         int32);
  EXPECT_THAT(products(), ElementsAre(uint8, uint8));
}

TEST_F(IntegerModels, MatMulIntegerTakesAConstantOnTheLeft) {
  output(
      node("MatMulInteger", {initializer(bytes(uint8, {9, 50})), feed(bytes(int8, {50, 21})), feed(bytes(uint8, {}))}),
      int32);
  EXPECT_THAT(products(), ElementsAre(uint8));
}

TEST_F(IntegerModels, ConvIntegerPadsWithARunTimeZeroPoint) {
  const Names operands{feed(bytes(uint8, {2, 64, 7, 9})), initializer(bytes(uint8, {24, 64, 3, 3})),
                       feed(bytes(uint8, {})), number(99, uint8)};
  output(node("ConvInteger", operands, {{"pads", Shape{1, 0, 2, 1}}}), int32);
  EXPECT_THAT(products(), ElementsAre(uint8, uint8, uint8, uint8));
}

TEST_F(IntegerModels, QuantisedConvolutionsKeepTheirKernelsIn16Bits) {
  const Names image = quantised(feed(bytes(uint8, {1, 3, 6, 6})), 0.5, 99, uint8);
  const Names hidden = conv(image, {32, 3, 3, 3}, quantised("", 0.25, 0, uint8));
  output(conv(hidden, {16, 32, 1, 1}, quantised("", 0.125, 7, uint8))[0], uint8);
  EXPECT_THAT(products(0, Precision::fp16), ElementsAre(float16, uint8));
}

TEST_F(IntegerModels, ConvIntegerTakesASingleWeightWithARunTimeZeroPoint) {
  const Names operands{feed(bytes(uint8, {1, 1, 3, 3})), initializer(bytes(int8, {1, 1, 1, 1})), "",
                       feed(bytes(int8, {}))};
  output(node("ConvInteger", operands), int32);
  EXPECT_THAT(products(), ElementsAre(float16));
}

TEST_F(IntegerModels, ConvIntegerInGroupsIsExactToo) {
  const Names operands{feed(draw(uint8, {1, 60, 6, 6}, 230, 255)), initializer(draw(int8, {6, 30, 5, 5}, 100, 127))};
  output(node("ConvInteger", operands, {{"group", 2}}), int32);
  EXPECT_THAT(products(), ElementsAre(uint8, uint8));
}

TEST_F(IntegerModels, AStridedConvolutionOfFreeSizesPadsItsIntegersForSame) {
  has_free_sizes = true;
  const Names operands{feed(bytes(uint8, {2, 16, 9, 7})), initializer(bytes(int8, {8, 16, 3, 3})), number(77, uint8)};
  output(node("ConvInteger", operands, {{"auto_pad", "SAME_UPPER"}, {"strides", Shape{2, 2}}}), int32);
  EXPECT_THAT(products(), ElementsAre(uint8));
}

TEST_F(IntegerModels, AResidualBlockKeepsEightBitsBetweenItsLayers) {
  const auto rectified = [&] { return quantised("", 1, -128, int8); };
  const Names x = conv(quantised(feed(bytes(int8, {2, 32, 9, 9})), 1, 5, int8), {32, 32, 1, 1}, rectified());
  const Names branch = conv(conv(x, {48, 32, 3, 3}, rectified()), {32, 48, 3, 3}, quantised("", 2, 7, int8));
  const Names sum = qlinear("com.microsoft.QLinearAdd", {branch, x}, rectified());
  output(conv(sum, {16, 32, 3, 3}, quantised("", 1, 0, uint8))[0], uint8);
  EXPECT_THAT(products(), ElementsAre(int8, uint8, uint8, uint8));
  std::erase_if(schedule.tasks, [](const cuda::Task& task) { return task.operation == "copy"; });
  EXPECT_THAT(operations(schedule), Each("conv+pointwise"));
}

TEST_F(IntegerModels, OfPaddedFiltersWithMiddlingZeroPointsOnlyShallowOnesTakeFloat16) {
  const auto middling = [&] { return quantised("", 0.5, 90, uint8); };
  const Names stem = conv(quantised(feed(bytes(uint8, {1, 3, 12, 12})), 1, 114, uint8), {16, 3, 3, 3}, middling());
  output(conv(conv(stem, {16, 1, 3, 3}, middling(), 16), {8, 16, 3, 3}, middling())[0], uint8);
  EXPECT_THAT(products(), ElementsAre(float16, float16, uint8));
}

TEST_F(IntegerModels, ADetectorsBlockInTheQdqFormatKeepsItsEpilogues) {
  const auto unit = [&](const Name& x, const Shape& filters) {
    const Name y =
        qdq(node("Conv", {x, dequantised_weights(filters)}, {{"pads", Shape(4, filters[2] / 2)}}), 0x1p-4, 5);
    return qdq(node("Mul", {y, qdq(node("Sigmoid", {y}), 0x1p-8, -128)}), 0x1p-4, -119);
  };
  const Name x = node("DequantizeLinear", quantised(feed(bytes(int8, {1, 32, 6, 6})), 0x1p-5, 0, int8));
  node_with_outputs("Split", {unit(x, {64, 32, 1, 1})}, {"first", "second"}, {{"axis", 1}});
  const Name second = qdq("second", 0x1p-4, -119);
  const Name sum = qdq(node("Add", {second, unit(second, {32, 32, 3, 3})}), 0x1p-3, -110);
  const Name joined = node("Concat", {qdq("first", 0x1p-4, -119), second, sum}, {{"axis", 1}});
  output(unit(qdq(joined, 0x1p-3, -110), {32, 96, 1, 1}));
  EXPECT_THAT(products(), ElementsAre(int8, int8, int8));
  std::erase_if(schedule.tasks, [](const cuda::Task& task) { return task.operation == "copy"; });
  EXPECT_THAT(operations(schedule), ElementsAre("conv+pointwise+pointwise", "conv+pointwise", "conv+pointwise"));
}

TEST_F(IntegerModels, QuantisedAttentionIsTwoLaunchesAndExactInFloat16) {
  const Name x = node("DequantizeLinear", quantised(feed(bytes(int8, {1, 9, 32})), 0x1p-6, 7, int8));
  // Each is quantised twice with the same zero point, so the merged formula has equal constants.
  const auto heads = [&](double scale, double zero, const Shape& order) {
    const Name y = qdq(node("MatMul", {x, dequantised_weights({32, 32})}), scale, zero);
    const Name biased = qdq(node("Add", {initializer(draw(float32, {32})), y}), scale, zero);
    return node("Transpose", {node("Reshape", {biased, integers({1, 9, 2, 16})})}, {{"perm", order}});
  };
  const Name scores = node("MatMul", {heads(0x3p-8, -15, {0, 2, 1, 3}), heads(0x5p-9, 10, {0, 2, 3, 1})});
  // As ONNX's version converter leaves a softmax.
  const Name rows = node("Softmax", {node("Flatten", {qdq(scores, 0x1p-3, 3)}, {{"axis", 3}})});
  const Name weights = node("Reshape", {qdq(rows, 0x1p-8, -128), integers({1, 2, 9, 9})});
  output(node("MatMul", {weights, heads(0x3p-8, 8, {0, 2, 1, 3})}));
  EXPECT_THAT(products(1e-5, Precision::fp16), ElementsAre(int8));
  EXPECT_THAT(operations(schedule),
              ElementsAre("matmul+pointwise", "matmul+pointwise+softmax+pointwise+matmul+pointwise"));
}

TEST_F(IntegerModels, ANormInPiecesSumsItsIntegers) {
  const Name x = node("DequantizeLinear", quantised(feed(bytes(int8, {7, 64})), 0x1p-5, -20, int8));
  const auto mean = [&](const Name& y) { return node("ReduceMean", {y, integers({1})}); };
  const Name deviation = node("Sub", {x, mean(x)});
  output(node("Div", {deviation, node("Sqrt", {qdq(mean(node("Pow", {deviation, number(2)})), 0x1p-4, -128)})}));
  EXPECT_THAT(cuda::families(expect_right_everywhere(1e-6)), ElementsAre("reduce", "reduce", "pointwise"));
}

TEST_F(IntegerModels, SmallProductsTakeWeightsWithAZeroPointInFloat16) {
  const auto layer = [&](const Name& x, std::int64_t depth) {
    const Name weights = node("DequantizeLinear", quantised(initializer(bytes(uint8, {depth, 16})), 0x1p-9, 99, uint8));
    return qdq(node("MatMul", {x, weights}), 0x1p-3, 5);
  };
  output(layer(layer(qdq(feed(draw(float32, {20, 32})), 0x1p-7, 0), 32), 16));
  EXPECT_THAT(products(), ElementsAre(float16, float16));
  EXPECT_THAT(operations(schedule), ElementsAre("pointwise", "matmul+pointwise", "matmul+pointwise"));
}

TEST_F(IntegerModels, ADynamicallyQuantisedConvolutionNeedsNoLaunchToPadOrToScale) {
  node_with_outputs("DynamicQuantizeLinear", {feed(draw(float32, {1, 8, 5, 5}, -2, 3))}, {"q", "scale", "zero"});
  const Name sums = node("ConvInteger", {"q", initializer(bytes(int8, {8, 8, 3, 3})), "zero"}, {{"pads", Shape(4, 1)}});
  output(node("Mul", {node("Cast", {sums}, {{"to", 1}}), node("Mul", {"scale", number(0.003)})}));
  EXPECT_THAT(products(1e-6), ElementsAre(float16));
  EXPECT_THAT(operations(schedule),
              ElementsAre("reduce", "reduce+pointwise", "reduce", "reduce+pointwise", "pointwise", "conv+pointwise"));
}

TEST_F(IntegerModels, QLinearMatMulTakesItsScalesAtRunTime) {
  const auto parameters = [&](const Name& integers, double scale) {
    return Names{integers, feed(make_tensor(float32, {}, {scale})), feed(draw(uint8, {}, 100, 150))};
  };
  const Names x = parameters(feed(bytes(uint8, {17, 80})), 0.5);
  const Names weights = parameters(initializer(bytes(uint8, {80, 32})), 0x1p-8);
  output(qlinear("QLinearMatMul", {x, weights}, parameters("", 2))[0], uint8);
  EXPECT_THAT(products(), ElementsAre(uint8, uint8));
}

TEST_F(IntegerModels, DynamicQuantisationSurvivesFloat16WithTinyScales) {
  has_free_sizes = true;
  const Name x = node("Mul", {node("Tanh", {feed(draw(float32, {2, 20, 96}, -2, 3))}), number(0x1p-7)});
  node_with_outputs("DynamicQuantizeLinear", {x}, {"q", "scale", "zero"});
  const Name sums = node("MatMulInteger", {"q", initializer(bytes(int8, {96, 48})), "zero"});
  const Name scales = node("Mul", {"scale", initializer(draw(float32, {48}, 1e-4, 2e-4))});
  output(node("Mul", {node("Cast", {sums}, {{"to", 1}}), scales}));
  EXPECT_THAT(products(1e-2, Precision::fp16), ElementsAre(uint8));
  EXPECT_EQ(operations(schedule).back(), "matmul+pointwise");
}

TEST_F(IntegerModels, AQLinearMatMulOfTwoActivationsMultipliesBytes) {
  const auto operand = [&](const Shape& shape) { return quantised(feed(bytes(int8, shape)), 0x1p-4, 0, int8); };
  output(qlinear("QLinearMatMul", {operand({17, 80}), operand({80, 32})}, quantised("", 4, 0, int8))[0], int8);
  EXPECT_THAT(products(), ElementsAre(int8));
}

TEST_F(IntegerModels, SumsThatAreNotScaledAtOnceKeepFloat32) {
  const auto expose = [&](const Name& left, const Name& right) {
    const Name sums = node("Cast", {node("MatMulInteger", {left, right})}, {{"to", 1}});
    output(node("Neg", {sums}));
    output(node("Relu", {sums}));
  };
  // Equal scores give exact probabilities.
  const Name scores = node("MatMul", {feed(Tensor(float32, {9, 8})), feed(Tensor(float32, {8, 32}))});
  expose(node("QuantizeLinear", {node("Softmax", {scores}), number(1.0 / 32 / 99)}), feed(bytes(uint8, {32, 16})));
  expose(feed(bytes(uint8, {9, 8})), initializer(bytes(int8, {8, 16})));
  EXPECT_THAT(products(0, Precision::fp16), Each(uint8));
}

TEST_F(IntegerModels, WideIntegersMultiplyAndAverageWithoutTheHost) {
  has_free_sizes = true;
  const Name product =
      node("MatMul", {feed(draw(int32, {2, 1, 5, 7}, -1e9, 1e9)), feed(draw(int32, {3, 7, 9}, -99, 99))});
  output(node("ReduceMean", {product}, {{"axes", Shape{2}}}), int32);
  EXPECT_THAT(cuda::families(expect_right_everywhere(0)), Contains("integer_matmul"));
}

TEST_F(IntegerModels, ScattersApplyRepeatedIndicesInOrder) {
  has_free_sizes = true;
  for (const std::string reduction : {"none", "add", "max"}) {
    const Names operands{feed(draw(int32, {2500, 3, 50}, -99, 99)), feed(draw(int64, {700, 1}, -300, 300)),
                         feed(draw(int32, {700, 3, 50}, -99, 99))};
    output(node("ScatterND", operands, {{"reduction", reduction}}), int32);
  }
  EXPECT_THAT(cuda::families(expect_right_everywhere(0)), Contains("scatter").Times(3));
}

TEST_F(IntegerModels, AScatterOfFloat16RoundsItsSumsOnce) {
  const Names operands{feed(draw(float16, {3, 5}, 2048, 2048)), feed(draw(int64, {40, 5}, 0, 2)),
                       feed(draw(float16, {40, 5}, 1, 1))};
  output(node("ScatterElements", operands, {{"reduction", "add"}}), float16);
  EXPECT_THAT(cuda::families(expect_right_everywhere(0)), Contains("scatter"));
}

TEST_F(IntegerModels, BitCastKeepsTheBits) {
  has_free_sizes = true;
  output(node("BitCast", {node("Transpose", {feed(draw(float32, {30, 11}))})}, {{"to", 6}}), int32);
  EXPECT_THAT(cuda::families(expect_right_everywhere(0)), Contains("reinterpret"));
}

TEST_F(IntegerModels, WorkOnEmptyTensorsNeedsNoKernel) {
  output(node("MatMul", {feed(Tensor(float32, {2, 0})), feed(Tensor(float32, {0, 3}))}));
  output(node("ScatterND", {feed(draw(float32, {4})), feed(Tensor(int64, {0, 1})), feed(Tensor(float32, {0}))}));
  EXPECT_TRUE(expect_right_everywhere(0).tasks.empty());
}

}  // namespace
}  // namespace inferfuse
