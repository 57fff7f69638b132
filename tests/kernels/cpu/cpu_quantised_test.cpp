// The CPU's products of packed weights and of integers.

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "runtime/backends/passes.h"
#include "tests/kernels/cpu/cpu_harness.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse::cpu {
namespace {

using enum DataType;

Packing draw_packing(TestGraph& t) {
  return {std::int64_t{2} << t.between(0, 2), Shape{16, 32, 48, 128, 256, 400}[t.between(0, 5)], t.between(1, 700)};
}

TEST(CpuPackedProducts, AreExactForAnyPackingAndNumberOfRows) {
  for (std::uint32_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const Packing packing = draw_packing(t);
    const std::int64_t rows = Shape{1, 2, 7, 26, 1}[seed % 5];
    const Value y =
        packed_product(t, t.input({1, rows, packing.depth}), {packing, false}, t.between(1, 90), seed % 2 == 0);
    t.graph.set_outputs({seed % 3 == 0 ? y : seed % 3 == 1 ? max(y + t.input(y.shape()), 0) : 3 - y});
    expect_right({"packed"}, t);
  }
}

TEST(CpuPackedProducts, TakeManyRowsOfAnyLayoutAndType) {
  expect_right({"packed"}, [](TestGraph& t) {
    const Value x = transpose(t.input({40, 3, 100}, float16), {2, 1, 0});
    return Values{packed_product(t, x, {{4, 32, 40}, true}, 19, true)};
  });
}

TEST(CpuPackedProducts, RoundTheLeftRowsToSixteenBitsIfTheyMay) {
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const Packing packing = draw_packing(t);
    const Value x = cast(t.input(integers_between(t, int16, {t.between(1, 8), packing.depth}, -9999, 9999)), float32);
    t.graph.set_outputs(
        {packed_product(t, x * std::pow(10.0, t.between(-20, 20)), {packing, true}, 70, seed % 2 == 0)});
    expect_right({"packed", 1e-4}, t);
  }
}

TEST(CpuPackedProducts, KeepANanInItsRowAndGiveZerosForZeros) {
  for (const bool may_round : {false, true}) {
    expect_right({"packed"}, [&](TestGraph& t) {
      Tensor x(float32, {2, 64});
      x.elements<float>()[37] = NAN;
      return Values{packed_product(t, t.input(x), {{4, 32, 64}, may_round}, 20, false)};
    });
  }
}

TEST(CpuPackedProducts, DoNotOverflowAtTheExtremes) {
  expect_right({"packed", 1e-6}, [](TestGraph& t) {
    return Values{
        apply(PackedMatMul({8, 256, 512}, true), {t.input(integers_between(t, float32, {1, 512}, 3, 3)),
                                                  constant(t.graph, integers_between(t, uint8, {5, 512}, 255, 255)),
                                                  constant(t.graph, integers_between(t, float32, {5, 2}, 1, 1))})};
  });
}

TEST(CpuPackedTables, AreGatheredBeforeTheyAreWidened) {
  TestGraph t;
  const Packing packing{4, 32, 75};
  const Value table = apply(Dequantise(packing), packed_rows(t, packing, 50, true));
  t.graph.set_outputs({apply(Gather(0), {table, t.input(integers_between(t, int64, {2, 3}, -50, 49))})});
  expect_right({"dequantise"}, t);
  EXPECT_EQ(kernel_names(t.graph).back(), "dequantise");
}

/// Bytes less a zero point, all near the largest difference that there can be.
Value centred(TestGraph& t, const Shape& shape, DataType type) {
  return cast(t.input(integers_between(t, uint8, shape, 240, 255)), type) -
         cast(t.input(integers_between(t, uint8, {}, 0, 3)), type);
}

TEST(CpuIntegerProducts, AreExactBeyondWhatAFloatHolds) {
  for (const std::int64_t depth : {40, 401, 1500}) {
    for (const bool converted : {false, true}) {
      const auto finish = [&](TestGraph& t, Value sums) {
        return Values{converted ? cast(sums + t.weights({1}, int32), float32) * 0.1 : sums};
      };
      expect_right({"product"}, [&](TestGraph& t) {
        return finish(t, apply(MatMul(), {centred(t, {2, 3, depth}, int32),
                                          constant(t.graph, integers_between(t, int32, {depth, 9}, 200, 255))}));
      });
      expect_right({"product"}, [&](TestGraph& t) {
        return finish(t, apply(MatMul(), {centred(t, {2, 3, depth}, int32), centred(t, {2, depth, 9}, int32)}));
      });
      expect_right({"product"}, [&](TestGraph& t) {
        const Value weights = constant(t.graph, integers_between(t, float64, {5, depth / 5, 3, 3}, -128, -100));
        const Value x = centred(t, {1, depth / 5, 14, 14}, float64);
        return finish(t, cast(apply(Conv(square(3, 1, 1)), {x, weights}), int32));
      });
    }
  }
}

