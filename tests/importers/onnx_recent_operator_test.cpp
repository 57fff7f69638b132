// What ONNX has corrected without a new opset, and what opsets 27 to 29 bring.

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/importers/one_node.h"

namespace inferfuse::onnx_test {
namespace {

Tensor bytes(const std::vector<double>& values) { return list(values, DataType::uint8); }

/// With equal scores each query gets the mean of those of the values 1, 2, 4 and 8 that it may see.
OneNode attend(std::int64_t queries, const std::optional<Tensor>& mask, const std::optional<Tensor>& lengths,
               const OnnxBuilder::Attributes& attributes) {
  return node("Attention",
              {Tensor(DataType::float32, {1, 1, queries, 1}), Tensor(DataType::float32, {1, 1, 4, 1}),
               floats({1, 1, 4, 1}, {1, 2, 4, 8}), mask, omitted, omitted, lengths},
              attributes, 25);
}

Tensor means(const std::vector<double>& values) { return floats({1, 1, std::ssize(values), 1}, values); }

TEST(OnnxAttention, CountsPositionsFromTheLastRealKey) {
  EXPECT_TRUE(attend(1, omitted, integers({3}), {{"is_causal", 1}}).gives(means({7.0 / 3})));
  EXPECT_TRUE(attend(3, omitted, integers({2}), {{"is_causal", 1}}).gives(means({0, 1, 1.5})));
  EXPECT_TRUE(
      attend(2, omitted, integers({4}), {{"left_window_size", 1}, {"right_window_size", 0}}).gives(means({3, 6})));
}

TEST(OnnxAttention, CapsBeforeItMasks) {
  EXPECT_TRUE(attend(1, list({0, -INFINITY, 0, -INFINITY}), omitted, {{"softcap", 1.0F}}).gives(means({2.5})));
}

TEST(OnnxAttention, GivesZerosToAQueryThatSeesNoKey) {
  EXPECT_TRUE(attend(2, list({0, 1, 1, 1}, DataType::boolean), omitted, {{"is_causal", 1}}).gives(means({0, 2})));
  EXPECT_TRUE(attend(1, list({-INFINITY, -INFINITY}), omitted, {}).gives(means({0})));
  EXPECT_TRUE(attend(5, omitted, omitted, {{"left_window_size", 0}}).gives(means({3.75, 14.0 / 3, 6, 8, 0})));
  EXPECT_TRUE(attend(1, list({NAN, 0, 0, 0}), omitted, {}).gives(means({NAN})));
}

TEST(OnnxRecentOperators, PadsCropIntoTheOtherSidesPadding) {
  for (std::int64_t before = -5; before <= 5; ++before) {
    for (std::int64_t after = -3 - before; after <= 5; ++after) {
      std::vector<double> expected;
      for (std::int64_t at = -before; at < 3 + after; ++at)
        expected.push_back(at >= 0 && at < 3 ? static_cast<double>(at + 1) : 9);
      EXPECT_TRUE(node("Pad", {counting({3}), integers({before, after}), scalar(9)}).gives(list(expected)))
          << before << " " << after;
    }
  }
  EXPECT_THROW(node("Pad", {counting({3}), integers({-2, -2})}).run_once(), Error);
  EXPECT_THROW(node("Pad", {counting({3}), integers({INT64_MIN, INT64_MIN})}).run_once(), Error);
}

TEST(OnnxRecentOperators, TrueIsAnyByteButZero) {
  Tensor mask(DataType::boolean, {4});
  std::ranges::copy(bytes({0, 255, 1, 2}).bytes(), mask.bytes().begin());
  EXPECT_TRUE(same(mask.cast(DataType::float32), list({0, 1, 1, 1})));
  EXPECT_TRUE(node("Cast", {mask}, {{"to", 1}}).gives(list({0, 1, 1, 1})));
  EXPECT_TRUE(node("And", {list({1, 1, 0, 1}, DataType::boolean), mask}).gives(list({0, 1, 0, 1}, DataType::boolean)));
}

TEST(OnnxRecentOperators, EachOpsetKeepsItsMeaning) {
  EXPECT_TRUE(node("HammingWindow", {integer(2)}, {}, 28).gives(list({4.0 / 46, 1})));
  EXPECT_TRUE(node("HammingWindow", {integer(2)}, {}, 29).gives(list({0.08, 1})));
  EXPECT_THROW(node("Gemm", {counting({2}), counting({2, 1})}, {}, 28).run_once(), Error);
  EXPECT_TRUE(node("Gemm", {counting({2}), counting({2, 1})}, {{"transA", 1}}, 29).gives(list({5})));
}

TEST(OnnxRecentOperators, AScatteredMeanRoundsDownAndDoesNotOverflow) {
  const auto mean = [](const Tensor& data, const Tensor& updates) {
    return node("ScatterElements", {data, integers({0, 0, 1}), updates}, {{"reduction", "mean"}}, 29);
  };
  EXPECT_TRUE(mean(integers({INT64_MAX, -4, 7}), integers({INT64_MAX, INT64_MAX - 1, 1}))
                  .gives(integers({INT64_MAX - 1, -2, 7})));
  EXPECT_TRUE(mean(list({3e38, 1, 7}), list({3e38, 3e38, 2})).gives(list({3e38, 1.5, 7})));
}

TEST(OnnxRecentOperators, LogSoftmaxKeepsItsDigitsNearZero) {
  const OnnxBuilder model("g (float[2] x) => (float[] y) { y = LogSoftmax(x) }");
  EXPECT_NEAR(to_doubles(run(model, {list({0, -50})}).outputs[0])[0] / std::exp(-50), -1, 1e-6);
}

TEST(OnnxRecentOperators, LogCumSumExp) {
  EXPECT_TRUE(node("LogCumSumExp", {list({-INFINITY, -INFINITY, 1000, 1000, INFINITY, 0, NAN})}, {}, 29)
                  .gives(list({-INFINITY, -INFINITY, 1000, 1000 + std::log(2), INFINITY, INFINITY, NAN})));
}

TEST(OnnxRecentOperators, GroupedMatMulTakesAnyShareOfRows) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const auto draw = [&](std::int64_t most) { return std::uniform_int_distribution<std::int64_t>(1, most)(random); };
    const std::int64_t rows = draw(12);
    const std::int64_t groups = draw(6);
    const std::int64_t popular = draw(groups);
    Shape choices;
    std::vector<double> expected;
    for (std::int64_t place = 0; place < 2 * rows; ++place) {
      const std::int64_t row = place / 2;
      choices.push_back(groups - draw(popular));
      expected.push_back(static_cast<double>((row + 1) * (choices.back() + 1)));
    }
    EXPECT_TRUE(node("GroupedMatMul",
                     {counting({rows, 1}), counting({groups, 1, 1}), make_integers({rows, 2}, choices)}, {}, 29)
                    .gives(floats({rows, 2, 1}, expected)));
  }
}

