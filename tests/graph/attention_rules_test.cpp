// The rules that spare the copies around attention: of its heads, and of the parts of a rotary embedding.

#include "graph/operators/softmax.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/rewrite_fixture.h"

namespace inferfuse {
namespace {

class AttentionRules : public Rewrite {
 protected:
  /// Three heads of each of two sequences of five, as nn.MultiheadAttention stacks them: [6, 5, 4].
  Value stacked() { return transpose(reshape(input({5, 2, 12}), {5, 6, 4}), {1, 0, 2}); }
  Value scores() { return matmul(stacked(), transpose(stacked(), {0, 2, 1})); }
  static Value softmax(Value x) { return apply(Softmax({2}), {x}); }
  static Value stack(Value a, Value b) {
    const auto column = [](Value x) { return reshape(x, {x.sizes()[0], x.sizes()[1], 1}); };
    return concat({column(a), column(b)}, 2);
  }
};

TEST_F(AttentionRules, UnflattenHeads) {
  const auto plain = [&] { return input({6, 5, 4}); };
  const auto columns = [&] { return input({6, 4, 5}); };
  EXPECT_TRUE(gives(rules::unflatten_heads, {matmul(softmax(matmul(stacked(), columns())), plain())},
                    "reshape transpose reshape matmul softmax reshape matmul reshape"));
  EXPECT_TRUE(gives(rules::unflatten_heads,
                    {matmul(softmax(matmul(plain(), transpose(tanh(stacked()), {0, 2, 1}))), plain())},
                    "reshape reshape transpose pointwise transpose matmul softmax reshape matmul reshape"));
  const Value biased = input({6, 1, 5}) + matmul(plain(), columns()) + input({5, 5});
  EXPECT_TRUE(gives(rules::unflatten_heads, {matmul(tanh(softmax(biased)), reshape(input({2, 3, 5, 4}), {6, 5, 4}))},
                    "reshape reshape matmul reshape pointwise reshape pointwise softmax pointwise matmul reshape"));
  EXPECT_TRUE(leaves(rules::unflatten_heads, {matmul(softmax(matmul(plain(), columns())), plain())}));
  EXPECT_TRUE(leaves(rules::unflatten_heads, {matmul(tanh(scores()), stacked())}));
  EXPECT_TRUE(leaves(rules::unflatten_heads, {matmul(softmax(scores()), input({1, 5, 4}))}));
  const Value shown = softmax(scores());
  EXPECT_TRUE(leaves(rules::unflatten_heads, {matmul(shown, stacked()), shown}));
}

TEST_F(AttentionRules, SumBiasesFirst) {
  const auto split = [&] { return reshape(matmul(input({2, 5, 4}), input({2, 4, 6})), {2, 5, 2, 3}); };
  const auto weigh = [](Value biased) { return softmax(reshape(biased, {2, 5, 6})); };
  EXPECT_TRUE(gives(rules::sum_biases_first, {weigh(input({2, 5, 1, 3}) + (split() + input({2, 5, 2, 1})))},
                    "matmul pointwise reshape pointwise softmax"));
  EXPECT_TRUE(
      gives(rules::sum_biases_first, {weigh(split() + input({3}))}, "matmul broadcast reshape pointwise softmax"));
  EXPECT_TRUE(leaves(rules::sum_biases_first, {weigh(split() + input({2, 1, 2, 3}))}));
  EXPECT_TRUE(leaves(rules::sum_biases_first, {weigh(split() + weights({3}))}));
  EXPECT_TRUE(leaves(rules::sum_biases_first, {weigh(split() * input({3}))}));
}

TEST_F(AttentionRules, ReshapeAfterTranspose) {
  const auto tokens = [&](const Shape& source) {
    return reshape(transpose(reshape(input(source), {6, 5, 4}), {1, 0, 2}), {10, 12});
  };
  EXPECT_TRUE(gives(rules::reshape_after_transpose, {tokens({2, 3, 5, 4})}, "transpose reshape"));
  EXPECT_TRUE(gives(rules::reshape_after_transpose, {tokens({1, 6, 1, 5, 2, 2})}, "transpose reshape"));
  EXPECT_TRUE(leaves(rules::reshape_after_transpose, {tokens({2, 15, 4})}));
  EXPECT_TRUE(leaves(rules::reshape_after_transpose, {tokens({6, 20})}));
  const Value shared = reshape(input({2, 3, 5, 4}), {6, 5, 4});
  EXPECT_TRUE(leaves(rules::reshape_after_transpose, {reshape(transpose(shared, {1, 0, 2}), {10, 12}), shared}));
}

TEST_F(AttentionRules, MergeTransposes) {
  const Value once = transpose(input({2, 3, 4}), {1, 0, 2});
  EXPECT_TRUE(gives(rules::merge_transposes, {apply(Transpose({0, 2, 1}), {once})}, "transpose"));
  const Value shared = transpose(input({2, 3, 4}), {1, 0, 2});
  EXPECT_TRUE(leaves(rules::merge_transposes, {apply(Transpose({0, 2, 1}), {shared}), shared}));
}

TEST_F(AttentionRules, DropUnitFactor) {
  const auto mask = [&] { return reshape(broadcast(input({2, 1, 5}), {2, 3, 5}), {6, 5}); };
  EXPECT_TRUE(gives(rules::drop_unit_factor, {tanh(mask() * 1)}, "broadcast reshape pointwise"));
  EXPECT_TRUE(leaves(rules::drop_unit_factor, {mask() * -1}));
  EXPECT_TRUE(leaves(rules::drop_unit_factor, {transpose(input({2, 3}), {1, 0}) * 1}));
}

TEST_F(AttentionRules, MirrorHalvesOfAHeadOrOfEachPair) {
  const std::string mirrored = "reshape slice pointwise reshape";
  const Value x = input({3, 8});
  const auto every_other = [&](std::int64_t start, std::int64_t count = 4) { return slice(x, 1, start, count, 2); };
  const auto of_pairs = [&](std::int64_t start) { return reshape(slice(reshape(x, {3, 4, 2}), 2, start, 1), {3, 4}); };
  const auto run = [&](std::int64_t start) { return slice(x, 1, start, 4); };
  EXPECT_TRUE(gives(rules::mirror_halves, {concat({-run(4), run(0)}, 1)}, mirrored));
  EXPECT_TRUE(gives(rules::mirror_pairs, {stack(-every_other(1), every_other(0))}, mirrored));
  EXPECT_TRUE(leaves(rules::mirror_halves, {stack(-every_other(1), every_other(0))}));
  const Value pairs = reshape(x, {3, 4, 2});
  EXPECT_TRUE(gives(rules::mirror_pairs, {concat({-slice(pairs, 2, 1, 1), slice(pairs, 2, 0, 1)}, 2)}, mirrored));
  EXPECT_TRUE(leaves(rules::mirror_pairs, {stack(-every_other(0), every_other(1))}));
  EXPECT_TRUE(leaves(rules::mirror_pairs, {stack(-every_other(1, 3), every_other(0, 3))}));
  EXPECT_TRUE(leaves(rules::mirror_pairs, {stack(-run(4), run(0))}));
  EXPECT_TRUE(leaves(rules::mirror_halves, {concat({-every_other(1), every_other(0)}, 1)}));
  EXPECT_TRUE(leaves(rules::mirror_pairs, {stack(-of_pairs(1), every_other(0))}));
}

TEST_F(AttentionRules, ShareLaunchWithThePartOfAHeadThatIsNotRotated) {
  const Value x = input({300, 2});
  const auto head = [&](Value rotated, Value kept) {
    return concat({tanh(slice(rotated, 1, 0, 120)), slice(kept, 1, 120, 120)}, 1);
  };
  const Value all = project(x, 240);
  EXPECT_TRUE(gives(rules::share_launch, {head(all, all)}, "matmul slice slice pointwise+pointwise concat"));
  EXPECT_TRUE(leaves(rules::share_launch, {head(project(x, 240), project(x, 240))}));
}

}  // namespace
}  // namespace inferfuse
