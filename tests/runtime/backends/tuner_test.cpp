// What the tuner decides besides speed: which answers to trust, and which tasks may run side by side.

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "graph/operators/matmul.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/families/families.h"
#include "runtime/backends/cuda/answers.h"
#include "runtime/backends/cuda/parallel_streams.h"
#include "runtime/backends/cuda/tuner.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"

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
  EXPECT_EQ(breadth_for(20, true), 15);
  EXPECT_EQ(breadth_for(40, true), 12);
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

std::vector<int> stream_numbers(const Schedule& schedule) {
  std::vector<int> numbers(schedule.tasks.size());
  std::ranges::transform(schedule.tasks, numbers.begin(), [](const Task& task) { return task.order.stream; });
  return numbers;
}

/// The address of each of the operands' elements.
std::set<std::int64_t> addresses_of(const Schedule& schedule, const std::vector<Operand>& operands) {
  std::set<std::int64_t> addresses;
  for (const Operand& operand : operands) {
    const Layout layout = pin(operand.layout);
    for (std::int64_t i = 0; operand.constant() == nullptr && i < element_count(layout.shape); ++i) {
      std::int64_t offset = layout.offset;
      for (std::int64_t axis = layout.rank(), rest = i; axis-- > 0; rest /= layout.shape[axis])
        offset += rest % layout.shape[axis] * layout.strides[axis];
      for (std::int64_t byte = 0; byte < size_of(layout.element); ++byte)
        addresses.insert(schedule.arena.offsets[std::get<BufferId>(operand.memory)].pin() +
                         offset * size_of(layout.element) + byte);
    }
  }
  return addresses;
}

/// Checks, byte by byte, that tasks that the streams leave unordered touch nothing that the other writes.
void expect_no_race(const Schedule& schedule) {
  std::vector<std::set<std::size_t>> ancestors(schedule.tasks.size());
  std::vector<std::set<std::int64_t>> reads;
  std::vector<std::set<std::int64_t>> writes;
  const auto meet = [](const auto& a, const auto& b) {
    return std::ranges::any_of(a, [&](auto x) { return b.contains(x); });
  };
  for (std::size_t later = 0; later < schedule.tasks.size(); ++later) {
    const Task& task = schedule.tasks[later];
    reads.push_back(addresses_of(schedule, task.inputs));
    writes.push_back(addresses_of(schedule, task.outputs));
    for (std::size_t earlier = later; earlier-- > 0;) {
      if (schedule.tasks[earlier].order.stream == task.order.stream ||
          std::ranges::count(task.order.awaited, earlier) > 0) {
        ancestors[later].insert(earlier);
        ancestors[later].insert(ancestors[earlier].begin(), ancestors[earlier].end());
      }
      if (ancestors[later].contains(earlier)) continue;
      EXPECT_FALSE(meet(writes[earlier], reads[later]) || meet(writes[earlier], writes[later]) ||
                   meet(reads[earlier], writes[later]))
          << "tasks " << earlier << " and " << later;
    }
  }
}

/// Branches of one, two and three layers, which end in a concatenation.
Value inception(TestGraph& t, Value x) {
  const auto layer = [&](Value y, std::int64_t size) { return max(t.conv(y, 8, square(size, 1, size / 2)), 0); };
  const Value one = layer(x, 1);
  const Value two = layer(layer(x, 1), 3);
  return concat({one, two, layer(layer(layer(x, 1), 3), 3)}, 1);
}

TEST(ParallelStreams, AreNoUseToAChain) {
  TestGraph t;
  const Value x = t.conv(t.input({1, 8, 4, 4}), 8, square(1));
  t.graph.set_outputs({t.conv(max(t.conv(x, 8, square(3, 1, 1)), 0), 8, square(1)) + x});
  EXPECT_FALSE(with_parallel_streams(plan(t.graph, {80})));
}

TEST(ParallelStreams, GiveEachBranchItsOwnAndKeepItsMemoryApart) {
  TestGraph t;
  t.graph.set_outputs({t.conv(inception(t, t.conv(t.channels_last_input({1, 8, 4, 4}), 8, square(1))), 8, square(1))});
  const std::optional<Schedule> schedule = with_parallel_streams(plan(t.graph, {80}));
  ASSERT_TRUE(schedule);
  EXPECT_THAT(stream_numbers(*schedule), ElementsAre(0, 0, 1, 1, 2, 2, 2, 0));
  std::vector<std::vector<std::size_t>> awaited;
  for (const Task& task : schedule->tasks) awaited.push_back(task.order.awaited);
  EXPECT_EQ(awaited, (decltype(awaited){{}, {}, {0}, {}, {0}, {}, {}, {6, 3}}));
  expect_no_race(*schedule);
}

TEST(ParallelStreams, LeaveNoRaceWithMoreBranchesThanStreamsOrLongOnes) {
  TestGraph t;
  const Value x = t.input({1, 8, 3, 3});
  Value deep = x;
  for (int i = 0; i < 4; ++i) deep = concat({inception(t, deep), inception(t, deep)}, 1);
  t.graph.set_outputs({deep, inception(t, x)});
  const std::optional<Schedule> schedule = with_parallel_streams(plan(t.graph, {80}));
  ASSERT_TRUE(schedule);
  EXPECT_EQ(std::ranges::max(stream_numbers(*schedule)), max_streams - 1);
  expect_no_race(*schedule);
}

TEST(ParallelStreams, LeaveNoRaceInRandomGraphs) {
  int branched = 0;
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    TestGraph t(seed);
    build_random_graph(t);
    const std::optional<Schedule> schedule = with_parallel_streams(plan(t.graph, hopper(), seed % 2 == 0));
    if (schedule) expect_no_race(*schedule);
    branched += schedule ? 1 : 0;
  }
  EXPECT_GT(branched, 10);
}

}  // namespace
}  // namespace inferfuse::cuda
