// A NaN, an infinity or a huge number in a layer's input reaches only the outputs that depend on it.

#include <cmath>

#include "graph/operators/convolution.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/kernels/cpu/cpu_harness.h"

namespace inferfuse {
namespace {

constexpr std::array<double, 5> bad_values{NAN, INFINITY, -INFINITY, -0x1p100, -0x1p20};
/// How many of them 16 bits can hold.
constexpr std::int64_t non_finite_values = 3;

/// Small integers, and one of the first `kinds` bad values.
Tensor with_bad_value(TestGraph& t, const Shape& shape, std::int64_t kinds = std::ssize(bad_values)) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = static_cast<double>(t.between(-2, 2));
  values[t.between(0, std::ssize(values) - 1)] = bad_values.at(t.between(0, kinds - 1));
  return make_tensor(DataType::float32, shape, values);
}

enum class Kind : std::uint8_t { large_image, small_image, narrow_groups, depthwise, stem, any_window, transposed };
constexpr int kind_count = 7;

Value draw_layer(TestGraph& t, Kind kind, std::int64_t kinds) {
  const auto image = [&](std::int64_t channels, std::int64_t low, std::int64_t high) {
    return t.input(with_bad_value(t, {1, channels, t.between(low, high), t.between(low, high)}, kinds));
  };
  switch (kind) {
    case Kind::large_image:
      return t.conv(image(t.between(8, 20), 26, 33), t.between(1, 70), square(3, 1, t.between(0, 2)));
    case Kind::small_image:
      return t.conv(image(t.between(8, 20), 14, 19), t.between(1, 70), square(3, 1, t.between(0, 2)));
    case Kind::narrow_groups: {
      const std::int64_t channels = 32 * t.between(2, 4);
      return t.conv(image(channels, 5, 20), channels, square(3, t.between(1, 2), 1), channels >> t.between(1, 4));
    }
    case Kind::depthwise:
      return t.conv(image(24, 6, 12), 24, square(5, t.between(1, 2), 2), 24);
    case Kind::stem:
      return t.conv(image(3, 16, 24), 16, square(7, 2, 3));
    case Kind::any_window:
      return t.conv(image(t.between(1, 20), 7, 12), 9, square(t.between(1, 3), t.between(1, 3), 1, t.between(1, 2)));
    case Kind::transposed:
      break;
  }
  const Window window = square(t.between(1, 5), t.between(2, 3), t.between(0, 1), t.between(1, 2));
  return convolve_transposed(image(16, 5, 5), t.weights({16, 8, window[0].size, window[1].size}), window, 1, {11, 10});
}

/// The clamp keeps a huge output from widening the tolerance of the others.
void build_layer(TestGraph& t, int seed, std::int64_t kinds = std::ssize(bad_values)) {
  t.graph.set_outputs({min(max(draw_layer(t, static_cast<Kind>(seed % kind_count), kinds), -500), 500)});
}

TEST(BadValues, StayInPlaceOnTheCpu) {
  for (int seed = 0; seed < 12 * kind_count; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    build_layer(t, seed);
    const bool is_winograd = static_cast<Kind>(seed % kind_count) <= Kind::small_image;
    cpu::expect_right({is_winograd ? "winograd" : "", is_winograd ? 1e-5 : 0}, t);
  }
}

TEST(BadValues, StayInPlaceAlongALineOnTheCpu) {
  for (int seed = 0; seed < 25; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const WindowAxis axis{t.between(2, 8), 1, t.between(1, 3), t.between(0, 4), t.between(0, 4)};
    const Value x = t.input(with_bad_value(t, {1, 24, axis.span() + t.between(96, 110)}));
    t.graph.set_outputs({min(max(t.conv(x, t.between(24, 40), {axis}), -500), 500)});
    cpu::expect_right({"winograd line", 1e-5}, t);
  }
}

/// The reference of a transposed convolution is built of the same phases as its kernels, so this checks the phases.
TEST(BadValues, GoOnlyWhereATransposedConvolutionScattersThem) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    const auto draw_axis = [&] {
      return WindowAxis{t.between(1, 6), t.between(1, 4), t.between(1, 3), t.between(0, 5)};
    };
    const Window window{draw_axis(), draw_axis()};
    const Shape sizes{t.between(1, 12), t.between(1, 12)};
    const Tensor x = with_bad_value(t, {1, 2, t.between(1, 4), t.between(1, 4)}, non_finite_values);
    const Value weights = t.weights({2, 2, window[0].size, window[1].size});
    t.graph.set_outputs({convolve_transposed(t.input(x), weights, window, 2, sizes)});

    const std::vector<double> taps = to_doubles(weights.constant()->value());
    const std::int64_t height = x.shape()[2];
    const std::int64_t width = x.shape()[3];
    const std::int64_t area = tap_count(window);
    const auto place = [&](int axis, std::int64_t input, std::int64_t tap) {
      return input * window[axis].stride + tap * window[axis].dilation - window[axis].pad_before;
    };
    std::vector<double> expected(4 * sizes[0] * sizes[1]);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      for (std::int64_t j = 0; j < 2 * area; ++j) {
        const std::int64_t filter = i / (height * width) * 2 + j / area;
        const std::int64_t row = place(0, i / width % height, j % area / window[1].size);
        const std::int64_t column = place(1, i % width, j % window[1].size);
        if (row >= 0 && row < sizes[0] && column >= 0 && column < sizes[1])
          expected[(filter * sizes[0] + row) * sizes[1] + column] +=
              x.elements<float>()[i] * taps[filter * area + j % area];
      }
    }
    const std::array scattered{make_tensor(DataType::float32, {1, 4, sizes[0], sizes[1]}, expected)};
    ASSERT_TRUE(all_close(evaluate(t.graph, t.inputs), scattered, 0));
  }
}

TEST(BadValues, StayInPlaceOnGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  std::vector<cuda::Trial> trials;
  const auto add_trial = [&](int seed, bool is_narrow) {
    cuda::Target target = cuda::Gpu::open(0)->target();
    target.narrow = is_narrow ? DataType::float16 : DataType::float32;
    TestGraph t(seed);
    build_layer(t, seed, is_narrow ? non_finite_values : std::ssize(bad_values));
    std::vector<Tensor> expected = evaluate(t.graph, t.inputs);
    trials.push_back(
        {"seed " + std::to_string(seed), cuda::plan(t.graph, target), target, t.inputs, std::move(expected)});
  };
  for (int seed = 0; seed < 2 * kind_count; ++seed) add_trial(seed, seed < kind_count);
  for (int turn = 2; turn < 8; ++turn)
    add_trial(turn * kind_count + static_cast<int>(Kind::narrow_groups), turn % 3 > 0);
  cuda::expect_right_on_gpu(trials, cuda::setting("INFERFUSE_TEST_CANDIDATES", 4));
}

TEST(BadValues, NarrowGroupsCompileWithTheirMending) {
  if (const std::string reason = cuda::why_no_compiler(); !reason.empty()) GTEST_SKIP() << reason;
  for (const DataType narrow : {DataType::float16, DataType::float32}) {
    cuda::Target target = cuda::hopper(narrow);
    target.hides_sizes = narrow == DataType::float32;
    TestGraph t;
    build_layer(t, static_cast<int>(Kind::narrow_groups));
    const cuda::Schedule schedule = cuda::plan(t.graph, target);
    EXPECT_EQ(std::ranges::count(cuda::families(schedule), "tensor_core"), 1);
    cuda::expect_compiles(schedule, target, 2);
  }
}

}  // namespace
}  // namespace inferfuse
