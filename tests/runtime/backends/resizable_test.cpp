// Setting up a graph with free sizes for one shape, on the CPU.
#include "runtime/backends/cpu/resizable.h"

#include <gmock/gmock.h>

#include <set>

#include "graph/operators/matmul.h"
#include "graph/operators/reduce.h"
#include "runtime/backends/cpu/executor.h"
#include "tests/fixtures/test_graph.h"

namespace inferfuse::cpu {
namespace {

/// A graph whose one free size is a number of rows.
class RowsGraph {
 public:
  explicit RowsGraph(std::uint32_t seed = 1) : test(seed) {}

  std::shared_ptr<SizeTrace> trace = std::make_shared<SizeTrace>(Shape{9}, true);
  Size rows = trace->argument(0, "rows");
  TestGraph test;

  Value input(const Size& count) { return test.graph.add_input({DataType::float32, {count, 4}}); }

  ProgramPtr set_up(std::int64_t count) {
    if (!plan_) plan_.emplace(test.graph, Target{&supported_routines().front()}, weights_);
    return plan_->at(sizes_for(count), weights_);
  }

  /// Checks its outputs against the reference's.
  std::shared_ptr<const Schedule> schedule_for(std::int64_t count) {
    const SizeValues sizes = sizes_for(count);
    const ProgramPtr program = set_up(count);
    TestGraph data(count);
    for (const Value value : test.graph.inputs()) data.input(sizes(value.sizes()));
    EXPECT_TRUE(all_close(executor_->run(program, data.inputs),
                          evaluate(*test.graph.with_sizes(std::cref(sizes)), data.inputs), 1e-4, 0.5));
    return std::dynamic_pointer_cast<const Schedule>(program);
  }

 private:
  SizeValues sizes_for(std::int64_t count) const { return trace->evaluate(Shape{count}).value_or(SizeValues()); }

  WeightStore weights_;
  std::optional<Resizable> plan_;
  std::unique_ptr<Executor> executor_ =
      make_executor(std::make_shared<Cores>(1), 1, [](const Origins&) { return "a node"; });
};

Value mean_row(Value x) { return apply(Reduce(Reduce::Kind::mean, {0}), {x}); }

/// Each layer has weights and a cache of its own, and an origin. All read one mask.
void add_cached_layers(RowsGraph& model, int layers) {
  const Value mask = tanh(model.input(model.rows));
  Value x = model.input(1);
  for (int layer = 0; layer < layers; ++layer) {
    model.test.next_origin();
    const Value query = apply(MatMul(), {x, model.test.weights({4, 4})});
    x = tanh(mean_row(model.input(model.rows) * query + mask));
  }
  model.test.graph.set_outputs({x});
}

TEST(Resizable, SetsUpLayersThatAreAlikeOnce) {
  for (const int layers : {1, 2, 12}) {
    RowsGraph model;
    add_cached_layers(model, layers);
    const auto before = model.schedule_for(9);
    const auto after = model.schedule_for(10);
    std::set<const Launch*> fresh;
    for (const Schedule::Step& step : after->steps) fresh.insert(step.launch);
    for (const Schedule::Step& step : before->steps) fresh.erase(step.launch);
    // The mask, and one layer's product, sum and mean.
    EXPECT_EQ(fresh.size(), 4) << layers;
  }
}

TEST(Resizable, RemembersMoreShapesIfTheyAreSmall) {
  const auto remembers_first_of = [](int shapes, int launches, std::int64_t rows) {
    RowsGraph model;
    Value x = model.input(model.rows);
    for (int launch = 0; launch < launches; ++launch) x = -x;
    model.test.graph.set_outputs({x});
    const auto first = model.set_up(rows);
    for (int shape = 1; shape < shapes; ++shape) model.set_up(rows + shape);
    return model.set_up(rows) == first;
  };
  EXPECT_TRUE(remembers_first_of(128, 3, 2));
  EXPECT_FALSE(remembers_first_of(129, 3, 2));
  for (const auto& [launches, rows] : {std::pair{600, 2}, std::pair{1, 1 << 20}}) {
    EXPECT_TRUE(remembers_first_of(16, launches, rows));
    EXPECT_FALSE(remembers_first_of(17, launches, rows));
  }
}

TEST(Resizable, GivesASharedLaunchTheOriginsOfEachLayer) {
  RowsGraph model;
  add_cached_layers(model, 3);
  std::vector<Origins> origins;
  for (const LaunchInfo& launch : model.schedule_for(9)->launches()) {
    if (launch.operation == "reduce") origins.push_back(launch.origins);
  }
  EXPECT_EQ(origins, (std::vector<Origins>{{0}, {1}, {2}}));
}

TEST(Resizable, LetsLayersTakeTurnsInTheArena) {
  RowsGraph model;
  add_cached_layers(model, 12);
  constexpr std::int64_t rows = 4096;
  constexpr std::int64_t tensor_bytes = rows * 4 * sizeof(float);
  EXPECT_LT(model.schedule_for(rows)->memory.bytes, 4 * tensor_bytes);
}

/// Two kinds of block, each several times. A block reads inputs, results and views, some of which others read too.
void add_repeated_blocks(RowsGraph& model) {
  TestGraph& test = model.test;
  Values fixed{model.input(4)};
  Values sized{model.input(model.rows)};
  sized.push_back(tanh(sized[0]));
  sized.push_back(slice(sized[test.between(0, 1)], 1, 3, 4, -1));
  const auto any = [&](const Values& values) { return values[test.between(0, std::ssize(values) - 1)]; };
  const std::array recipes{test.between(0, 15), test.between(0, 15)};
  Values outputs{any(sized)};
  for (int block = 0; block < 8; ++block) {
    const std::int64_t recipe = recipes.at(test.between(0, 1));
    const Value square = tanh(any(fixed));
    Value x = apply(MatMul(), {any(sized), test.between(0, 2) == 0 ? transpose(square, {1, 0}) : square});
    if (test.between(0, 3) == 0) x = x + test.weights({4});
    if ((recipe & 1) != 0) x = concat({x + model.input(model.rows), square}, 0);
    if ((recipe & 2) != 0) outputs.push_back(transpose(x, {1, 0}));
    if ((recipe & 4) != 0) outputs.push_back(slice(x, 0, 1, model.rows - 1));
    if ((recipe & 8) != 0) outputs.push_back(x);
    fixed.push_back(mean_row(x) - any(fixed));
    if (test.between(0, 3) == 0) sized.push_back(any(sized) * mean_row(x));
  }
  outputs.push_back(transpose(fixed.back(), {1, 0}));
  test.graph.set_outputs(outputs);
  test.graph.erase_unused();
}

TEST(Resizable, IsRightWhereBlocksRepeat) {
  int sharing = 0;
  constexpr int graphs = 300;
  for (int seed = 0; seed < graphs; ++seed) {
    SCOPED_TRACE(seed);
    RowsGraph model(seed);
    add_repeated_blocks(model);
    model.schedule_for(9);
    const auto schedule = model.schedule_for(70);
    std::set<const Launch*> launches;
    for (const Schedule::Step& step : schedule->steps) launches.insert(step.launch);
    sharing += launches.size() < schedule->steps.size() ? 1 : 0;
  }
  EXPECT_GT(sharing, graphs / 10);
}

}  // namespace
}  // namespace inferfuse::cpu