TEST(CpuIntegerProducts, LeaveOtherNumbersToTheReference) {
  expect_right({"reference"}, [](TestGraph& t) {
    const Value fractions = t.weights({40, 9}, float64) + 0x1p-30;
    const Value large = t.weights({40, 9}, int32) * 1000001;
    const Value off_centre = cast(constant(t.graph, integers_between(t, uint8, {40, 9}, 0, 99)), float64) - 0.5;
    return Values{apply(MatMul(), {centred(t, {3, 40}, float64), fractions}),
                  apply(MatMul(), {centred(t, {3, 40}, float64), off_centre}),
                  apply(MatMul(), {centred(t, {3, 40}, int32), large})};
  });
}

/// Any 8-bit integers with any zero point.
Value dequantised(TestGraph& t, const Shape& shape, bool is_constant) {
  const DataType type = t.between(0, 1) == 0 ? int8 : uint8;
  const std::int64_t low = type == int8 ? -128 : 0;
  const Tensor integers = integers_between(t, type, shape, low, low + 255);
  const auto zero = static_cast<double>(t.between(0, 1) == 0 ? 0 : t.between(low, low + 255));
  return dequantise(is_constant ? constant(t.graph, integers) : t.input(integers), 0.25, zero);
}

TEST(CpuEightBits, MultiplyMatricesExactly) {
  for (std::uint32_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const std::int64_t depth = seed % 2 == 0 ? 4 * t.between(2, 100) : t.between(5, 150);
    const Value x = dequantised(t, {t.between(1, 2), t.between(1, 20), depth}, false);
    t.graph.set_outputs({apply(MatMul(), {x, dequantised(t, {depth, t.between(2, 150)}, true)})});
    expect_right({"product of integers"}, t);
  }
}

TEST(CpuEightBits, MultiplyRowsOfEveryLengthUpToAVector) {
  for (std::int64_t depth = 5; depth <= 33; ++depth) {
    SCOPED_TRACE(depth);
    TestGraph t(depth);
    t.graph.set_outputs({apply(MatMul(), {dequantised(t, {3, depth}, false), dequantised(t, {depth, 9}, true)})});
    expect_right({"product of integers"}, t);
  }
}

TEST(CpuEightBits, ConvolveExactlyAndQuantiseAgain) {
  for (std::uint32_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const std::int64_t groups = t.between(1, 2);
    const std::int64_t channels = t.between(5, 40);
    const std::int64_t size = t.between(1, 3);
    const Window window = square(size, t.between(1, 2), t.between(0, 1), t.between(1, 2));
    const Value x = dequantised(t, {2, groups * channels, t.between(5, 9), t.between(5, 9)}, false);
    const Value y =
        apply(Conv(window, groups), {x, dequantised(t, {groups * t.between(1, 20), channels, size, size}, true)});
    t.graph.set_outputs({cast(pointwise(Primitive::round, {t.biased(y) / 64}) + 3, seed % 2 == 0 ? int8 : uint8)});
    expect_right({"product of integers"}, t);
  }
}

TEST(CpuEightBits, ConvolveAnImagesColours) {
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const std::int64_t colours = 1 + seed % 4;
    const Window window = square(5, t.between(1, 2), t.between(0, 2), 1 + seed / 4);
    const Value x = dequantised(t, {2, colours, t.between(9, 20), t.between(9, 20)}, false);
    t.graph.set_outputs({apply(Conv(window), {x, dequantised(t, {t.between(2, 40), colours, 5, 5}, true)})});
    expect_right({"product of integers"}, t);
  }
}

TEST(CpuEightBits, LeaveAnImagesSmallFiltersInFloatWithoutVnni) {
  const auto takes_integers = [](std::int64_t size, bool has_vnni) {
    TestGraph t;
    const Value x = dequantised(t, {1, 3, 12, 12}, false);
    t.graph.set_outputs({apply(Conv(square(size, 2, 1)), {x, dequantised(t, {16, 3, size, size}, true)})});
    optimise(t.graph, cpu_passes(has_vnni), {});
    return std::ranges::any_of(t.graph.nodes(), [](const Node& node) {
      const auto* fused = node.as<Fused>();
      return fused != nullptr ? std::ranges::any_of(fused->body->nodes(), is_quantised_product)
                              : is_quantised_product(node);
    });
  };
  EXPECT_TRUE(takes_integers(3, true));
  EXPECT_FALSE(takes_integers(3, false));
  EXPECT_TRUE(takes_integers(7, false));
}

