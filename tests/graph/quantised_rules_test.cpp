// The rules for quantised models, each against the reference.

#include <gmock/gmock.h>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/gather.h"
#include "graph/operators/softmax.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/quantised_fixture.h"

namespace inferfuse::quantised_rules_test {
namespace {

using namespace rules;
using testing::ElementsAre;

TEST_F(QuantisedRules, MergeShortcutNeedsEqualScales) {
  const auto path = [&](const std::vector<double>& scales) {
    const Value product = apply(Conv(square(1), 1, true), {bytes({1, 8, 3, 3}), weights({2, 8, 1, 1}, int8)});
    return biased(product * numbers({2, 1, 1}, scales));
  };
  options.has_kernel = has_every_kernel;
  EXPECT_TRUE(
      gives(merge_shortcut, {path({0.3, 2}) + path({0.30000003, 2})}, "conv+conv+pointwise pointwise pointwise"));
  EXPECT_TRUE(leaves(merge_shortcut, {path({0.3, 2}) + path({0.3, 2.001})}));
  EXPECT_TRUE(leaves(merge_shortcut, {path({0.3, 2}) + conv(input({1, 8, 3, 3}), 2, square(1))}));
}

TEST_F(QuantisedRules, MergeShortcutJoinsChannelsWithoutAKernel) {
  const auto path = [&](Value x, const Window& window = square(1), std::optional<double> zero = {}) {
    Values operands{x, weights({2, x.shape()[1], window[0].size, window[1].size}, int8)};
    if (zero) operands.push_back(numbers({}, {*zero}));
    return apply(Conv(window, 1, true), operands) * numbers({2, 1, 1}, {0.3, 2});
  };
  const auto x = [&](DataType type = int8) { return bytes({2, 8, 3, 3}, type); };
  options.has_kernel = [](const Graph&) { return false; };
  EXPECT_TRUE(gives(merge_shortcut, {path(bytes({2, 5, 6, 5}), square(1, 2)) + path(x())},
                    "slice slice concat conv pointwise"));
  EXPECT_TRUE(gives(merge_shortcut, {path(x(), square(1), 0) + path(x(), square(1), 0)}, "concat conv pointwise"));
  EXPECT_TRUE(leaves(merge_shortcut, {path(x(), square(1), 0) + path(x(), square(1), 3)}));
  EXPECT_TRUE(leaves(merge_shortcut, {path(x()) + path(x(uint8))}));
  EXPECT_TRUE(leaves(merge_shortcut, {path(x()) + path(x(), square(3, 1, 1))}));
  EXPECT_TRUE(leaves(merge_shortcut, {path(x()) + path(bytes({2, 8, 1, 1}), square(1, 1, 1))}));
  // Together, these could overflow 32 bits.
  EXPECT_TRUE(leaves(merge_shortcut, {path(bytes({1, 17000, 1, 1})) + path(bytes({1, 17000, 1, 1}))}));
}

TEST_F(QuantisedRules, ViewsOfRowsPassAProductOfFloat8) {
  const auto product = [&] {
    const auto encoded = [](Value x) { return pointwise(Primitive::e4m3_code, {x}); };
    const Value sums =
        apply(MatMul(Float8::e4m3, Float8::e4m3), {encoded(input({2, 8, 16})), encoded(weights({16, 4}))});
    return sums * weights({4}) + weights({4});
  };
  EXPECT_TRUE(gives(transpose_before_matmul, {transpose(product(), {1, 0, 2})},
                    "pointwise transpose matmul pointwise pointwise"));
  EXPECT_TRUE(gives(slice_before_work, {slice(product(), 1, 0, 1)}, "slice pointwise matmul pointwise pointwise"));
  EXPECT_TRUE(gives(slice_before_work, {slice(product(), 2, 0, 1)}, "pointwise matmul pointwise slice pointwise"));
}

TEST_F(QuantisedRules, DropZeroPoint) {
  const auto through = [&](DataType type, double zero) {
    return dequantise(quantise(image(), 0.01, type, zero), 0.01, zero);
  };
  const std::string without_sums = "pointwise pointwise pointwise pointwise pointwise";
  EXPECT_TRUE(gives(drop_zero_point, {through(int8, -128)}, without_sums));
  EXPECT_TRUE(gives(drop_zero_point, {through(uint8, 128)}, without_sums));
  EXPECT_TRUE(leaves(drop_zero_point, {through(int8, -127)}));
  EXPECT_TRUE(leaves(drop_zero_point, {dequantise(quantise(image(), 1, int8, 0), 1, -128)}));
}

TEST_F(QuantisedRules, DropRequantisation) {
  const auto x = [&] { return dequantise(input({9}, int8), 0.3, 5); };
  EXPECT_TRUE(gives(drop_requantisation, {quantise(x(), 0.3, int8, 5)}, ""));
  EXPECT_TRUE(gives(drop_requantisation, {quantise(x() * 0.42, 0.126, int8, 5)}, ""));
  EXPECT_TRUE(gives(drop_requantisation, {quantise(x(), 0.301, int8, 5)}, ""));
  // Only the three lowest bytes would change, or the highest.
  EXPECT_TRUE(leaves(drop_requantisation, {quantise(x(), 0.30115, int8, 5)}));
  EXPECT_TRUE(leaves(drop_requantisation, {quantise(min(x(), 36.4), 0.3, int8, 5)}));
  EXPECT_TRUE(leaves(drop_requantisation, {quantise(x(), 0.2, int8, 5)}));
  EXPECT_TRUE(leaves(drop_requantisation, {quantise(x(), 0.3, int8, 4)}));
  EXPECT_TRUE(leaves(drop_requantisation, {quantise(x(), 0.3, uint8, 5)}));
}

TEST_F(QuantisedRules, PoolIntegers) {
  const auto x = [&](double scale) { return dequantise(input({1, 2, 4, 4}, int8), scale, 1); };
  EXPECT_TRUE(gives(pool_integers, {pool(x(0.3))}, "pool pointwise pointwise pointwise"));
  EXPECT_TRUE(leaves(pool_integers, {pool(x(-0.3))}));
}

TEST_F(QuantisedRules, MultiplyIntegers) {
  const auto convolved = [&](double zero, std::int64_t pad, std::int64_t scaled_axis) {
    const Value x = dequantise(input({2, 5, 6, 6}, int8), 0.3, zero);
    return apply(Conv(square(3, 1, pad)), {x, quantised_weights({5, 5, 3, 3}, scaled_axis)});
  };
  EXPECT_TRUE(gives(multiply_integers, {convolved(0, 1, 0)}, "conv pointwise"));
  EXPECT_TRUE(gives(multiply_integers, {convolved(7, 0, 0)}, "conv pointwise pointwise"));
  EXPECT_TRUE(gives(multiply_integers, {convolved(7, 1, 0)}, "conv pointwise"));
  EXPECT_TRUE(leaves(multiply_integers, {convolved(0, 1, 1)}));
  const auto x = [&] { return dequantise(input({3, 6}, uint8), 0.3, 9); };
  EXPECT_TRUE(gives(multiply_integers, {matmul(x(), transpose(quantised_weights({5, 6}, 0), {1, 0}))},
                    "matmul pointwise pointwise"));
  EXPECT_TRUE(leaves(multiply_integers, {project(x(), 5)}));
  options.has_kernel = [](const Graph& body) { return std::ranges::none_of(body.nodes(), has_zero_point); };
  EXPECT_TRUE(gives(multiply_integers, {convolved(7, 1, 0)}, "pointwise pointwise pointwise conv pointwise"));
}

TEST_F(QuantisedRules, OfTwoQuantisedBranchesOneIsStoredIn8Bits) {
  const auto branch = [&] { return dequantise(quantise(product(), 0.5, int8, 3), 0.5, 3); };
  const Value sum = branch() + branch();
  ASSERT_TRUE(optimises_to({sum}, "conv+pointwise conv+pointwise"));
  EXPECT_EQ(std::ranges::count(graph.outputs()[0].node->inputs(), int8, &Value::element), 1);
}

TEST_F(QuantisedRules, DequantiseInReduction) {
  const auto widened = [&](DataType type) { return cast(input({3, 8}, type), float32); };
  EXPECT_TRUE(gives(dequantise_in_reduction, {mean(widened(int8), {1})}, "pointwise+reduce"));
  EXPECT_TRUE(leaves(dequantise_in_reduction, {mean(widened(int32), {1})}));
  EXPECT_TRUE(optimises_to({mean(widened(uint8) * 0.5, {0}) + 1}, "pointwise+reduce+pointwise"));
}

TEST_F(QuantisedRules, DequantiseInRows) {
  const auto widened = [&](DataType type) { return cast(input({3, 8}, type), float32); };
  EXPECT_TRUE(gives(dequantise_in_rows, {apply(Softmax({1}), {widened(uint8)})}, "pointwise+softmax"));
  EXPECT_TRUE(leaves(dequantise_in_rows, {apply(Softmax({1}), {widened(int32)})}));
  const Value returned = widened(int8);
  EXPECT_TRUE(leaves(dequantise_in_rows, {apply(Softmax({1}), {returned}), returned}));
}

TEST_F(QuantisedRules, SiblingsKeepTheirOwnScalesZeroPointsAndTypes) {
  const Value x = bytes({3, 8});
  const auto scaled = [&] { return (sums(x) - weights({16})) * (weights({1, 16}) * 0.013); };
  const Value q = rounded(weights({16}) + rounded(scaled(), 0.11, int8, -15), 0.13, uint8, 201);
  const Value k = rounded(scaled(), 0.07, uint8, 0);
  const Value v = cast(quantise(rounded(scaled(), 0.3, int8, 127) + weights({16}), 0.05, int8, 9), float32) - 9;
  EXPECT_TRUE(leaves_exactly(merge_quantised_siblings, {heads(q), heads(k), heads(v)}, 1, "matmul"));
}

TEST_F(QuantisedRules, SiblingsRoundTiesToEvenWhateverTheZeroPoint) {
  const Value x = bytes({3, 8});
  const Values results{heads(quantise(sums(x), 2, int8, 3)), heads(quantise(sums(x), 4, int8, -8))};
  EXPECT_TRUE(leaves_exactly(merge_quantised_siblings, results, 1, "matmul"));
}

TEST_F(QuantisedRules, SiblingsShareADynamicScaleAndZeroPoint) {
  const Value x = bytes({3, 8}, uint8);
  const Value zero = input(Shape{});
  const Value scale = input(Shape{}) * 0.37;
  const auto projected = [&](Value scales) {
    return heads((sums(x) - weights({1, 16}) * zero) * scales + weights({16}));
  };
  EXPECT_TRUE(leaves_exactly(merge_quantised_siblings, {projected(scale * weights({16})), projected(scale * 0.3)}, 1,
                             "matmul"));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {projected(scale * 0.3), projected(input(Shape{}) * 0.3)}));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {projected(input({16}) * 0.3), projected(input({16}) * 0.3)}));
}

