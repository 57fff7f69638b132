// Sizes lie on both sides of a vector, of a block of queries and of a chunk of keys.

#include "graph/operators/attention.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "graph/operators/matmul.h"
#include "graph/operators/softmax.h"
#include "graph/operators/update.h"
#include "graph/tensors/element.h"
#include "runtime/backends/passes.h"
#include "tests/kernels/cpu/cpu_harness.h"

namespace inferfuse::cpu {
namespace {

constexpr double lowest = std::numeric_limits<float>::lowest();
constexpr double hidden = -std::numeric_limits<double>::infinity();
const Expectation by_attention{.family = "attention", .tolerance = 2e-5, .least_magnitude = 1};

/// Each row hides a run of keys at either end, or all of them.
Value random_mask(TestGraph& t, const Shape& shape, double penalty) {
  std::vector<double> bias;
  for (std::int64_t row = 0; row < element_count(shape) / shape.back(); ++row) {
    const std::int64_t first = t.between(0, shape.back() / 2);
    const std::int64_t end = t.between(0, 7) == 0 ? first : t.between(first + 1, shape.back());
    for (std::int64_t key = 0; key < shape.back(); ++key)
      bias.push_back(key >= first && key < end ? static_cast<double>(t.between(-1, 1)) : penalty);
  }
  return t.input(make_tensor(DataType::float32, shape, bias));
}

Value random_integers(TestGraph& t, const Shape& shape, std::int64_t low, std::int64_t high) {
  Shape numbers(element_count(shape));
  for (std::int64_t& number : numbers) number = t.between(low, high);
  return t.input(make_integers(shape, numbers));
}

Attention::Operands random_heads(TestGraph& t, DataType type = DataType::float32) {
  const std::int64_t batch = t.between(1, 2);
  const std::int64_t shared = t.between(1, 2);
  const std::int64_t queries = t.between(0, 1) == 0 ? 1 : t.between(2, 20);
  const std::int64_t keys = t.between(0, 3) == 0 ? t.between(120, 140) : t.between(1, 20);
  const std::int64_t width = t.between(1, 20);
  return {transpose(t.input({batch, queries, shared * t.between(1, 3), width}, type), {0, 2, 1, 3}),
          t.input({batch, shared, keys, width}, type),
          t.input({batch, shared, keys, t.between(0, 3) == 0 ? t.between(60, 100) : t.between(1, 20)}, type)};
}

Value random_attention(TestGraph& t, bool ends_in_nan) {
  Attention::Operands operands = random_heads(t);
  const Shape& queries = operands.queries.shape();
  const std::int64_t keys = operands.keys.shape()[2];
  const auto or_one = [&](std::int64_t size) { return t.between(0, 1) == 0 ? size : 1; };
  const std::int64_t form = t.between(0, 3);
  if (form % 2 == 1)
    operands.bias = random_mask(t, {or_one(queries[0]), or_one(queries[1]), or_one(queries[2]), keys}, hidden);
  if (form >= 2) {
    operands.range = {random_integers(t, {or_one(queries[0]), 1, or_one(queries[2]), 1}, -2, keys / 2),
                      random_integers(t, {queries[0], 1, queries[2], 1}, -1, keys + 1)};
  }
  return apply(Attention(0.125, t.between(0, 2) == 0 ? 2 : 0, !ends_in_nan), operands.list());
}

TEST(CpuAttention, MatchesTheReference) {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestGraph t(seed);
    t.graph.set_outputs({random_attention(t, seed % 2 == 0)});
    expect_right(by_attention, t);
  }
}

TEST(CpuAttention, GathersTheHeadsOfAProjectionForManyQueries) {
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestGraph t(seed);
    const std::int64_t queries = t.between(97, 150);
    const std::int64_t keys = t.between(1, 2) * queries - t.between(0, 96);
    const auto heads = [&](std::int64_t rows, std::int64_t count, std::int64_t width) {
      return transpose(t.input({2, rows, count, width}), {0, 2, 1, 3});
    };
    Attention::Operands operands{heads(queries, seed < 4 ? 2 : 4, 5), heads(keys, 2, 5), heads(keys, 2, 3)};
    if (seed % 2 == 1) operands.bias = random_mask(t, {2, 1, 1, keys}, -1e6);
    if (seed % 4 == 2)
      operands.range = {random_integers(t, {1, 1, 1, 1}, 0, 0), random_integers(t, {2, 1, queries, 1}, 0, keys)};
    t.graph.set_outputs({apply(Attention(0.125), operands.list())});
    expect_right(by_attention, t);
  }
}

TEST(CpuAttention, SkipsOnlyTheKeysThatAFiniteMaskHides) {
  for (const double penalty : {-1e6, -1e4, -200.0}) {
    // With the larger scale, scores outweigh the smaller penalties. Their sums are exact in float32.
    for (const double scale : {0.125, 4096.0}) {
      expect_right(by_attention, [&](TestGraph& t) {
        const Attention::Operands operands{t.input({1, 2, 70, 9}), t.input({1, 2, 40, 9}), t.input({1, 2, 40, 5}),
                                           random_mask(t, {1, 1, 70, 40}, penalty)};
        return Values{apply(Attention(scale), operands.list())};
      });
    }
  }
}

