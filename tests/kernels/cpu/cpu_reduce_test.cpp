// The CPU's reductions.

#include <algorithm>
#include <cmath>

#include "graph/operators/reduce.h"
#include "tests/kernels/cpu/cpu_harness.h"

namespace inferfuse::cpu {
namespace {

TEST(CpuReduce, CombinesAlongAnyAxes) {
  using enum Reduce::Kind;
  for (const Axes& axes : {Axes{0}, Axes{1}, Axes{2, 3}, Axes{0, 2}, Axes{0, 1, 2, 3}}) {
    expect_right({"reduce", 1e-6}, [&](TestGraph& t) {
      const Value x = t.channels_last_input({3, 41, 17, 19});
      return Values{apply(Reduce(mean, axes), {x}) + 1, apply(Reduce(max, axes), {x - 3}),
                    apply(Reduce(min, axes), {x + 3}),
                    apply(Reduce(sum, axes), {t.input({2, 3, 50, 2}, DataType::float16)}),
                    apply(Reduce(product, axes), {t.input({2, 3, 2, 5}) * 0.5 + 2})};
    });
  }
}

TEST(CpuExtremes, AreFoundInOnePassWhereverTheyLie) {
  using enum Reduce::Kind;
  for (std::uint32_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const Shape shape{t.between(1, 3), t.between(2, 40), seed % 2 == 0 ? 4096 : t.between(2, 900)};
    Tensor numbers(DataType::float32, shape);
    const std::span<float> all = numbers.elements<float>();
    std::ranges::fill(all, seed % 4 < 2 ? 3.0F : -3.0F);
    all[t.between(0, numbers.size() - 1)] -= 1;
    all[seed % 3 == 0 ? numbers.size() - 1 : t.between(0, numbers.size() - 1)] += seed % 5 == 0 ? NAN : 1;
    const Value x = transpose(t.input(numbers), {1, 0, 2});
    const auto bound = [&](Reduce::Kind kind, bool in_steps) {
      return apply(Reduce(kind, {0, 1, 2}), {in_steps ? apply(Reduce(kind, {2}), {x}) : x});
    };
    const Value first = bound(seed % 3 == 1 ? min : max, seed < 12) + 1;
    t.graph.set_outputs({first, bound(seed % 3 == 1 ? max : min, seed % 2 == 0)});
    expect_right({"extremes"}, t);
  }
}

TEST(CpuExtremes, LeaveTheBoundsOfRowsToAReduction) {
  expect_right({"reduce"}, [](TestGraph& t) {
    const Value x = t.input({5, 70});
    const Value lows = apply(Reduce(Reduce::Kind::min, {1}), {x});
    return Values{apply(Reduce(Reduce::Kind::max, {0}), {lows}), apply(Reduce(Reduce::Kind::max, {0, 1}), {x})};
  });
}

}  // namespace
}  // namespace inferfuse::cpu