TEST_F(QuantisedRules, SiblingsThatDifferInKindStayApart) {
  const Value x = bytes({3, 8});
  const auto plain = [&] { return heads(sums(x) * 0.3); };
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), heads(rounded(sums(x), 3, int8, 1))}));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), heads(tanh(sums(x)) * 0.3)}));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), heads(sums(x) * weights({3, 1}))}));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), heads(weights({16}) - sums(x))}));
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), reshape(sums(x) * 0.3, {48})}));
  const Value shared = sums(x) * 0.3;
  EXPECT_TRUE(leaves(merge_quantised_siblings, {plain(), heads(shared + 1), shared}));
}

TEST_F(QuantisedRules, InvertScales) {
  const auto steps = [&](Value x, double scale) {
    return pointwise(Primitive::round, {x / numbers({3, 1}, {scale, 2, 4})});
  };
  EXPECT_TRUE(
      gives(invert_scales, {steps(sums(bytes({3, 8})) * numbers({3, 1}, {3, 5, 7}), 8)}, "matmul pointwise pointwise"));
  EXPECT_TRUE(leaves(invert_scales, {steps(sums(bytes({3, 8})), 0)}));
  EXPECT_TRUE(leaves(invert_scales, {steps(input({3, 16}), 8)}));
}

TEST_F(QuantisedRules, QuantiseBeforeBranches) {
  const auto pyramid = [&](double scale, double last_scale) {
    const Value x = tanh(image());
    const Value pooled = pool(x);
    return Values{quantise(x, scale, int8, 3), quantise(pooled, scale, int8, 3),
                  quantise(slice(pooled, 1, 1, 2), last_scale, int8, 3)};
  };
  EXPECT_TRUE(gives(quantise_before_branches, pyramid(0.01, 0.01),
                    "pointwise pointwise pointwise pointwise pointwise pool slice"));
  EXPECT_TRUE(leaves(quantise_before_branches, pyramid(0.01, 0.02)));
  EXPECT_TRUE(leaves(quantise_before_branches, pyramid(-0.01, -0.01)));
}

