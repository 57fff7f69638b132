// The rules that give a quantised model the fusions of a float one.

#include <gmock/gmock.h>

#include "graph/numerics/precision.h"
#include "graph/operators/conv.h"
#include "graph/operators/norm.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/quantised_fixture.h"

namespace inferfuse::quantised_rules_test {
namespace {

using namespace rules;
using testing::ElementsAre;

TEST_F(QuantisedRules, AverageIntegers) {
  const auto x = [&] { return dequantise(bytes({3, 8}), 0.25, -9); };
  const Value shared = x();
  EXPECT_TRUE(gives(average_integers, {mean(shared, {1}), shared},
                    "pointwise pointwise pointwise pointwise reduce pointwise pointwise"));
  EXPECT_TRUE(leaves(average_integers, {mean(x(), {1})}));
}

TEST_F(QuantisedRules, AMeansQuantisationPassesAFlattening) {
  EXPECT_THAT(launches({quantise(reshape(mean(image(), {2, 3}), {2, 4}), 0.3, int8, 1)}),
              ElementsAre("reduce+pointwise"));
}

TEST_F(QuantisedRules, OneQuantisationGoesBeforeAPool) {
  EXPECT_TRUE(gives(quantise_before_branches, {quantise(pool(tanh(image())), 0.01, int8, 3)},
                    "pointwise pointwise pointwise pointwise pointwise pool"));
  EXPECT_TRUE(leaves(quantise_before_branches, {quantise(tanh(image()), 0.01, int8, 3)}));
}

TEST_F(QuantisedRules, QuantiseBesideNorm) {
  const auto normed = [&] { return apply(Norm({1}, 1e-5F), {input({3, 8})}); };
  const Value y = normed();
  EXPECT_TRUE(gives(quantise_beside_norm, {cast(y, int8), -y}, "norm+pointwise pointwise"));
  const Value needed_sooner = normed();
  EXPECT_TRUE(leaves(quantise_beside_norm, {-needed_sooner, cast(needed_sooner, int8)}));
  EXPECT_TRUE(leaves(quantise_beside_norm, {less(normed(), 0)}));
}

TEST_F(QuantisedRules, FuseImagePrologue) {
  const auto convolved = [&](Value x) { return conv(x, 8, square(3, 1, 1)); };
  EXPECT_TRUE(gives(fuse_image_prologue, {convolved(image() * 0.5)}, "pointwise+conv"));
  const Value shared = image() * 0.5;
  EXPECT_TRUE(leaves(fuse_image_prologue, {convolved(shared), shared}));
}

TEST_F(QuantisedRules, QuantiseBeforeSplitLooksThroughViews) {
  const auto parts = [&](bool adds_after_a_view) {
    const Value all = transpose(reshape(quantise(input({5, 12}), 0.02, int8, 4), {5, 2, 6}), {1, 0, 2});
    const auto part = [&](std::int64_t index) { return dequantise(reshape(slice(all, 0, index, 1), {5, 6}), 0.02, 4); };
    const Value second = transpose(part(1), {1, 0});
    return Values{centred(part(0), 0.03, -7), centred(adds_after_a_view ? second + weights({5}) : second, 0.05, 9)};
  };
  ASSERT_TRUE(leaves_exactly(quantise_before_split, parts(false), 2, "slice"));
  EXPECT_NE(graph.outputs()[1].node->as<Transpose>(), nullptr);
  EXPECT_TRUE(leaves(quantise_before_split, parts(true)));
}

TEST_F(QuantisedRules, ASliceOfRowsPassesAQuantisedProductWithItsEpilogue) {
  EXPECT_THAT(launches({slice(sums(bytes({2, 8, 24})) * weights({16}), 1, 0, 1)}), ElementsAre("matmul+pointwise"));
  const Value filtered = apply(Conv(square(1), 1, true), {bytes({1, 8, 8, 2}), weights({4, 8, 1, 1}, int8)});
  EXPECT_TRUE(leaves(slice_before_work, {slice(filtered * 0.5, 2, 0, 1)}));
}

TEST_F(QuantisedRules, ActivationsOfSumsAreNarrowedButDequantisedIntegersAreNot) {
  const auto stored = [&](Value (*work)(Value)) {
    graph.set_outputs({mean(work(sums(bytes({3, 8})) * 0.01), {0})});
    optimise(graph, cuda_passes(), {});
    return choose_storage_types(graph, float16, {}).at(graph.outputs()[0].node->input(0));
  };
  EXPECT_EQ(stored([](Value y) { return y * sigmoid(y); }), float16);
  EXPECT_EQ(stored([](Value y) { return max(rounded(y, 0.1, int8, 3), 0); }), float16);
  EXPECT_EQ(stored([](Value y) { return rounded(y, 0.1, int8, 3); }), float32);
  EXPECT_EQ(stored([](Value y) { return y * y; }), float32);
}

TEST_F(QuantisedRules, BranchesOfAnActivationMeetInOneEpilogue) {
  const Value x = rounded(reshape(sums(bytes({6, 8})) * 0x1p-13, {2, 3, 16}), 0x1p-5, int8, 3);
  const Value gates = rounded(pointwise(Primitive::tanh, {rounded(x + x * x * x, 0x1p-4, int8, -7)}), 0x1p-7, int8, 0);
  EXPECT_EQ(launches({quantise(x * 0.5 * rounded(gates + 1, 0x1p-7, uint8, 0), 0x1p-6, int8, -99)}),
            std::vector<std::string>{"matmul+pointwise"});
}

TEST_F(QuantisedRules, AnEpilogueDequantisesWhereNoNormWill) {
  options.has_kernel = has_every_kernel;
  const auto stream = [&](std::int64_t rows) { return rounded(sums(bytes({rows, 8})) * 0x1p-13, 0x1p-5, int8, 3); };
  const auto normed = [](Value x, float epsilon = 1e-5F) { return apply(Norm({1}, epsilon, true), {x}); };
  const auto narrowed = [](Value x) { return quantise(x, 0x1p-5, int8, 0); };
  const Value twice = stream(3);
  const Values results{matmul(normed(stream(3)), weights({16, 8})),
                       matmul(dequantise(narrowed(normed(stream(1))), 0x1p-5, 0), weights({16, 8})),
                       narrowed(normed(twice)), narrowed(normed(twice, 0.5F)), narrowed(twice + sums(bytes({3, 8})))};
  EXPECT_THAT(launches(results), testing::Not(testing::Contains(testing::StartsWith("pointwise"))));
}

TEST_F(QuantisedRules, AResidualStreamKeepsItsBytesBesideNorms) {
  options.has_kernel = [](const Graph& body) {
    const std::vector<std::string> names = kernel_names(body);
    return std::ranges::count(names, "matmul") == 0 || names.size() <= 2;
  };
  const auto layer = [&] {
    const Value x = rounded(sums(bytes({3, 8})) * 0x1p-13, 0x1p-5, int8, 3);
    const Value normed = quantise(apply(Norm({1}, 1e-5F, true), {x}), 0x1p-5, int8, 0);
    return quantise(x + sums(normed) * 0x1p-13, 0x1p-4, int8, -5);
  };
  // Two of them, whose dequantisations could also share a launch.
  EXPECT_THAT(launches({layer(), layer()}),
              testing::Each(testing::AnyOf("matmul+pointwise", "pointwise+norm+pointwise")));
}

}  // namespace
}  // namespace inferfuse::quantised_rules_test
