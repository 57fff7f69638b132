// What exporters and ONNX Runtime's tools really write, where that goes beyond ONNX's text or its usual cases.

#include <cmath>
#include <numbers>

#include "tests/importers/one_node.h"

namespace inferfuse::onnx_test {
namespace {

TEST(Exported, UnbindDropsItsAxis) {
  const OnnxBuilder model(R"(g (float[2,3] x, int64 size, int64 i) => (float[] y) {
    parts = SplitToSequence<axis=1, keepdims=0>(x, size)
    y = SequenceAt(parts, i)
  })");
  EXPECT_TRUE(same(run(model, {counting({2, 3}), integer(1), integer(1)}).outputs[0], list({2, 5})));
  EXPECT_TRUE(same(run(model, {counting({2, 3}), integer(2), integer(1)}).outputs[0], floats({2, 1}, {3, 6})));
}

TEST(Exported, TheLargestEndServesABackwardSliceToo) {
  for (const std::int64_t end : Shape{INT64_MIN, INT64_MAX, INT32_MAX}) {
    EXPECT_TRUE(node("Slice", {counting({3}), integers({-1}), integers({end}), integers({0}), integers({-1})})
                    .gives(list({3, 2, 1})));
  }
}

TEST(Exported, TheMeanOfAnEmptyBagIsZero) {
  EXPECT_TRUE(node("ReduceMean", {floats({0, 2}, {}), integers({0})}).gives(floats({1, 2}, {0, 0})));
}

TEST(Exported, BatchNormalizationCanTakeTheBatchsOwnStatistics) {
  // The channels hold 1, 3, 1, 3 and 0, 0, 4, 4.
  const Inputs inputs{floats({2, 2, 2}, {1, 3, 0, 0, 1, 3, 4, 4}), list({2, 3}), list({0, 10}), list({6, 6}),
                      list({5, 8})};
  const std::vector expected{floats({2, 2, 2}, {-2, 2, 7, 7, -2, 2, 13, 13}), list({5, 5}), list({4, 7})};
  EXPECT_TRUE(node("BatchNormalization", inputs, {{"epsilon", 0.0F}, {"momentum", 0.75F}}, 11).gives_all(expected));
  EXPECT_TRUE(node("BatchNormalization", inputs, {{"epsilon", 0.0F}, {"momentum", 0.75F}, {"training_mode", 1}})
                  .gives_all(expected));
}

TEST(Exported, ANegativeRealBinHasThePhasePi) {
  const OnnxBuilder model(R"(g (float[1,n,1] signal, int64 length) => (float[] phase)
      <int64 first = {0}, int64 second = {1}, float zero = {0}, float pi = {3.14159265}> {
    spectra = STFT(signal, length, , length)
    x = Gather<axis=3>(spectra, first)  y = Gather<axis=3>(spectra, second)
    slope = Div(y, x)  angle = Atan(slope)  more = Add(angle, pi)  less = Sub(angle, pi)
    is_above = Greater(y, zero)  is_left = Less(x, zero)
    turned = Where(is_above, more, less)  phase = Where(is_left, turned, angle)
  })");
  for (const std::int64_t length : {6, 20, 30}) {
    // Each frame is a single pulse, so all its bins are real.
    std::vector<double> pulses(2 * length);
    pulses[0] = -0.01;
    pulses[length] = 3;
    const std::vector phases = to_doubles(run(model, {floats({1, 2 * length, 1}, pulses), integer(length)}).outputs[0]);
    const std::int64_t last = length / 2;
    EXPECT_NEAR(phases[0], std::numbers::pi, 1e-6);
    EXPECT_NEAR(phases[last], std::numbers::pi, 1e-6);
    EXPECT_NEAR(phases[last + 1], 0, 1e-9);
    EXPECT_NEAR(phases.back(), 0, 1e-9);
  }
}

TEST(Exported, WeightsOfBitsAndBytes) {
  // Three rows of 7 codes, in a block of 16 and one of 5.
  const Tensor codes = list({0x35, 0x70, 0, 0xB, 0xF0, 0, 0, 0, 0x50, 0, 0x3F}, DataType::uint8);
  const auto product = [&](const Tensor& x, int type, int transposes) {
    return node("com.microsoft.MatMulBnb4", {x, codes, list({4, 10})},
                {{"K", 7}, {"N", 3}, {"block_size", 16}, {"quant_type", type}, {"transB", transposes}});
  };
  EXPECT_TRUE(product(counting({1, 7}), 0, 1).gives(floats({1, 3}, {4 + 4 + 3, -4 - 2, 15 + 70})));
  EXPECT_TRUE(product(floats({1, 3}, {0, 1, 0}), 1, 0).gives(floats({1, 7}, {4 * 0.33791524, 4, -4, -4, -4, -4, -4})));
}

TEST(Exported, FusedNodesOfDiffusionModels) {
  const auto gelu = [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; };
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  EXPECT_TRUE(node("com.microsoft.BiasAdd", {counting({1, 2, 2}), list({10, 20}), counting({1, 2, 2})})
                  .gives(floats({1, 2, 2}, {12, 24, 16, 28})));
  EXPECT_TRUE(node("com.microsoft.BiasSplitGelu", {counting({1, 1, 4}), list({1, 1, -2, -5})})
                  .gives(floats({1, 1, 2}, {2 * gelu(1), 3 * gelu(-1)})));
  EXPECT_TRUE(node("com.microsoft.GemmFastGelu", {counting({1, 2}), counting({2, 2}), list({-7, 10})})
                  .gives(floats({1, 2}, {0, 20})));
  EXPECT_TRUE(node("com.microsoft.NhwcConv", {counting({1, 1, 3, 2}), floats({1, 1, 2, 2}, {1, 10, 0, 100}), list({1})})
                  .gives(floats({1, 1, 2, 1}, {422, 644})));

  const Tensor scale = list({2, 3});
  const Tensor shift = list({0, 1});
  EXPECT_TRUE(node("com.microsoft.GroupNorm", {counting({1, 1, 2, 2}), scale, shift},
                   {{"groups", 2}, {"epsilon", 0.0F}, {"activation", 1}})
                  .gives(floats({1, 1, 2, 2}, {silu(-2), silu(-2), silu(2), silu(4)})));
  EXPECT_TRUE(node("com.microsoft.GroupNorm", {counting({1, 2, 1, 2}), scale, shift},
                   {{"groups", 2}, {"epsilon", 0.0F}, {"activation", 0}, {"channels_last", 0}})
                  .gives(floats({1, 2, 1, 2}, {-2, 2, -2, 4})));
  EXPECT_TRUE(node("com.microsoft.SkipGroupNorm",
                   {floats({1, 1, 2, 2}, {0, 0, 0, 0}), scale, shift, counting({1, 2}), list({4, -1})},
                   {{"groups", 1}, {"epsilon", 0.0F}, {"activation", 0}})
                  .gives_all({floats({1, 1, 2, 2}, {2, -2, 2, -2}), floats({1, 1, 2, 2}, {5, 1, 5, 1})}));
}

}  // namespace
}  // namespace inferfuse::onnx_test
