// Kernels that take their sizes as arguments.
#include <gmock/gmock.h>

#include <limits>
#include <set>

#include "graph/operators/gather.h"
#include "graph/operators/norm.h"
#include "graph/operators/pad.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"
#include "graph/operators/softmax.h"
#include "kernels/cuda/codegen/writer.h"
#include "runtime/backends/cuda/program.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

using Builder = Value (*)(TestGraph& test, std::int64_t batch, std::int64_t size);

Target hiding_sizes(Target target, Arithmetic arithmetic) {
  target.portable = arithmetic == Arithmetic::portable;
  return untuned(with_precision(target, arithmetic), true);
}

Value encoder(TestGraph& t, std::int64_t batch, std::int64_t length) {
  const auto project = [&](Value x) { return matmul(x, t.weights({128, 128}) / 32) + t.weights({128}); };
  const auto norm = [](Value x) { return apply(Norm({2}, 1e-5F, true), {x}); };
  const Value tokens = cast(abs(t.input({batch, length})), DataType::int64);
  const Value x = norm(apply(Gather(0), {t.weights({16, 128}), tokens}) + t.weights({length, 128}));
  const auto split = [&](const Axes& order) { return transpose(reshape(project(x), {batch, length, 2, 64}), order); };
  const Value scores = matmul(split({0, 2, 1, 3}), split({0, 2, 3, 1})) / 64 + t.input({batch, 1, 1, length});
  const Value mixed = matmul(apply(Softmax({3}), {scores}), split({0, 2, 1, 3}));
  return project(norm(x + project(reshape(transpose(mixed, {0, 2, 1, 3}), {batch, length, 128}))));
}

Value classifier(TestGraph& t, std::int64_t batch, std::int64_t side) {
  Value x = max(t.biased(t.conv(t.input({batch, 3, side, side}), 16, square(3, 2, 1))), 0);
  x = apply(Pool(Pool::Kind::max, square(3, 2, 1)), {x});
  x = t.conv(t.conv(x, 16, square(3, 1, 1), 16), 16, square(3, 1, 1)) + x;
  x = apply(Pad({0, 0, 0, 0}, {0, 8, 0, 0}), {x, scalar_like(x, 1)});
  return apply(Reduce(Reduce::Kind::mean, {2, 3}), {x});
}

std::set<std::string> sources(Builder build, std::int64_t batch, std::int64_t size, const Target& target) {
  TestGraph test;
  test.graph.set_outputs({build(test, batch, size)});
  std::set<std::string> texts;
  for (const Task& task : plan(test.graph, target).tasks) texts.insert(task.candidates(target).at(0).source);
  return texts;
}

TEST(GivenSizes, DivideExactly) {
  constexpr std::uint64_t last = std::numeric_limits<std::int32_t>::max();
  for (const std::uint64_t size : std::to_array<std::uint64_t>({1, 2, 3, 7, 64, 197, 65537, last / 2 + 2, last})) {
    const auto words = given_size(static_cast<std::int64_t>(size));
    for (const std::uint64_t position : {size - 1, size, last / size * size - 1, last / size * size, last}) {
      const std::uint64_t high = position * static_cast<std::uint32_t>(words.at(1)) >> 32;
      EXPECT_EQ(static_cast<std::uint32_t>(high + position) >> words.at(2), position / size) << size;
    }
  }
}

TEST(GivenSizes, OneBucketHasOneSetOfKernels) {
  for (const Arithmetic arithmetic : {Arithmetic::portable, Arithmetic::fp32, Arithmetic::tf32, Arithmetic::fp16}) {
    const Target target = hiding_sizes({}, arithmetic);
    SCOPED_TRACE(static_cast<int>(arithmetic));
    EXPECT_EQ(sources(classifier, 3, 105, target), sources(classifier, 4, 128, target));
    // Where a length is the innermost axis, its multiples of 8 are a bucket of their own.
    EXPECT_EQ(sources(encoder, 3, 88, target), sources(encoder, 4, 128, target));
    EXPECT_EQ(sources(encoder, 3, 87, target), sources(encoder, 4, 126, target));
  }
  const Target fused = hiding_sizes({}, Arithmetic::fp16);
  EXPECT_EQ(sources(encoder, 3, 87, fused), sources(encoder, 4, 128, fused));
  EXPECT_NE(sources(encoder, 3, 87, hopper()), sources(encoder, 4, 128, hopper()));
}