TEST(CpuAttention, TakesAMaskOfTheQueries) {
  for (const std::int64_t queries : {1, 70}) {
    for (const double penalty : {hidden, lowest}) {
      expect_right(by_attention, [&](TestGraph& t) {
        const Attention::Operands operands{t.input({8, 2, queries, 9}), t.input({8, 2, 40, 9}), t.input({8, 2, 40, 5}),
                                           random_mask(t, {8, 1, queries, 1}, penalty)};
        return Values{apply(Attention(0.125, 0, true), operands.list())};
      });
    }
  }
}

TEST(CpuAttention, KeepsANaNBehindAFiniteMask) {
  for (const int poisoned : {0, 1}) {
    expect_right(by_attention, [&](TestGraph& t) {
      const auto pair = [&](double second) {
        return t.input(make_tensor(DataType::float32, {1, 1, 2, 1}, {1, second}));
      };
      const Attention::Operands operands{t.input({1, 1, 70, 1}), pair(poisoned == 0 ? NAN : 1),
                                         pair(poisoned == 1 ? NAN : 1),
                                         t.input(make_tensor(DataType::float32, {1, 1, 1, 2}, {0, -1e9}))};
      return Values{apply(Attention(1), operands.list())};
    });
  }
}

TEST(CpuAttention, StoresHalves) {
  expect_right({.family = "attention", .tolerance = 1e-3},
               [](TestGraph& t) { return Values{apply(Attention(0.125), random_heads(t, DataType::float16).list())}; });
}

/// As exporters write it.
Value exported(TestGraph& t, std::uint32_t style) {
  const Attention::Operands heads = random_heads(t);
  const Shape& shape = heads.queries.shape();
  const Value mask = random_mask(t, {shape[0], 1, shape[2], heads.keys.shape()[2]}, style % 3 == 0 ? hidden : lowest);
  const Value columns = transpose(repeat_heads(heads.keys, shape[1]), {0, 1, 3, 2});
  Value scores = apply(MatMul(), {heads.queries * 0.5, columns * 0.5});
  scores = style % 3 == 1 ? where(less(mask, -2), lowest, scores / 2) : scores + mask;
  Value weights = apply(Softmax({3}), {scores});
  if (style % 3 == 0) weights = where(pointwise(Primitive::bit_not, {equal(weights, weights)}), 0, weights);
  return apply(MatMul(), {weights, repeat_heads(heads.values, shape[1])});
}

TEST(CpuAttention, IsRecognisedAndRepeatsNoHead) {
  for (std::uint32_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestGraph t(seed);
    t.graph.set_outputs({exported(t, seed)});
    if (t.inputs[1].shape()[2] == 1) continue;
    expect_right(by_attention, t);
    EXPECT_THAT(to_string(t.graph), testing::Not(testing::HasSubstr("broadcast")));
  }
}

TEST(CpuAttention, IsLeftToProductsUnlessAMaskVariesWithTheQuery) {
  for (const std::int64_t rows : {1, 9}) {
    expect_right({.family = rows == 1 ? "product" : "attention", .tolerance = 2e-5}, [&](TestGraph& t) {
      const Value scores = apply(MatMul(), {t.input({9, 4}), t.input({4, 7})}) + random_mask(t, {rows, 7}, -1e4);
      return Values{apply(MatMul(), {apply(Softmax({1}), {scores}), t.input({7, 5})})};
    });
  }
}

TEST(CpuAttention, IsLeftToProductsOnlyWhileItsScoresAreFewOrItsRowsShort) {
  const auto expect = [](const char* family, std::int64_t queries, std::int64_t keys) {
    expect_right({.family = family, .tolerance = 2e-5}, [&](TestGraph& t) {
      const Value scores = apply(MatMul(), {t.input({queries, 2}), t.input({2, keys})});
      return Values{apply(MatMul(), {apply(Softmax({1}), {scores}), t.input({keys, 2})})};
    });
  };
  expect("product", 100, 400);
  expect("product", 1600, 100);
  expect("attention", 400, 400);
}

TEST(CpuAttention, IsSplitForAGpuWithTheSameResult) {
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    TestGraph t(seed);
    t.graph.set_outputs({seed % 2 == 0 ? random_attention(t, false) : exported(t, seed)});
    const std::vector<Tensor> expected = evaluate(t.graph, t.inputs);
    optimise(t.graph, cuda_passes(), {});
    EXPECT_THAT(kernel_names(t.graph), testing::Not(testing::Contains("attention")));
    EXPECT_TRUE(all_close(evaluate(t.graph, t.inputs), expected, 2e-5, 1));
  }
}

TEST(CpuAttention, TakesTheHalvesOfARotaryEmbeddingWithoutCopies) {
  TestGraph t;
  const Value x = t.input({2, 3, 5, 16});
  const Value turned = concat({-slice(x, 3, 8, 8), slice(x, 3, 0, 8)}, 3);
  t.graph.set_outputs({x * t.input({2, 1, 5, 16}) + turned * t.input({2, 1, 5, 16})});
  expect_right({.family = "pointwise"}, t);
  EXPECT_THAT(kernel_names(t.graph), testing::ElementsAre("pointwise"));
}

TEST(CpuUpdate, PutsEachSampleAtItsStartAndLeavesTheOperand) {
  expect_right({.family = "update"}, [](TestGraph& t) {
    const Value whole = t.input({3, 2, 7, 5}) + 1;
    return Values{apply(Update(2, 6), {whole, t.input({3, 2, 2, 5}), t.input(make_integers({3}, {4, 0, 2}))}), -whole};
  });
}

}  // namespace
}  // namespace inferfuse::cpu