TEST_F(QuantisedRules, QuantiseTable) {
  const auto rows = [&](Value table) {
    return quantise(apply(Gather(0), {table, input(make_integers({3}, {4, 0, -1}))}), 0.3, uint8, 7);
  };
  EXPECT_TRUE(gives(quantise_table, {rows(weights({6, 5}))}, "gather"));
  const Value tied = weights({6, 5});
  EXPECT_TRUE(leaves(quantise_table, {rows(tied), matmul(input({2, 6}), tied)}));
}

TEST_F(QuantisedRules, QuantiseBeforeSplit) {
  const auto halves = [&](std::int64_t second_start) {
    const Value x = tanh(image());
    return Values{centred(slice(x, 1, second_start, 2), 0.004, -90), quantise(slice(x, 1, 0, 2), 0.01, uint8, 77)};
  };
  ASSERT_TRUE(leaves_exactly(quantise_before_split, halves(2), 2, "slice"));
  EXPECT_NE(graph.outputs()[0].node->as<Slice>(), nullptr);
  EXPECT_TRUE(leaves(quantise_before_split, halves(1)));
}

TEST_F(QuantisedRules, PartsThatOthersNeedAreQuantisedAgainByTheirConvolutions) {
  const auto stored = [&](std::int64_t channels, double scale) {
    return quantise(conv(image(), channels, square(1)), scale, int8, 5);
  };
  const Value split = stored(32, 0.25);
  const Value other = stored(16, 0.5);
  const Value joined =
      concat({dequantise(slice(split, 1, 0, 16), 0.25, 5), dequantise(slice(split, 1, 16, 16), 0.25, 5),
              dequantise(other, 0.5, 5), conv(image(), 16, square(1))},
             1);
  EXPECT_THAT(launches({quantise(joined, 0.7, uint8, 100), pool(split), pool(other)}),
              testing::UnorderedElementsAre("conv+pointwise+pointwise", "conv+pointwise+pointwise", "conv+pointwise",
                                            "pool", "pool"));
}