TEST(OnnxRecentOperators, StatefulLayers) {
  EXPECT_TRUE(
      node("CausalConvWithState", {signal({3}), signal({10, 1}), omitted, signal({1, 2})}, {{"dilation", 2}}, 29)
          .gives_all({signal({13}), signal({2, 3})}));
  // The state 8 decays to 4 and moves halfway to 6, then stays and moves all the way to 1.
  const auto tokens = [](double first, double second) { return floats({1, 2, 1}, {first, second}); };
  EXPECT_TRUE(node("LinearAttention",
                   {tokens(1, 2), tokens(1, 1), tokens(6, 1), floats({1, 1, 1, 1}, {8}), tokens(std::log(0.5), 0),
                    tokens(0.5, 1)},
                   {{"q_num_heads", 1}, {"kv_num_heads", 1}}, 29)
                  .gives_all({tokens(5, 2), floats({1, 1, 1, 1}, {1}), floats({1, 2, 1, 1, 1}, {5, 1})}));
}

TEST(OnnxRecentOperators, PackAndUnpackFollowTheBitsOneByOne) {
  std::mt19937 random(1);
  for (const auto& [radix, digits, width] :
       {std::tuple{2, 1, 1}, {8, 1, 3}, {256, 1, 8}, {3, 5, 8}, {5, 3, 7}, {7, 12, 34}, {127, 9, 63}}) {
    for (const int word : {8, 32}) {
      std::vector<double> codes(random() % 40);
      std::vector<std::uint64_t> numbers(ceil_div(std::ssize(codes), digits));
      for (std::int64_t i = std::ssize(codes) - 1; i >= 0; --i) {
        const std::uint64_t code = random() % radix;
        codes[i] = static_cast<double>(code);
        numbers[i / digits] = numbers[i / digits] * radix + code;
      }
      std::vector<double> words(ceil_div(std::ssize(numbers) * width, word));
      for (int bit = 0; bit < std::ssize(numbers) * width; ++bit)
        words[bit / word] += std::ldexp(static_cast<double>(numbers[bit / width] >> bit % width & 1), bit % word);
      const Tensor packed = list(words, word == 8 ? DataType::uint8 : DataType::uint32);
      EXPECT_TRUE(node("Pack", {bytes(codes)},
                       {{"radix", radix}, {"group_size", digits}, {"output_type", word == 8 ? 2 : 12}}, 29)
                      .gives(packed));
      EXPECT_TRUE(node("Unpack", {packed, integer(std::ssize(codes))}, {{"radix", radix}, {"group_size", digits}}, 29)
                      .gives(bytes(codes)));
    }
  }
  EXPECT_THROW(
      node("Unpack", {bytes({1}), integer(INT64_MAX)}, {{"radix", 3}, {"group_size", 5}}, 29).run_once(DataType::uint8),
      Error);
}

}  // namespace
}  // namespace inferfuse::onnx_test
