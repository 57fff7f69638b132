// The memory planner and the GPU's schedule. None of this needs a GPU.

#include <fmt/core.h>

#include <algorithm>

#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "inferfuse/error.h"
#include "runtime/backends/memory_planner.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"

namespace inferfuse::cuda {
namespace {

using Names = std::vector<std::string>;

/// The most bytes that are needed at one step, which no plan can undercut.
std::int64_t peak_bytes(const std::vector<Lifetime>& buffers) {
  std::int64_t peak = 0;
  for (const Lifetime& newest : buffers) {
    std::int64_t live = 0;
    for (const Lifetime& other : buffers) {
      if (other.first <= newest.first && newest.first <= other.last) live += round_up(other.bytes, arena_alignment);
    }
    peak = std::max(peak, live);
  }
  return peak;
}

/// Plans random buffers of which one in four lives long. Returns the arena's size over the peak.
double plan_random_buffers(std::uint32_t seed, std::int64_t count, std::int64_t steps) {
  TestGraph random(seed);
  std::vector<Lifetime> buffers(count);
  for (Lifetime& buffer : buffers) {
    const auto first = static_cast<int>(random.between(0, steps));
    const auto length = static_cast<int>(random.between(0, random.between(0, 3) == 0 ? steps * 3 / 4 : 5));
    buffer = {random.between(1, std::int64_t{1} << random.between(4, 24)), first, first + length};
  }
  const ArenaPlan plan = plan_arena(buffers);
  int clashes = 0;
  for (std::size_t a = 0; a < buffers.size(); ++a) {
    EXPECT_EQ(plan.offsets[a] % arena_alignment, 0);
    EXPECT_LE(plan.offsets[a] + buffers[a].bytes, plan.bytes);
    for (std::size_t b = 0; b < a; ++b) {
      const bool in_turn = buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first;
      const bool apart = plan.offsets[a] + buffers[a].bytes <= plan.offsets[b] ||
                         plan.offsets[b] + buffers[b].bytes <= plan.offsets[a];
      clashes += in_turn || apart ? 0 : 1;
    }
  }
  EXPECT_EQ(clashes, 0) << "seed " << seed;
  return static_cast<double>(plan.bytes) / static_cast<double>(peak_bytes(buffers));
}

TEST(MemoryPlanner, LiveBuffersNeverOverlapAndLittleIsWasted) {
  double total_ratio = 0;
  constexpr int problems = 200;
  for (int seed = 0; seed < problems; ++seed) {
    const double ratio = plan_random_buffers(seed, 1 + seed % 120, 200);
    EXPECT_LT(ratio, 1.5) << "seed " << seed;
    total_ratio += ratio;
  }
  EXPECT_LT(total_ratio / problems, 1.05);
}

TEST(MemoryPlanner, HandlesAGraphTooWideToPlanBySize) { EXPECT_LT(plan_random_buffers(0, 5000, 10'000), 2); }

TEST(MemoryPlanner, AChainAlternatesBetweenTwoPlaces) {
  std::vector<Lifetime> chain(1000);
  for (int step = 0; step < std::ssize(chain); ++step) chain[step] = {std::int64_t{3} << 30, step, step + 1};
  EXPECT_EQ(plan_arena(chain).bytes, std::int64_t{6} << 30);
  EXPECT_EQ(plan_arena({}).bytes, 0);
}

/// Runs a schedule in host memory with its own layouts, types and addresses, each task by the reference evaluation.
class Simulator {
 public:
  // All ones is a NaN in every floating type.
  Simulator(const Schedule& schedule, const Target& target)
      : schedule_(schedule), target_(target), arena_(schedule.arena.bytes.pin(), std::byte{0xff}) {}

  std::vector<Tensor> run(Tensors inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) write(inputs[i], schedule_.inputs[i]);
    for (const Task& task : schedule_.tasks) {
      std::vector<Tensor> operands;
      for (std::size_t i = 0; i < task.inputs.size(); ++i) {
        expect_usable(task, i);
        operands.push_back(read(task.inputs[i]).cast(task.body->inputs()[i].element()));
      }
      const std::vector<Tensor> results = evaluate(*task.body, operands);
      for (std::size_t i = 0; i < results.size(); ++i) write(results[i], task.outputs[i]);
    }
    EXPECT_TRUE(all_close(read(schedule_.inputs), inputs, 0)) << "an input was overwritten";
    return read(schedule_.outputs);
  }

 private:
  std::int64_t address(const Operand& operand) const {
    return schedule_.arena.offsets.at(std::get<BufferId>(operand.memory)).pin();
  }

  /// The address of each element's first byte and last byte, in row-major order.
  Shape addresses(const Operand& operand) const {
    if (operand.constant() != nullptr) return {};
    const Layout layout = pin(operand.layout);
    const std::int64_t bytes = size_of(layout.element);
    Shape all;
    Shape index(layout.rank());
    do {
      std::int64_t position = layout.offset;
      for (std::int64_t axis = 0; axis < layout.rank(); ++axis) position += index[axis] * layout.strides[axis];
      all.push_back(address(operand) + position * bytes);
      all.push_back(all.back() + bytes - 1);
    } while (next_index(index, layout.shape));
    return all;
  }

  /// A real kernel has needs, and writes while it still reads.
  void expect_usable(const Task& task, std::size_t input) const {
    if (task.runs_on_host()) return;
    const Family& family = *task.choice.family;
    const Value value = task.body->inputs()[input];
    const auto wish = family.wish != nullptr ? family.wish(*task.body, value, target_) : std::nullopt;
    EXPECT_TRUE(!wish || wish->allows(task.inputs[input].layout)) << task.operation;

    const Shape reads = addresses(task.inputs[input]);
    for (std::size_t output = 0; output < task.outputs.size(); ++output) {
      const Shape writes = addresses(task.outputs[output]);
      const Node* last = task.body->outputs()[output].node;
      const auto is_last = [&](const Use& use) { return use.user == last; };
      if (reads == writes && last->as<Pointwise>() != nullptr && std::ranges::all_of(value.node->uses(), is_last))
        continue;
      std::vector<bool> written(arena_.size());
      for (const std::int64_t byte : writes) written.at(byte) = true;
      EXPECT_TRUE(std::ranges::none_of(reads, [&](std::int64_t byte) { return written.at(byte); }))
          << task.operation << " overwrites what it reads";
    }
  }

  Tensor read(const Operand& operand) const {
    if (const Constant* constant = operand.constant())
      return gather_elements(constant->value().bytes().data(), pin(operand.layout));
    return gather_elements(&arena_.at(address(operand)), pin(operand.layout));
  }

  std::vector<Tensor> read(const std::vector<Operand>& operands) const {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Operand& operand : operands) tensors.push_back(read(operand));
    return tensors;
  }

  void write(const Tensor& tensor, const Operand& operand) {
    const Tensor stored = tensor.cast(operand.layout.element);
    copy_elements(stored.bytes().data(), Layout::dense(type_of(stored)), &arena_.at(address(operand)),
                  pin(operand.layout));
  }

  const Schedule& schedule_;
  const Target& target_;
  std::vector<std::byte> arena_;
};

/// Schedules the graph, and expects the schedule to compute what the graph did.
Schedule checked_plan(TestGraph& test, const Target& target, bool fuse = true) {
  const std::vector<Tensor> expected = evaluate(test.graph, test.inputs);
  Schedule schedule = plan(test.graph, target, fuse);
  const double tolerance = target.narrow == DataType::float32 ? 1e-4 : 2e-2;
  EXPECT_TRUE(all_close(Simulator(schedule, target).run(test.inputs), expected, tolerance, 0.25))
      << to_string(test.graph);
  return schedule;
}

class Scheduling : public testing::Test, public TestGraph {
 protected:
  Names operations(const Values& outputs) {
    graph.set_outputs(outputs);
    schedule = checked_plan(*this, hopper(DataType::float32));
    Names names;
    for (const Task& task : schedule.tasks) names.push_back(task.operation);
    return names;
  }

  Value image() { return input({1, 8, 8, 8}); }
  Value convolved(Value x) { return conv(x, 8, square(3, 1, 1)); }
  std::int64_t address(const Operand& operand) const {
    return schedule.arena.offsets.at(std::get<BufferId>(operand.memory)).pin();
  }

  Schedule schedule;
};

TEST_F(Scheduling, ProducersWriteStraightIntoNestedConcatenationsAndOutputs) {
  const Value inner = concat({tanh(image()), transpose(-image(), {0, 1, 3, 2})}, 1);
  EXPECT_EQ(operations({concat({inner, abs(image())}, 1)}), Names(3, "pointwise"));
}

TEST_F(Scheduling, AValueThatMustLieInTwoPlacesIsCopiedOnce) {
  const Value x = tanh(image());
  EXPECT_EQ(operations({concat({x, x}, 1)}), (Names{"pointwise", "copy"}));
}

TEST_F(Scheduling, ViewsAreFreeWhereStridesCanExpressThem) {
  EXPECT_EQ(operations({tanh(slice(transpose(image(), {0, 3, 1, 2}), 1, 7, 4, -2))}), Names{"pointwise"});
  EXPECT_EQ(operations({tanh(reshape(transpose(image(), {0, 3, 1, 2}), {512}))}), (Names{"copy", "pointwise"}));
}

TEST_F(Scheduling, ConvFlattenGemmMovesNoActivation) {
  // Rows of 150 floats need a gap after them to stay aligned.
  const Value features = conv(channels_last_input({9, 8, 5, 5}), 6, square(3, 1, 1));
  EXPECT_EQ(operations({apply(MatMul(), {reshape(features, {9, 150}), weights({150, 20})})}),
            (Names{"conv", "matmul"}));
  EXPECT_EQ(schedule.tasks[0].outputs[0].layout.strides, (Shape{152, 1, 30, 6}));
}

TEST_F(Scheduling, InputsAndConstantsAreReturnedWithoutALaunch) {
  EXPECT_EQ(operations({image(), weights({3})}), Names{});
}

TEST_F(Scheduling, AResultTakesThePlaceOfAResidualThatIsDone) {
  const Value residual = convolved(image());
  const Value sum = convolved(tanh(convolved(residual))) + residual;
  operations({convolved(sum)});
  const Task& task = schedule.tasks.at(schedule.tasks.size() - 2);
  ASSERT_EQ(task.operation, "conv+pointwise");
  EXPECT_EQ(address(task.outputs.at(0)), address(task.inputs.at(1)));
}

TEST_F(Scheduling, AResidualThatTheConvolutionAlsoReadsIsKept) {
  const Value x = convolved(image());
  operations({convolved(convolved(x) + x)});
  const Task& task = schedule.tasks.at(schedule.tasks.size() - 2);
  ASSERT_EQ(task.operation, "conv+pointwise");
  EXPECT_NE(address(task.outputs.at(0)), address(task.inputs.at(0)));
}

TEST_F(Scheduling, ALongChainReusesItsMemory) {
  Value x = image();
  for (int layer = 0; layer < 20; ++layer) x = convolved(x) * 0.125;
  // Planning replaces the node of `x`.
  const std::int64_t one_tensor = byte_count(x.type());
  operations({x});
  EXPECT_LE(schedule.arena.bytes, 3 * one_tensor);
}

TEST_F(Scheduling, AHostTaskSaysWhyAndIsFedLikeAnyOther) {
  const Value wide = cast(tanh(image()), DataType::int32);
  operations({transpose(apply(Reduce(Reduce::Kind::mean, {1}), {transpose(wide, {0, 1, 3, 2})}), {0, 1, 3, 2}) + wide});
  EXPECT_EQ(families(schedule), (Names{"pointwise", "host", "pointwise"}));
  EXPECT_NE(schedule.tasks.at(1).choice.reasons, "");
}

TEST(Schedule, NoKernelGetsIndicesBeyond32Bits) {
  const auto first_task = [](Value (*compute)(Value)) {
    Graph graph;
    graph.set_outputs({compute(graph.add_input({DataType::float32, {65537, 32768}}))});
    return plan(graph, hopper()).tasks.at(0);
  };
  EXPECT_TRUE(first_task([](Value x) { return apply(Reduce(Reduce::Kind::sum, {1}), {x}); }).runs_on_host());
  // The host could compute it, but no kernel could copy the result to its place.
  EXPECT_THROW(first_task([](Value x) { return -x; }), Error);
  // Few elements, but far apart.
  const Task sparse = first_task([](Value x) { return -slice(x, 1, 0, 8); });
  EXPECT_THROW(sparse.candidates(hopper()), Error);
}

TEST(Schedule, ComputesRandomGraphsOnTheDeviceAlone) {
  for (std::uint32_t seed = 0; seed < random_graph_count(200) && !HasFailure(); ++seed) {
    for (const DataType narrow : {DataType::float32, DataType::float16}) {
      SCOPED_TRACE(fmt::format("seed {}, {}", seed, to_string(narrow)));
      TestGraph test(seed);
      build_random_graph(test);
      for (const Task& task : checked_plan(test, hopper(narrow), seed % 4 != 0).tasks) {
        ASSERT_FALSE(task.runs_on_host()) << task.operation << ": " << task.choice.reasons;
        EXPECT_FALSE(task.candidates(hopper(narrow)).empty()) << task.operation;
      }
    }
  }
}

}  // namespace
}  // namespace inferfuse::cuda