TEST_F(QuantisedRules, AConvolutionsResultMayBeReturnedBesideItsCopy) {
  const Value y = quantise(conv(image(), 16, square(1)), 0.25, int8, 5);
  EXPECT_THAT(launches({y, pool(y), quantise(dequantise(y, 0.25, 5), 0.7, uint8, 100)}),
              testing::UnorderedElementsAre("conv+pointwise+pointwise", "pool"));
}

TEST_F(QuantisedRules, RequantisePartsTogetherAddsNoCopy) {
  const auto again = [&](Value x) { return quantise(dequantise(x, 0.3, 5), 0.7, int8, -9); };
  const Value x = bytes({2, 32, 3});
  ASSERT_TRUE(leaves_exactly(requantise_parts_together, {concat({slice(x, 1, 0, 16), again(slice(x, 1, 16, 16))}, 1)},
                             0, "concat"));
  EXPECT_TRUE(leaves(requantise_parts_together, {concat({again(x), again(bytes({2, 32, 3}))}, 1)}));
  const Value a = quantise(input({2, 16, 3}), 0.1, int8, 5);
  const Value b = quantise(input({2, 16, 3}), 0.1, int8, 5);
  EXPECT_TRUE(leaves(requantise_parts_together, {concat({again(a), again(b)}, 1), concat({b, a}, 1)}));
}

