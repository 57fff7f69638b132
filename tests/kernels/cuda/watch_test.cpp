// A kernel that watches for overflow looks at all of its results, and at none of its tiles' padding.
#include <gmock/gmock.h>

#include <cmath>

#include "graph/operators/softmax.h"
#include "graph/tensors/element.h"
#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/flags.h"
#include "tests/kernels/cuda/case_parts.h"

namespace inferfuse::cuda {
namespace {

/// A layer whose tiles reach past its last row and its last column.
struct RaggedLayer {
  const char* family;
  Value (*build)(TestGraph& t);
  bool is_image = false;

  friend std::ostream& operator<<(std::ostream& out, const RaggedLayer& layer) { return out << layer.family; }
};

const auto ragged_layers = std::to_array<RaggedLayer>({
    {"tensor_core", [](TestGraph& t) { return matmul(t.input({197, 64}, half), t.weights({64, 72}, half)); }},
    {"halo", [](TestGraph& t) { return t.conv(image(t, {9, 16, 31, 31}), 24, square(3, 1, 1)); }, true},
    {"attention",
     [](TestGraph& t) {
       const Value scores = matmul(t.input({2, 37, 32}, half), transpose(t.input({2, 48, 32}, half), {0, 2, 1}));
       return matmul(apply(Softmax({2}), {scores}), t.input({2, 48, 40}, half));
     }},
});

/// Runs a kernel for a schedule's only task.
bool raises_alarm(Gpu& gpu, Schedule& schedule, const LoadedKernel& loaded, Tensors inputs) {
  const std::unique_ptr<Stream> stream = gpu.open_stream();
  schedule.reserve_workspaces({loaded.kernel.workspace_bytes});
  const DeviceMemory memory = gpu.allocate(Arena::bytes_for(schedule));
  HostFlags flags(gpu);
  const Arena arena(schedule, memory.get(), gpu, *stream, nullptr, {}, flags.address());
  arena.begin_run(inputs);
  const std::vector launches{arena.bind(loaded, 0)};
  const Recording recording = stream->record(launches);
  stream->replay(recording);
  stream->synchronise();
  return flags.take().judge();
}

class Watching : public testing::TestWithParam<RaggedLayer> {
 protected:
  /// Plans the layer divided by an input of ones that ends with `last`. In the padding that divisor is zero.
  static Schedule quotient(TestGraph& test, double last, const Target& target) {
    const RaggedLayer& layer = GetParam();
    const Value result = layer.build(test);
    const Shape shape = layer.is_image ? select_axes(result.shape(), channels_last(4)) : result.shape();
    std::vector<double> numbers(element_count(shape), 1);
    numbers.back() = last;
    const Value divisor = test.input(make_tensor(half, shape, numbers));
    test.graph.set_outputs(layer.is_image ? inner(result / transpose(divisor, {0, 3, 1, 2}))
                                          : Values{result / divisor});
    Schedule schedule = plan(test.graph, target);
    for (Task& task : schedule.tasks) task.watch = Watch::infinity_or_nan;
    return schedule;
  }
};

TEST_P(Watching, CompilesForStagedResults) {
  TestGraph test;
  const Schedule schedule = quotient(test, 1, hopper());
  ASSERT_THAT(families(schedule), testing::ElementsAre(GetParam().family));
  EXPECT_THAT(schedule.tasks[0].candidates(hopper()).at(0).source, testing::HasSubstr("Staged<"));
  if (const std::string reason = why_no_compiler(); !reason.empty()) GTEST_SKIP() << reason;
  expect_compiles(schedule, hopper(), 1);
}

TEST_P(Watching, TakesOneLaunchOnOtherGpusToo) {
  TestGraph test;
  EXPECT_THAT(families(quotient(test, 1, {80, 108, 164 * 1024})), testing::SizeIs(1));
}

TEST_P(Watching, SeesTheLastResultAndNoPaddingOnGpu) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  DeviceStore store(Gpu::open(0), DiskCache::standard(), {});
  const Target target = store.gpu().target();
  for (const double last : {1, 0}) {
    TestGraph test;
    Schedule schedule = quotient(test, last, target);
    for (const LoadedKernel& loaded : store.load(schedule.tasks.at(0).candidates(target)))
      EXPECT_EQ(raises_alarm(store.gpu(), schedule, loaded, test.inputs), last == 0) << loaded.kernel.name();
  }
}

/// A single 16-bit value leaves half of its register as it was, which here is often part of a NaN.
TEST(OnGpu, WatchingSingleValuesIgnoresEarlierKernels) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  DeviceStore store(Gpu::open(0), DiskCache::standard(), {});
  for (const double value : {double{NAN}, -1.5, double{NAN}, 3.0}) {
    TestGraph test;
    const Shape shape{301, 101};
    test.graph.set_outputs({test.input(make_tensor(half, shape, std::vector(element_count(shape), value))) * 2});
    Schedule schedule = plan(test.graph, store.gpu().target());
    schedule.tasks.at(0).watch = Watch::infinity_or_nan;
    for (const LoadedKernel& loaded : store.load(schedule.tasks[0].candidates(store.gpu().target())))
      EXPECT_EQ(raises_alarm(store.gpu(), schedule, loaded, test.inputs), std::isnan(value));
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Watching, testing::ValuesIn(ragged_layers),
                         [](const auto& layer) { return layer.param.family; });

}  // namespace
}  // namespace inferfuse::cuda