TEST(GivenSizes, EveryCaseStaysOnTheGpuAndEveryFamilyCompiles) {
  std::set<std::string> compiled;
  for (const KernelCase& entry : kernel_cases()) {
    if (entry.family == "host") continue;
    const Target target = hiding_sizes({}, entry.arithmetic);
    TestGraph test;
    test.graph.set_outputs(entry.build(test));
    Schedule schedule = plan(test.graph, target);
    ASSERT_THAT(families(schedule), testing::Not(testing::Contains("host"))) << entry.name;
    std::erase_if(schedule.tasks, [&](const Task& task) {
      const Kernel kernel = task.candidates(target).at(0);
      EXPECT_FALSE(kernel.sizes.empty()) << entry.name << ": " << kernel.name();
      return !compiled.insert(kernel.family + task.operation).second;
    });
    if (why_no_compiler().empty()) expect_compiles(schedule, target, 1);
  }
}

/// The parameter picks a part of the work. NVRTC is mostly serial, so parts gain from running in separate processes.
class GivenSizesOnGpu : public testing::TestWithParam<int> {
 public:
  static constexpr int parts = 6;

 protected:
  void SetUp() override {
    if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
    gpu = Gpu::open(0)->target();
  }

  Target gpu;
};

TEST_P(GivenSizesOnGpu, KernelsMatchTheReference) {
  const std::vector<KernelCase> cases = kernel_cases();
  std::vector<Trial> trials;
  for (std::size_t i = GetParam(); i < cases.size(); i += parts) {
    Target target = hiding_sizes(gpu, cases[i].arithmetic);
    target.breadth = 2;
    // On a tiny GPU each block of a small problem works through many tiles.
    if (i / parts % 2 == 1) target.multiprocessors = 4;
    TestGraph test;
    test.graph.set_outputs(cases[i].build(test));
    trials.push_back(make_trial(test, cases[i].name, target, cases[i].tolerance));
  }
  expect_right_on_gpu(trials, 2);
}

TEST_P(GivenSizesOnGpu, RandomGraphsMatchTheReference) {
  std::vector<Trial> trials;
  for (std::uint32_t seed = GetParam(); seed < setting("INFERFUSE_TEST_GRAPHS", 60); seed += parts) {
    TestGraph test(seed);
    build_random_graph(test);
    const bool narrow = seed % 3 > 0;
    const Target target = hiding_sizes(gpu, narrow ? Arithmetic::fp16 : Arithmetic::fp32);
    trials.push_back(make_trial(test, "seed " + std::to_string(seed), target, narrow ? 2e-2 : 1e-4));
  }
  expect_right_on_gpu(trials, 1);
}

TEST_P(GivenSizesOnGpu, BothEndsOfABucketMatchTheReference) {
  const Arithmetic arithmetic = std::array{Arithmetic::portable, Arithmetic::fp32, Arithmetic::fp16}.at(GetParam() / 2);
  std::vector<Trial> trials;
  for (const auto& [batch, size] : {std::pair{1, 1}, {1, 65}, {1, 128}, {2, 257}, {2, 385}, {2, 512}}) {
    TestGraph test;
    test.graph.set_outputs(
        {GetParam() % 2 == 0 ? encoder(test, batch, size) : classifier(test, batch, (size + 1) / 2)});
    trials.push_back(make_trial(test, to_string(Shape{batch, size}), hiding_sizes(gpu, arithmetic),
                                arithmetic == Arithmetic::fp16 ? 2e-2 : 1e-4));
  }
  expect_right_on_gpu(trials, 1);
}

INSTANTIATE_TEST_SUITE_P(Parts, GivenSizesOnGpu, testing::Range(0, GivenSizesOnGpu::parts));

}  // namespace
}  // namespace inferfuse::cuda
