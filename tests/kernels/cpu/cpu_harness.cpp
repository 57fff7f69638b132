#include "tests/kernels/cpu/cpu_harness.h"

#include <algorithm>

#include "graph/rewriting/rules/match_integers.h"
#include "graph/tensors/element.h"
#include "runtime/backends/cpu/executor.h"
#include "runtime/backends/cpu/schedule.h"
#include "runtime/backends/passes.h"

namespace inferfuse::cpu {
namespace {

/// All ones is a NaN in every floating type.
constexpr std::byte poison{0xff};
constexpr std::int64_t guard = 256;

class GuardedBuffer {
 public:
  explicit GuardedBuffer(std::int64_t size) : size_(size), bytes_(allocate_aligned(size + 2 * guard)) {
    std::fill_n(bytes_.get(), size + 2 * guard, poison);
  }

  std::byte* data() const { return bytes_.get() + guard; }
  bool guards_are_whole() const {
    return std::count(bytes_.get(), data(), poison) + std::count(data() + size_, data() + size_ + guard, poison) ==
           2 * guard;
  }

 private:
  std::int64_t size_;
  std::shared_ptr<std::byte> bytes_;
};

std::vector<Tensor> run_guarded(const Schedule& schedule, Tensors inputs, Crew& crew) {
  std::vector<std::int64_t> sizes(schedule.memory.buffers.size());
  std::ranges::transform(schedule.memory.buffers, sizes.begin(), &Lifetime::bytes);
  for (std::size_t i = 0; i < inputs.size(); ++i) sizes[i] = std::ssize(inputs[i].bytes());
  for (const auto& [place, owns_buffer] : schedule.outputs) {
    if (owns_buffer) sizes[place.buffer] = byte_count({place.layout.element, place.layout.shape});
  }
  const std::vector<GuardedBuffer> buffers(sizes.begin(), sizes.end());
  std::vector<std::byte*> memory(buffers.size());
  std::ranges::transform(buffers, memory.begin(), &GuardedBuffer::data);
  for (std::size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i].bytes(), memory[i]);

  const Crew::Shift shift(crew);
  for (const auto& step : schedule.steps) step.launch->kernel->run(memory, crew);
  EXPECT_TRUE(std::ranges::all_of(buffers, &GuardedBuffer::guards_are_whole));
  std::vector<Tensor> outputs;
  outputs.reserve(schedule.outputs.size());
  for (const Schedule::Output& output : schedule.outputs)
    outputs.push_back(gather_elements(output.place.start(memory), output.place.layout));
  return outputs;
}

std::vector<Tensor> run_in_place(Executor& executor, const ProgramPtr& program, Tensors inputs, Tensors expected) {
  InputViews input_views;
  for (const Tensor& input : inputs) input_views.push_back({input.type(), input.shape(), input.bytes().data()});
  std::vector<Tensor> outputs;
  OutputViews output_views;
  for (const Tensor& like : expected) {
    const std::span<std::byte> bytes = outputs.emplace_back(like.type(), like.shape()).bytes();
    std::ranges::fill(bytes, poison);
    output_views.push_back({like.type(), like.shape(), bytes.data()});
  }
  EXPECT_TRUE(executor.run_in_place(program, input_views, {output_views}, {}));
  return outputs;
}

}  // namespace

Value numbers(TestGraph& test, const std::vector<double>& values, DataType type) {
  return test.input(make_tensor(type, {std::ssize(values)}, values));
}

void expect_right(const Expectation& expectation, TestGraph& test) {
  const std::vector<Tensor> expected = evaluate(test.graph, test.inputs);
  const bool exact = rules::has_integer_convolution(test.graph);
  optimise(test.graph, cpu_passes(), {.fuse = expectation.fuse});
  const std::shared_ptr<const Graph> graph(&test.graph, [](const Graph*) {});
  const auto cores = std::make_shared<Cores>(3);
  for (const Routines& routines : supported_routines()) {
    for (const int threads : {1, 3}) {
      WeightStore weights;
      const auto schedule = make_schedule(graph, {&routines, threads, exact}, weights);
      std::string kernels;
      for (const auto& step : schedule->steps) kernels += "; " + step.launch->kernel->implementation();
      SCOPED_TRACE(std::string(routines.name) + " on " + std::to_string(threads) + kernels);
      EXPECT_TRUE(expectation.family.empty() ||
                  kernels.find("; " + std::string(expectation.family)) != std::string::npos);

      Crew crew(cores, threads);
      const auto executor = make_executor(cores, threads, [](const Origins&) { return "a node"; });
      for (const std::vector<Tensor>& outputs :
           {run_guarded(*schedule, test.inputs, crew), executor->run(schedule, test.inputs),
            run_in_place(*executor, schedule, test.inputs, expected)}) {
        ASSERT_TRUE(all_close(outputs, expected, expectation.tolerance, expectation.least_magnitude));
      }
    }
  }
}

void expect_right(const Expectation& expectation, const std::function<Values(TestGraph&)>& build) {
  TestGraph test;
  test.graph.set_outputs(build(test));
  expect_right(expectation, test);
}

}  // namespace inferfuse::cpu
