// Which tasks may run side by side.
#include "runtime/backends/cuda/parallel_streams.h"

#include <gmock/gmock.h>

#include <set>

#include "graph/operators/update.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"

namespace inferfuse::cuda {
namespace {

using testing::ElementsAre;

std::vector<int> stream_numbers(const Schedule& schedule) {
  std::vector<int> numbers(schedule.tasks.size());
  std::ranges::transform(schedule.tasks, numbers.begin(), [](const Task& task) { return task.order.stream; });
  return numbers;
}

/// The address of each of the operands' elements.
std::set<std::int64_t> addresses_of(const Schedule& schedule, const std::vector<Operand>& operands,
                                    const SizeValues& value_of) {
  std::set<std::int64_t> addresses;
  for (const Operand& operand : operands) {
    const Layout layout = value_of(operand.layout);
    for (std::int64_t i = 0; operand.constant() == nullptr && i < element_count(layout.shape); ++i) {
      std::int64_t offset = layout.offset;
      for (std::int64_t axis = layout.rank(), rest = i; axis-- > 0; rest /= layout.shape[axis])
        offset += rest % layout.shape[axis] * layout.strides[axis];
      for (std::int64_t byte = 0; byte < size_of(layout.element); ++byte)
        addresses.insert(value_of(schedule.arena.offsets[std::get<BufferId>(operand.memory)]) +
                         offset * size_of(layout.element) + byte);
    }
  }
  return addresses;
}

/// Checks, byte by byte, that tasks that the streams leave unordered touch nothing that the other writes.
void expect_no_race(const Schedule& schedule, const SizeValues& sizes = {}) {
  std::vector<std::set<std::size_t>> ancestors(schedule.tasks.size());
  std::vector<std::set<std::int64_t>> reads;
  std::vector<std::set<std::int64_t>> writes;
  const auto meet = [](const auto& a, const auto& b) {
    return std::ranges::any_of(a, [&](auto x) { return b.contains(x); });
  };
  for (std::size_t later = 0; later < schedule.tasks.size(); ++later) {
    const Task& task = schedule.tasks[later];
    reads.push_back(addresses_of(schedule, task.inputs, sizes));
    writes.push_back(addresses_of(schedule, task.outputs, sizes));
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

TEST(ParallelStreams, LeaveNoRaceAtAnyOfAPlansSizes) {
  const auto trace = std::make_shared<SizeTrace>(Shape{5}, true);
  TestGraph t;
  const Value x = t.graph.add_input({DataType::float32, {1, 8, trace->argument(0, "height"), 8}});
  // The branches' buffers differ in how they grow, so their neighbours in the arena change.
  Value deep = x;
  for (int i = 0; i < 3; ++i) {
    const Value top = slice(deep, 2, 0, 2);
    deep = concat({inception(t, deep), inception(t, top)}, 2);
    deep = t.conv(deep, 8, square(1)) + t.conv(t.conv(deep, 24, square(1)), 8, square(1));
  }
  t.graph.set_outputs({deep, inception(t, x)});
  Schedule schedule = plan(t.graph, {80});
  add_promising_streams(schedule);
  ASSERT_GT(std::ranges::max(stream_numbers(schedule)), 0);
  int served = 0;
  for (const std::int64_t height : {2, 3, 5, 9, 14}) {
    const std::optional<SizeValues> sizes = trace->evaluate(Shape{height});
    if (sizes) expect_no_race(schedule, *sizes);
    served += sizes ? 1 : 0;
  }
  EXPECT_GE(served, 3);
}

TEST(ParallelStreams, UpdateAConstantOnlyAfterItIsCopied) {
  TestGraph t;
  const Value part = t.conv(t.input({1, 8, 2, 4}), 8, square(1));
  t.graph.set_outputs({apply(Update(2, 6), {t.weights({1, 8, 6, 4}), part, t.input(make_integers({1}, {3}))})});
  expect_no_race(with_parallel_streams(plan(t.graph, {80})).value());
}

TEST(ParallelStreams, DoNotPromiseMuchForBranchesOfOneLaunch) {
  const auto trace = std::make_shared<SizeTrace>(Shape{3}, true);
  TestGraph t;
  Value x = t.graph.add_input({DataType::float32, {1, 8, trace->argument(0, "height"), 8}});
  for (int i = 0; i < 4; ++i)
    x = t.conv(concat({t.conv(x, 8, square(1)), t.conv(x, 8, square(3, 1, 1))}, 1), 8, square(1));
  t.graph.set_outputs({x});
  Schedule schedule = plan(t.graph, {80});
  add_promising_streams(schedule);
  EXPECT_THAT(stream_numbers(schedule), testing::Each(0));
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
