// What the tuner decides besides speed: which answers to trust.

#include <gmock/gmock.h>

#include <cmath>

#include "graph/operators/matmul.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/families/families.h"
#include "runtime/backends/cuda/answers.h"
#include "runtime/backends/cuda/tuner.h"
#include "tests/fixtures/gpu/gpu_harness.h"

namespace inferfuse::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<bool> vote(const std::vector<std::vector<double>>& outputs, const Leeway& leeway = {1e-2}) {
  std::vector<Answer> answers(outputs.size());
  std::ranges::transform(outputs, answers.begin(), [](const auto& output) { return Answer{output}; });
  return in_majority(answers, leeway);
}

TEST(Answers, OfTheMajorityWinEvenAgainstTheFirst) {
  EXPECT_THAT(vote({{100, 3}, {100, 1}, {100.5, 1.5}, {50, 1}}), ElementsAre(false, true, true, false));
  EXPECT_THAT(vote({{1}, {2}}), ElementsAre(true, false));
  EXPECT_THAT(vote({{0, 0}, {0, 0}}), ElementsAre(true, true));
}

TEST(Answers, ThatAreNotFiniteAgreeOnlyWithTheirLike) {
  EXPECT_THAT(vote({{NAN, 1}, {2, 1}, {2, 1}}), ElementsAre(false, true, true));
  EXPECT_THAT(vote({{INFINITY, 65504, 1}, {INFINITY, INFINITY, 1}, {INFINITY, 3, 1}}), ElementsAre(true, true, false));
}

TEST(Answers, MayHaveOutliersOnlyWhereTheEpilogueJumps) {
  const auto leeway = [](const Target& target, Value (*epilogue)(Value)) {
    TestGraph t;
    t.graph.set_outputs({epilogue(apply(MatMul(), {t.input({8, 8}), t.weights({8, 8})}))});
    return leeway_for(plan(t.graph, target).tasks.back(), target);
  };
  const Leeway smooth = leeway(hopper(DataType::float32), inferfuse::tanh);
  const Leeway stepped = leeway(hopper(), inferfuse::floor);
  EXPECT_LT(smooth.tolerance, 1e-3);
  EXPECT_GT(stepped.tolerance, 1e-3);
  EXPECT_THAT(vote({{1, 2, 3}, {1, 2, 4}}, smooth), ElementsAre(true, false));
  EXPECT_THAT(vote({{1, 2, 3}, {1, 2, 4}, {2, 3, 4}}, stepped), ElementsAre(true, true, false));
}

TEST(Answers, AreSampledFromEndToEndInSmallPieces) {
  const Layout whole = Layout::ordered({DataType::float16, {32, 96, 56, 56}}, channels_last(4));
  const std::vector<Layout> samples = sample_layouts(whole.sliced(1, 32, 64));
  ASSERT_EQ(samples.size(), 5);
  for (const Layout& sample : samples) EXPECT_THAT(sample.shape, ElementsAre(4096 / 96, 64));
  EXPECT_EQ(samples.front().offset, 32);
  EXPECT_EQ(samples.back().offset + (4096 / 96 - 1) * 96 + 64, element_count(whole.shape));
  EXPECT_EQ(sample_layouts(Layout::dense({DataType::float32, {10, 10}})).size(), 1);
}

/// The tiled kernels, after one that leaves out its last tile.
std::vector<Kernel> with_a_wrong_one(const Problem& problem, const Target& target) {
  std::vector<Kernel> kernels = tiled::family.candidates(problem, target);
  Kernel wrong = kernels[0];
  EXPECT_GT(wrong.blocks, 1);
  wrong.blocks -= 1;
  wrong.variant = "planted";
  kernels.insert(kernels.begin(), wrong);
  return kernels;
}

TEST(Tuner, SearchesLessWidelyAmongManyDistinctLayers) {
  const auto breadth_for = [](int layers, bool are_distinct) {
    TestGraph test;
    Value x = test.input({64, 64});
    for (int i = 0; i < layers; ++i)
      x = max(apply(MatMul(), {x, test.weights({x.shape()[1], are_distinct ? 64 + 8 * i : 64})}), 0);
    test.graph.set_outputs({x});
    return affordable_breadth(plan(test.graph, hopper()), hopper());
  };
  EXPECT_EQ(breadth_for(40, false), 16);
  EXPECT_EQ(breadth_for(20, true), 14);
  EXPECT_EQ(breadth_for(40, true), 10);
}

TEST(TunerOnGpu, DiscardsAWrongCandidateLoudly) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  std::vector<std::string> warnings;
  const Options options{.log = [&](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) warnings.emplace_back(message);
  }};
  DeviceStore store(Gpu::open(0), DiskCache::standard(), options);
  const Target target = store.gpu().target();
  TestGraph t;
  const Value residual = tanh(apply(MatMul(), {t.input({64, 8}), t.weights({8, 64})})) * 100;
  const Value x = apply(MatMul(), {t.input({64, 8}), t.weights({8, 512})});
  t.graph.set_outputs({apply(MatMul(), {apply(MatMul(), {x, t.weights({512, 64})}) + residual, t.weights({64, 8})})});
  Schedule schedule = plan(t.graph, target);
  const auto task = std::ranges::find_if(schedule.tasks, [](const Task& entry) { return entry.inputs.size() == 2; });
  ASSERT_NE(task, schedule.tasks.end());
  // It overwrites its residual, so right kernels agree only if each finds that as it was.
  const auto place = [&](const Operand& operand) { return schedule.arena.offsets[std::get<BufferId>(operand.memory)]; };
  ASSERT_EQ(place(task->outputs[0]), place(task->inputs[1]));
  Family planted = tiled::family;
  planted.candidates = with_a_wrong_one;
  task->choice = {&planted};

  std::map<std::string, std::string> choices;
  const auto namer = [](const Origins& /*origins*/) { return "its nodes"; };
  const ChosenKernels kernels =
      choose_kernels(schedule, {t.inputs}, {target, store, DiskCache({}), options, choices, namer});
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("discarding the kernel 'tiled planted' for its nodes")));
  EXPECT_NE(kernels[task - schedule.tasks.begin()]->kernel.variant, "planted");
}

}  // namespace
}  // namespace inferfuse::cuda