TEST_F(QuantisedRules, NestedConcatenationsAreQuantisedInTheEpilogues) {
  const auto level = [&](double scale) {
    const Value joined = concat({rounded(product(), 0.5, int8, 1), rounded(product(), 0.25, int8, 2)}, 1);
    return reshape(rounded(joined, scale, int8, 3), {2, 8, 36});
  };
  EXPECT_EQ(launches({rounded(concat({level(0.75), level(0.375)}, 2), 0.875, uint8, 99)}),
            std::vector<std::string>(4, "conv+pointwise"));
  const Value parts = concat({quantise(product(), 0.5, int8, 1), bytes({2, 4, 6, 6})}, 1);
  EXPECT_TRUE(leaves(requantise_before_concat, {cast(parts, float32)}));
}

TEST_F(QuantisedRules, TheVarianceOfIntegersLosesNothingToALargeMean) {
  std::vector<double> values(2000);
  for (double& value : values) value = between(0, 99) == 0 ? 254 : 255;
  const Value x = dequantise(input(make_tensor(uint8, {2, 1000}, values)), 0.25, 3);
  const Value variance = mean(pow(x - mean(x, {1}), 2), {1});
  EXPECT_THAT(launches({variance}), ElementsAre("pointwise+reduce", "pointwise+reduce+pointwise"));
}

TEST_F(QuantisedRules, ANormWhoseVarianceIsQuantisedTakesThreeLaunches) {
  const auto normalised = [&](bool quantises_variance) {
    const Value x = dequantise(bytes({5, 24}), 0.03, -20);
    const Value deviation = x - mean(x, {1});
    const Value variance = mean(deviation * deviation, {1});
    return deviation / sqrt((quantises_variance ? rounded(variance, 0.05, uint8, 0) : variance) + 1e-5);
  };
  EXPECT_THAT(launches({normalised(true)}), ElementsAre("pointwise+reduce", "pointwise+reduce+pointwise", "pointwise"));
  EXPECT_THAT(launches({normalised(false)}), ElementsAre("pointwise+norm"));
}

TEST_F(QuantisedRules, UnflattenSoftmax) {
  const auto flattened = [&](const Shape& rows) {
    const Value x = dequantise(reshape(bytes({2, 3, 4}), rows), 0.02, 5);
    return reshape(quantise(apply(Softmax({1}), {x}), 0x1p-8, uint8, 0), {2, 3, 4});
  };
  EXPECT_TRUE(leaves_exactly(unflatten_softmax, {flattened({6, 4})}, 0, "reshape"));
  EXPECT_TRUE(leaves(unflatten_softmax, {flattened({2, 12})}));
}

TEST_F(QuantisedRules, DequantiseAfterMatMul) {
  const auto x = [&] { return dequantise(bytes({6, 6}), 0x1p-9, 5); };
  EXPECT_TRUE(gives(dequantise_after_matmul, {matmul(x(), x())},
                    "pointwise pointwise pointwise pointwise matmul pointwise pointwise"));
  EXPECT_TRUE(leaves(dequantise_after_matmul, {project(x(), 4)}));
  EXPECT_TRUE(leaves(dequantise_after_matmul, {matmul(input({6, 6}) * 0x1p-9, input({6, 6}))}));
}

}  // namespace
}  // namespace inferfuse::quantised_rules_test