TEST(CpuEightBits, AreRoundedAsByADivisionOnBothSidesOfEveryTie) {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const std::int64_t digits = seed % 10 == 0 ? (1 << 24) - 1 : t.between(1 << 23, (1 << 24) - 1);
    const float scale = std::ldexp(static_cast<float>(digits), static_cast<int>(t.between(-100, 50)));
    std::vector<double> numbers{NAN, INFINITY, -INFINITY, 3e38, -3e38, -0.0, 1e-44};
    for (int steps = -300; steps < 300; ++steps) {
      const float tie = (static_cast<float>(steps) + 0.5F) * scale;
      numbers.insert(numbers.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
    }
    const Value x = t.input(make_tensor(float32, {std::ssize(numbers)}, numbers));
    const auto zero = static_cast<double>(t.between(1, 127));
    t.graph.set_outputs({cast(pointwise(Primitive::round, {x / scale}) + zero, seed % 2 == 0 ? int8 : uint8)});
    expect_right({"pointwise"}, t);
  }
}

TEST(CpuEightBits, LookUpWhatOneByteDecides) {
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const auto requantised = [](Value x) {
      return dequantise(cast(pointwise(Primitive::round, {x / 8}) + 3, int8), 8, 3);
    };
    const Value x = dequantised(t, {7, 300}, false);
    const Value y = requantised(abs(x * x - 40 * x));
    t.graph.set_outputs({seed % 2 == 0 ? y : requantised(y + t.input({300})) * x});
    expect_right({"pointwise"}, t);
  }
}

TEST(CpuEightBits, AddABiasBeforeTheyRound) {
  expect_right({"product of integers"}, [](TestGraph& t) {
    const Value x = cast(t.input(integers_between(t, uint8, {7, 4096}, 250, 255)), int32);
    const Value weights = constant(t.graph, integers_between(t, int32, {4096, 70}, 126, 127));
    const Value bias = constant(t.graph, integers_between(t, int32, {70}, -131000000, -130000000));
    return Values{cast(apply(MatMul(), {x, weights}) + bias, float32)};
  });
}

// A dynamic quantiser may divide the bias by the input's scale, which only the run knows.
TEST(CpuEightBits, AddABiasOfTheRunAndRoundOnce) {
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const bool is_depthwise = seed % 2 == 0;
    const std::int64_t groups = t.between(2, 5);
    const std::int64_t channels = is_depthwise ? 1 : t.between(5, 40);
    const std::int64_t filters = groups * (is_depthwise ? 1 : t.between(1, 40));
    const Value x = centred(t, {2, groups * channels, 6, 7}, float64);
    const Value weights = constant(t.graph, integers_between(t, float64, {filters, channels, 3, 3}, -128, 127));
    const Value sums = cast(apply(Conv(square(3, 1, 1), groups), {x, weights}), int32);
    // With the last two, many totals wrap around.
    const auto [low, high] = std::array<std::pair<int, int>, 3>{
        {{INT32_MIN, INT32_MAX}, {INT32_MAX - 9999, INT32_MAX}, {INT32_MIN, INT32_MIN + 9999}}}[seed % 3];
    const Value bias = t.input(integers_between(t, int32, {1, filters, 1, 1}, low, high));
    t.graph.set_outputs({cast(sums + bias, float32)});
    expect_right({is_depthwise ? "window" : "product of integers"}, t);
    for (const Value output : t.graph.outputs()) {
      const auto* fused = output.node->as<Fused>();
      EXPECT_TRUE(fused != nullptr || is_quantised_product(*output.node)) << "the bias takes a launch of its own";
    }
  }
}

TEST(CpuEightBits, WrapAroundExactlyWhereInt32Does) {
  expect_right({"window"}, [](TestGraph& t) {
    const Value x = cast(t.input(make_tensor(int8, {1, 2, 1, 5}, {-7, -6, 0, 5, 6, -7, -6, 0, 5, 6})), float64);
    const Value ones = constant(t.graph, integers_between(t, float64, {2, 1, 1, 1}, 1, 1));
    const Value bias = t.input(make_tensor(int32, {1, 2, 1, 1}, {INT32_MAX - 5, INT32_MIN + 6}));
    return Values{cast(cast(apply(Conv(square(1, 1, 0), 2), {x, ones}), int32) + bias, float32)};
  });
}

TEST(CpuEightBits, LeaveFloatConvolutionsToWinogradIfOnlyMatricesAreQuantised) {
  expect_right({"winograd", 1e-4, true, 100}, [](TestGraph& t) {
    const Value sums = apply(MatMul(), {centred(t, {3, 40}, int32), t.weights({40, 9}, int32)});
    return Values{sums, apply(Conv(square(3, 1, 1)), {t.input({1, 64, 40, 40}), t.weights({64, 64, 3, 3})})};
  });
}

TEST(CpuEightBits, NeverSaturate) {
  expect_right({"product of integers"}, [](TestGraph& t) {
    const Value x = dequantise(t.input(integers_between(t, uint8, {7, 4096}, 254, 255)), 1, 0);
    const Value weights = constant(t.graph, integers_between(t, int8, {4096, 9}, -128, -127));
    return Values{apply(MatMul(), {x, dequantise(weights, 1, 0)}), apply(MatMul(), {x, dequantise(weights, 1, 127)})};
  });
}

}  // namespace
}  // namespace inferfuse::cpu
