// Sizes lie on both sides of the edges of vectors, register tiles, panels and blocks.

#include <gmock/gmock.h>

#include <cmath>

#include "graph/operators/conv.h"
#include "graph/operators/convolution.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/pool.h"
#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "kernels/cpu/families.h"
#include "runtime/backends/backend.h"
#include "runtime/backends/cpu/schedule.h"
#include "tests/fixtures/random_graph.h"
#include "tests/kernels/cpu/cpu_harness.h"
#include "tests/kernels/packed_operands.h"

namespace inferfuse::cpu {
namespace {

using T = TestGraph;
constexpr DataType half = DataType::float16;

Value matmul(Value a, Value b) { return apply(MatMul(), {a, b}); }
Value relu(Value x) { return max(x, 0); }

Values residual_block(T& t, const Shape& shape, std::int64_t filters, const Window& window, std::int64_t groups = 1,
                      DataType type = DataType::float32) {
  const Value y = t.biased(t.conv(t.channels_last_input(shape, type), filters, window, groups));
  return {relu(y + t.channels_last_input(y.shape(), type))};
}

WindowAxis random_axis(T& t, std::int64_t input_size) {
  WindowAxis axis{t.between(1, 5), t.between(1, 3), t.between(1, 2), t.between(0, 3), t.between(0, 3)};
  axis.pad_after = std::max(axis.pad_after, axis.span() - input_size - axis.pad_before);
  return axis;
}

/// An input of up to `rank` spatial axes in either layout, and a window that fits it.
std::pair<Value, Window> random_image(T& t, std::int64_t channels, std::int64_t rank) {
  Shape shape{t.between(1, 2), channels};
  Window window;
  for (std::int64_t axes = t.between(1, rank); std::ssize(window) < axes;)
    window.push_back(random_axis(t, shape.emplace_back(t.between(1, 30 / axes))));
  return {t.between(0, 1) == 0 ? t.input(shape) : t.channels_last_input(shape), window};
}

void for_seeds(std::uint32_t count, const Expectation& expectation, Values (*build)(T&)) {
  for (std::uint32_t seed = 0; seed < random_graph_count(count); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    T test(seed);
    test.graph.set_outputs(build(test));
    expect_right(expectation, test);
  }
}

Expectation exact() { return {"product", 0}; }

TEST(CpuProducts, HaveAnyNumberOfRowsAndColumns) {
  for (const std::int64_t rows : {1, 5, 7, 13, 211}) {
    for (const std::int64_t columns : {1, 15, 16, 33, 64, 80, 81, 150}) {
      expect_right(exact(), [&](T& t) {
        return Values{min(matmul(t.input({rows, 19}), t.weights({19, columns})) + t.weights({columns}), 6)};
      });
    }
  }
}

TEST(CpuProducts, OfFewRowsTakeSeveralPanelsAtOnce) {
  for (const std::int64_t rows : {1, 2, 3, 4}) {
    for (const std::int64_t columns : {17, 48, 100, 129, 450, 3100}) {
      const std::int64_t depth = columns == 100 ? 400 : 5;
      expect_right(exact(), [&](T& t) {
        const Value y = matmul(t.input({rows, depth}), t.weights({depth, columns}));
        return Values{y + t.weights({columns}) + t.input({rows, columns})};
      });
    }
  }
}

TEST(CpuProducts, SumADeepProductInChunks) {
  expect_right(exact(), [](T& t) { return residual_block(t, {1, 1000, 5, 7}, 150, square(1)); });
  expect_right(exact(), [](T& t) { return Values{3 - matmul(t.input({2, 9, 385}), t.weights({385, 300}))}; });
}

TEST(CpuProducts, Convolve) {
  expect_right(exact(), [](T& t) { return residual_block(t, {2, 20, 31, 29}, 70, square(3, 2, 1)); });
  expect_right(exact(), [](T& t) { return residual_block(t, {2, 48, 7, 7}, 48, square(3, 1, 1), 3); });
  expect_right(exact(), [](T& t) { return residual_block(t, {1, 24, 9, 9}, 40, square(1), 1, half); });
  expect_right(exact(), [](T& t) { return Values{t.biased(t.conv(t.input({1, 3, 70, 61}), 64, square(7, 2, 3)))}; });
}

TEST(CpuProducts, ConvolveWithAnyWindow) {
  for_seeds(40, {}, [](T& t) {
    const std::int64_t groups = t.between(1, 3);
    const auto [x, window] = random_image(t, groups * t.between(1, 9), 3);
    return Values{relu(t.biased(t.conv(x, groups * t.between(2, 40), window, groups)))};
  });
}

TEST(CpuProducts, ReadSlicesAndWriteIntoConcatenations) {
  expect_right(exact(), [](T& t) {
    const Value x = t.channels_last_input({2, 48, 10, 10});
    return Values{concat({relu(t.conv(slice(x, 1, 16, 32), 24, square(1))), t.conv(x, 41, square(5, 1, 2))}, 1)};
  });
}

TEST(CpuProducts, KeepANaNThroughAClamp) {
  expect_right(exact(), [](T& t) {
    const Value x = reshape(numbers(t, {1, NAN, -2, 3, NAN, 0}), {6, 1});
    return Values{min(relu(matmul(x, t.weights({1, 70})) + t.weights({70})), 6)};
  });
}

TEST(CpuProduct, DoesNotStoreVastPadding) {
  expect_right({"reference"},
               [](T& t) { return Values{t.conv(t.input({1, 2, 3, 3}), 5, square(2, 1 << 20, 1 << 20))}; });
}

TEST(CpuProduct, TakesItsRightSideAtRunTime) {
  expect_right({"product"}, [](T& t) {
    const Value keys = transpose(t.input({2, 72, 3, 40}), {0, 2, 3, 1});
    return Values{matmul(transpose(t.input({2, 70, 3, 40}), {0, 2, 1, 3}), keys) + t.input({2, 1, 1, 72}),
                  matmul(transpose(t.input({2, 1, 13, 9}), {0, 1, 3, 2}), t.weights({3, 13, 6})),
                  matmul(t.input({5, 7}, half), t.input({1, 2, 7, 3}, half)),
                  apply(Conv(square(3)), {t.input({1, 10, 8, 8}), t.input({12, 10, 3, 3})})};
  });
}

TEST(CpuProduct, KeepsItsWeightsOnceAndCanRestoreThem) {
  T t;
  const Value y = t.conv(t.channels_last_input({1, 14, 5, 5}), 170, square(2), 2);
  t.graph.set_outputs({y});
  const Constant weights = *y.node->input(1).constant();
  const std::vector before{weights.value()};
  expect_right({"product"}, t);
  const std::vector after{weights.value()};
  EXPECT_NE(after[0].bytes().data(), before[0].bytes().data());
  EXPECT_TRUE(all_close(after, before, 0));
}

TEST(CpuWeights, OutliveTheirNeighboursInASlab) {
  constexpr std::int64_t size = (1 << 20) + 100;
  std::vector<std::shared_ptr<std::byte>> pieces;
  {
    WeightStore store;
    WeightStore borrower(&store);
    for (int number = 0; number < 8; ++number) {
      pieces.push_back(borrower.find_or_make(Digest{}.then(std::to_string(number)), [&] {
        std::shared_ptr<std::byte> bytes = borrower.allocate(size);
        std::fill_n(bytes.get(), size, static_cast<std::byte>(number));
        return bytes;
      }));
    }
  }
  for (int number = 0; number < 8; number += 2) pieces[number].reset();
  for (int number = 1; number < 8; number += 2)
    EXPECT_EQ(std::count(pieces[number].get(), pieces[number].get() + size, static_cast<std::byte>(number)), size);
}

TEST(CpuWinograd, ConvolvesInPatchesOfFourAndOfTwo) {
  const auto check = [](std::string_view family, const Shape& shape, std::int64_t filters, const Window& window) {
    expect_right({family, 1e-5}, [&](T& t) { return residual_block(t, shape, filters, window); });
  };
  check("winograd F(4)", {1, 19, 41, 43}, 83, square(3, 1, 1));
  check("winograd F(4)", {3, 8, 18, 19}, 5, {{3, 1, 1, 0, 2}, {3, 1, 1, 4, 0}});
  check("winograd F(2)", {1, 70, 15, 14}, 130, square(3, 1, 1));
  expect_right({"winograd", 1e-5},
               [](T& t) { return Values{tanh(t.conv(t.input({1, 9, 30, 30}), 17, square(3)) / 9)}; });
}

TEST(CpuWinograd, ConvolvesALineWithAnyTapsAndDilation) {
  for_seeds(14, {"winograd line", 1e-5}, [](T& t) {
    const WindowAxis axis{t.between(2, 11), 1, t.between(0, 1) == 0 ? 1 : t.between(2, 7), t.between(0, 9),
                          t.between(0, 9)};
    const Shape shape{t.between(1, 2), t.between(24, 35), axis.span() + t.between(112, 230)};
    return residual_block(t, shape, t.between(24, 50), {axis});
  });
  // Many filters make several groups, and a deep plane several parts.
  expect_right({"winograd line", 1e-5}, [](T& t) { return residual_block(t, {1, 24, 99}, 270, {{2}}); });
  expect_right({"winograd line", 1e-5}, [](T& t) { return residual_block(t, {1, 64, 141}, 41, {{45}}); });
  expect_right({"winograd line", 1e-3},
               [](T& t) { return Values{tanh(t.conv(t.input({1, 24, 900}, half), 24, {{3, 1, 48, 48}}) / 8)}; });
}

TEST(CpuWindow, HasFixedFormsForTheUsualSizes) {
  for (const std::int64_t size : {3, 5, 7}) {
    for (const std::int64_t stride : {1, 2}) {
      for (const Shape& shape : {Shape{2, 19, 5, 23}, Shape{1, 530, 3, 17}}) {
        expect_right({"window"}, [&](T& t) {
          return residual_block(t, shape, shape[1], square(size, stride, size / 2), shape[1]);
        });
      }
    }
  }
  expect_right({"window"}, [](T& t) {
    const Value x = t.input({2, 21, 15, 31}) - 3;
    return Values{apply(Pool(Pool::Kind::max, square(3, 2, 1)), {x}) * 2,
                  apply(Pool(Pool::Kind::max, square(2, 2)), {x})};
  });
}

TEST(CpuWindow, TakesTheMaximumOfIntegers) {
  for (const std::int64_t pad : {1, 3}) {
    expect_right({pad == 1 ? "window" : "reference"}, [&](T& t) {
      return Values{apply(Pool(Pool::Kind::max, square(3, 2, pad)),
                          {t.input(integers_between(t, DataType::int8, {1, 19, 9, 20}, -128, 0))})};
    });
  }
}

TEST(CpuWindow, SlidesAnyWindow) {
  for_seeds(40, {"window", 1e-6}, [](T& t) {
    const auto [x, window] = random_image(t, t.between(1, 35), 2);
    Pool mean(Pool::Kind::average, window);
    for (std::size_t axis = 0; axis < window.size(); ++axis) {
      mean.counted_before[axis] = t.between(0, window[axis].pad_before);
      mean.counted_after[axis] = t.between(0, window[axis].pad_after);
    }
    return Values{abs(t.biased(t.conv(x, x.shape()[1], window, x.shape()[1]))),
                  apply(Pool(Pool::Kind::max, window), {x}), t.biased(apply(mean, {x}))};
  });
}

TEST(CpuRows, ComputeSoftmaxesAndNorms) {
  for (const Shape& shape : {Shape{1, 1, 1}, Shape{37, 2, 3}, Shape{5, 7, 96}, Shape{2, 301, 131}}) {
    for (const Axes& axes : {Axes{1}, Axes{2}, Axes{1, 2}}) {
      expect_right({"rows", 1e-5}, [&](T& t) {
        const Value x = t.input(shape);
        return Values{apply(Softmax(axes), {x * 40}), apply(Softmax(axes, true), {x}),
                      apply(Norm(axes, 1e-5F), {x + 1000}) * t.weights({shape[2]}),
                      apply(Norm(axes, 0.25F, false), {x})};
      });
    }
  }
}

TEST(CpuRows, SurviveExtremeValues) {
  expect_right({"rows", 1e-6}, [](T& t) {
    const Value masked = reshape(numbers(t, {-INFINITY, 1, 2, -INFINITY, -INFINITY, -INFINITY, NAN, 0, 1}), {3, 3});
    return Values{apply(Softmax({1}), {masked}), apply(Softmax({1}, true), {masked}),
                  apply(Norm({0}, 1e-5F), {numbers(t, {1e30, -2e30, 3e30, 0})})};
  });
}

TEST(CpuGather, PicksSlices) {
  expect_right({"gather"}, [](T& t) {
    const Value indices = t.input({2, 5}, DataType::int64);
    return Values{apply(Gather(0), {t.weights({7, 24}), indices}),
                  apply(Gather(2), {t.input({2, 3, 4}, DataType::int8), cast(indices, DataType::int32)}),
                  apply(Gather(2), {t.channels_last_input({9, 40, 3, 50}), indices})};
  });
}

TEST(CpuGather, NamesItsNodeForABadIndex) {
  auto graph = std::make_unique<Graph>();
  graph->set_origins({7});
  const std::vector inputs{Tensor(DataType::float32, {3}), make_integers({1}, std::vector<std::int64_t>{-4})};
  graph->set_outputs({apply(Gather(0), {graph->add_input(type_of(inputs[0])), graph->add_input(type_of(inputs[1]))})});
  const auto backend =
      make_cpu_backend({}, [](const Origins& origins) { return "node " + std::to_string(origins[0]); });
  const ProgramPtr program = backend->compile(std::move(graph), inputs, {});
  EXPECT_THAT([&] { backend->make_executor()->run(program, inputs); },
              testing::ThrowsMessage<Error>("node 7: index -4 is outside an axis of size 3"));
}

TEST(CpuCopies, PadAndRearrangeEveryWidthOfElement) {
  for (const DataType type : {DataType::float32, half, DataType::int8, DataType::int32, DataType::float64}) {
    expect_right({"pad"}, [&](T& t) {
      const Value x = t.input({4, 35, 19}, type);
      return Values{
          apply(Pad({0, 1, 2, 0}, {1, 0, 1, 3}), {t.channels_last_input({2, 5, 4, 3}, type), t.input({}, type)}),
          reshape(transpose(x, {2, 0, 1}), {38, 70}),
          transpose(x, {0, 2, 1}),
          slice(x, 2, 8, 4, -2),
          slice(x, 1, 0, 0),
          concat({x, t.weights({4, 1, 19}, type), x}, 1),
          broadcast(t.input(Shape{}, type), {3}),
          x,
          t.weights({2}, type)};
    });
  }
}

TEST(CpuSchedule, InterleavesPhasesInTheLayoutOfTheNextConvolution) {
  T t;
  const Value x = t.channels_last_input({1, 16, 9, 11});
  const Value larger = relu(t.biased(convolve_transposed(x, t.weights({16, 8, 2, 2}), square(2, 2), 1, {18, 22})));
  t.graph.set_outputs({t.conv(larger, 8, square(2))});
  expect_right(exact(), t);

  WeightStore weights;
  const auto schedule = make_schedule({&t.graph, [](const Graph*) {}}, {&supported_routines().front()}, weights);
  // One copy interleaves, and one gives the output the caller's layout.
  EXPECT_EQ(std::ranges::count(schedule->launches(), "copy", &LaunchInfo::operation), 2);
}

TEST(CpuSchedule, CombinesARowAndAColumnInRowMajorOrder) {
  T t;
  const Value line = t.input({20});
  t.graph.set_outputs({transpose(reshape(line, {1, 20}), {1, 0}) - reshape(line, {1, 20}),
                       reshape(line, {1, 20}) - reshape(line, {20, 1}), t.input({20, 1}) - t.input({1, 20})});
  expect_right({"pointwise"}, t);

  WeightStore weights;
  const auto schedule = make_schedule({&t.graph, [](const Graph*) {}}, {&supported_routines().front()}, weights);
  EXPECT_EQ(std::ranges::count(schedule->launches(), "copy", &LaunchInfo::operation), 0);
}

TEST(CpuSchedule, RunsRandomGraphsFusedAndUnfused) {
  for (std::uint32_t seed = 0; seed < random_graph_count(150); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    T test(seed);
    build_random_graph(test);
    expect_right({.tolerance = 1e-4, .fuse = seed % 4 > 0, .least_magnitude = 0.1}, test);
  }
}

}  // namespace
}  // namespace inferfuse::cpu
