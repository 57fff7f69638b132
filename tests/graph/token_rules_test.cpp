// The rules that join the work around a product of one row, as for a decoder's token.

#include "graph/operators/update.h"
#include "graph/rewriting/rules/rules.h"
#include "tests/graph/rewrite_fixture.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse {
namespace {

class TokenRules : public Rewrite {
 protected:
  Value packed(Value x, std::int64_t columns, std::int64_t bits = 4, bool has_zeros = false) {
    return packed_product(*this, x, {{bits, 16, 32}, false}, columns, has_zeros);
  }
};

TEST_F(TokenRules, MergePackedSiblings) {
  const Value x = input({3, 32});
  const auto viewed = [](Value y) { return transpose(y, {1, 0}); };
  const auto first = [&] { return viewed(packed(x, 8, 4, true) + weights({8})); };
  EXPECT_TRUE(gives(rules::merge_packed_siblings, {first(), viewed(packed(x, 16, 4, true))},
                    "packed_matmul pointwise slice slice transpose transpose"));
  EXPECT_TRUE(leaves(rules::merge_packed_siblings, {first(), viewed(packed(x, 8, 4, false))}));
  EXPECT_TRUE(leaves(rules::merge_packed_siblings, {first(), viewed(packed(x, 8, 8, true))}));
  EXPECT_TRUE(leaves(rules::merge_packed_siblings, {first(), tanh(packed(x, 8, 4, true))}));
  EXPECT_TRUE(leaves(rules::merge_packed_siblings, {first(), viewed(project(x, 8))}));
  EXPECT_TRUE(leaves(rules::merge_sibling_matmuls, {viewed(project(x, 8)), first()}));
}

TEST_F(TokenRules, ShareLaunch) {
  const Value x = input({4, 6});
  const Value large = input({200, 200});
  EXPECT_TRUE(gives(rules::share_launch, {tanh(x), exp(transpose(x, {1, 0}))}, "transpose pointwise+pointwise"));
  const Values caches{input({9, 3}), input({9, 3})};
  const auto append = [&](int part) { return apply(Append(0, 2), {caches[part], slice(x, 1, 3 * part, 3)}); };
  EXPECT_TRUE(gives(rules::share_launch, {append(0), append(1)}, "slice slice pointwise+pointwise append append"));
  EXPECT_TRUE(leaves(rules::share_launch, {tanh(transpose(exp(x), {1, 0}))}));
  EXPECT_TRUE(leaves(rules::share_launch, {tanh(x), exp(project(x, 3))}));
  EXPECT_TRUE(leaves(rules::share_launch, {tanh(x), exp(large)}));
}

TEST_F(TokenRules, ShareLaunchOfLargeSlicesOfOneProduct) {
  const Value x = input({300, 2});
  const auto part = [](Value whole, int number) { return slice(whole, 1, 120 * number, 120); };
  const Value all = project(x, 240);
  EXPECT_TRUE(
      gives(rules::share_launch, {tanh(part(all, 0)), -part(all, 1)}, "matmul slice slice pointwise+pointwise"));
  const Values two{project(x, 240), project(x, 240)};
  EXPECT_TRUE(leaves(rules::share_launch, {tanh(part(two[0], 0)), -part(two[1], 1)}));
}

TEST_F(TokenRules, PairPackedProducts) {
  const Value x = input({1, 32});
  EXPECT_TRUE(optimises_to({tanh(packed(x, 8)) * packed(x, 8)}, "packed_matmul+packed_matmul+pointwise"));
}

TEST_F(TokenRules, FuseRowPiecesWithTheUpdatesThatCanMoveUp) {
  const Value x = input({1, 32});
  const Value start = input(make_integers({1}, {2}));
  const Values caches{input({1, 5, 4}), input({1, 5, 4})};
  const auto stored = [&](int cache, Value part, Value at, bool in_place = true) {
    return apply(Update(1, 5, in_place), {caches[cache], reshape(part, {1, 1, 4}), at});
  };
  const auto turned = [](Value row) { return slice(row, 1, 0, 4) - slice(row, 1, 4, 4); };
  const Value row = packed(x, 12);
  EXPECT_TRUE(gives(rules::fuse_row_pieces, {stored(0, turned(row), start), stored(1, slice(row, 1, 8, 4), start)},
                    "packed_matmul+pointwise+update+update"));
  EXPECT_TRUE(gives(rules::fuse_row_pieces, {stored(0, turned(project(x, 8)), start, false)},
                    "matmul+pointwise reshape update"));
  const Value early = turned(project(x, 8));
  EXPECT_TRUE(
      gives(rules::fuse_row_pieces, {stored(0, early, start + 1)}, "matmul+pointwise pointwise reshape update"));
  const Value shared = project(x, 8);
  EXPECT_TRUE(leaves(rules::fuse_row_pieces, {turned(shared), shared}));
}

}  // namespace
}  // namespace inferfuse
