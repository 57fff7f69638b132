// cuDNN and cuBLASLt: what they are asked to do, and on a GPU what they answer.

#include <gmock/gmock.h>

#include <numbers>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/families/libraries/call.h"
#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/tuner.h"
#include "tests/fixtures/gpu/gpu_harness.h"

namespace inferfuse::cuda {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Not;

Value times(Value a, Value b) { return apply(MatMul(), {a, b}); }

/// A value that is stored in the type that the products read, as a layer's output is.
Value activation(TestGraph& t, const Shape& shape) {
  return t.conv(t.channels_last_input({shape[0], 8, shape[2], shape[3]}), shape[1], square(1));
}

/// Likewise keeps a result from being an output, which would have to be float32 with its channels first.
Value consumed(TestGraph& t, Value x) { return t.conv(x, 8, square(1, 2)); }

Value rows(TestGraph& t, std::int64_t count, std::int64_t width) {
  return times(t.input({count, 8}), t.weights({8, width}));
}

Value tanh_gelu(Value x) { return x * 0.5 * (tanh(x * (x * x * 0.044715 + 1) * std::sqrt(2 / std::numbers::pi)) + 1); }

struct Case {
  std::string name;
  /// A candidate that the libraries must accept in fp16.
  std::string candidate;
  Value (*build)(TestGraph& t);
};

// clang-format off
const std::vector<Case> cases{
    {"bias and relu", "cudnn fused #1", [](TestGraph& t) { return consumed(t, max(t.biased(t.conv(activation(t, {2, 32, 9, 11}), 40, square(3, 1, 1))), 0)); }},
    {"residual", "cudnn fused #1", [](TestGraph& t) {
       const Value x = activation(t, {2, 32, 9, 11});
       return consumed(t, max(t.biased(t.conv(x, 32, square(3, 1, 1))) + x, 0)); }},
    {"relu alone", "cudnn fused #1", [](TestGraph& t) { return consumed(t, max(t.conv(activation(t, {2, 32, 9, 11}), 40, square(3, 1, 1)), 0)); }},
    {"residual of 1x1", "cublaslt fused #1", [](TestGraph& t) {
       const Value x = activation(t, {2, 32, 7, 7});
       return consumed(t, max(t.biased(t.conv(activation(t, {2, 64, 7, 7}), 32, square(1))) + x, 0)); }},
    {"bias", "cudnn fused #1", [](TestGraph& t) { return consumed(t, t.biased(t.conv(activation(t, {2, 32, 9, 11}), 40, square(3, 1, 1)))); }},
    {"cancelling bias", "cublaslt fused #1 + pointwise", [](TestGraph& t) {
       // The sums are 2049, where 16 bits hold no odd numbers.
       std::vector<double> pixel(2056, 1);
       std::fill_n(pixel.begin(), 7, 0);
       const Value x = t.input(make_tensor(DataType::float32, {1, 2056, 1, 1}, pixel));
       const Value ones = constant(t.graph, make_tensor(DataType::float32, {16, 2056, 1, 1}, std::vector<double>(16 * 2056, 1)));
       return consumed(t, max(apply(Conv(square(1), 1), {x, ones}) - 2047.5, 0)); }},
    {"relu6", "cudnn compiled #1", [](TestGraph& t) { return consumed(t, min(max(t.biased(t.conv(activation(t, {1, 16, 8, 8}), 48, square(1))), 0), 6)); }},
    {"depthwise", "cudnn bare #1 + pointwise", [](TestGraph& t) { return consumed(t, min(max(t.biased(t.conv(activation(t, {2, 48, 10, 10}), 48, square(3, 1, 1), 48)), 0), 6)); }},
    {"groups", "cudnn bare #1", [](TestGraph& t) { return consumed(t, t.conv(activation(t, {1, 32, 9, 9}), 32, square(3, 1, 2, 2), 4)); }},
    {"image", "cudnn bare #1 + pointwise", [](TestGraph& t) { return consumed(t, max(t.biased(t.conv(t.input({1, 3, 20, 20}), 16, square(7, 2, 3))), 0)); }},
    {"late residual", "cudnn bare #1 + pointwise", [](TestGraph& t) {
       const Value x = activation(t, {1, 16, 6, 6});
       return consumed(t, abs(t.conv(activation(t, {1, 16, 6, 6}), 16, square(3, 1, 1))) - x); }},
    {"one axis", "cudnn bare #1", [](TestGraph& t) { return t.conv(t.conv(t.input({2, 5, 21}), 8, {{3, 2, 1, 0, 1}}), 8, {{1, 1, 1, 0, 0}}); }},
    {"three axes", "cudnn bare #1", [](TestGraph& t) { return t.conv(t.conv(t.input({1, 8, 5, 6, 7}), 8, Window(3, {3, 1, 1, 1, 1})), 8, Window(3, {1, 1, 1, 0, 0})); }},
    {"scaled sum", "cublaslt fused #1", [](TestGraph& t) { return times(t.input({2, 19, 40}), t.weights({40, 24})) * 0.5 + t.weights({24}) - t.input({2, 19, 24}); }},
    {"odd sizes", "cublaslt fused #1", [](TestGraph& t) { return max(times(t.input({5, 13}), t.weights({13, 7})) + t.weights({7}), 0); }},
    {"one column", "cublaslt bare #1", [](TestGraph& t) { return times(t.input({9, 16}), t.weights({16, 1})); }},
    {"batches", "cublaslt bare #1", [](TestGraph& t) { return times(t.input({2, 3, 9, 16}), transpose(t.input({2, 3, 10, 16}), {0, 1, 3, 2})); }},
    {"shared left", "cublaslt bare #1", [](TestGraph& t) { return times(t.weights({9, 16}), t.input({3, 16, 8})); }},
    {"tanh gelu", "cublaslt fused #1", [](TestGraph& t) { return times(tanh_gelu(times(rows(t, 32, 32), t.weights({32, 64})) + t.weights({64})), t.weights({64, 8})); }},
    {"erf gelu", "cudnn compiled #1", [](TestGraph& t) {
       const Value x = times(rows(t, 32, 32), t.weights({32, 64})) + t.weights({64});
       return times(x * (erf(x / std::numbers::sqrt2) + 1), t.weights({64, 8})); }},
    {"float64 product", "cublaslt fused #1", [](TestGraph& t) { return times(t.input({6, 9}, DataType::float64), t.weights({9, 5}, DataType::float64)) + t.weights({5}, DataType::float64); }},
    {"float64 convolution", "cudnn bare #1 + pointwise", [](TestGraph& t) { return max(t.conv(t.input({1, 3, 7, 7}, DataType::float64), 4, square(3)), 0); }},
};
// clang-format on

Target with_libraries(Libraries part, Target target = hopper()) {
  target.libraries = part;
  return target;
}

/// A case, planned.
struct Planned {
  Planned(std::string_view name, const Target& planned_for) : target(planned_for) {
    test.graph.set_outputs({std::ranges::find(cases, name, &Case::name)->build(test)});
    expected = evaluate(test.graph, test.inputs);
    schedule = plan(test.graph, target);
  }

  /// The task with the most to do.
  const Task& task() const {
    return *std::ranges::max_element(schedule.tasks, {}, [](const Task& entry) {
      double operations = 0;
      for (const Node& node : entry.body->nodes())
        operations += node.op() ? node.op()->operations(node.input_types()) : 0;
      return std::pair(entry.operation != "copy", operations);
    });
  }

  std::vector<std::string> library_candidates() const {
    std::vector<std::string> names;
    for (const Kernel& kernel : task().candidates(target)) {
      if (kernel.library) names.push_back(kernel.name());
    }
    return names;
  }

  LibraryCall first_call() const { return *task().candidates(target).at(0).library; }

  Target target;
  TestGraph test;
  std::vector<Tensor> expected;
  Schedule schedule;
};

TEST(Libraries, OfferWhatTheyCanFuse) {
  for (const Case& entry : cases)
    EXPECT_THAT(Planned(entry.name, with_libraries(Libraries::preferred)).library_candidates(),
                Contains(entry.candidate))
        << entry.name;
}

TEST(Libraries, GetTheScalesOfASum) {
  const LibraryCall call = Planned("scaled sum", with_libraries(Libraries::preferred)).first_call();
  EXPECT_EQ(call.epilogue.beta, -1);
  EXPECT_EQ(call.epilogue.bias->layout.element, DataType::float32);
  EXPECT_THAT(call.left.layout.shape, ElementsAre(1, 38, 40));
  EXPECT_THAT(call.right.layout.strides, ElementsAre(960, 1, 40));
}

TEST(Libraries, NeverTakeTheExactGeluForTheirOwn) {
  const Target target = with_libraries(Libraries::preferred);
  EXPECT_EQ(Planned("tanh gelu", target).first_call().epilogue.activation, FusedEpilogue::Activation::tanh_gelu);
  const LibraryCall exact = Planned("erf gelu", target).first_call();
  EXPECT_EQ(exact.epilogue.activation, FusedEpilogue::Activation::none);
  EXPECT_TRUE(exact.epilogue.bias && exact.finish);
}

TEST(Libraries, LeaveAResidualAloneThatTheFinishHasYetToRead) {
  const Planned planned("late residual", with_libraries(Libraries::preferred));
  const LibraryCall call = planned.first_call();
  EXPECT_EQ(std::get<BufferId>(call.result.memory), planned.task().workspace);
  EXPECT_EQ(call.scratch_limit, planned.target.workspace_limit - 1280);
}

TEST(Libraries, AsRivalsOfferLittleAndComeLast) {
  const Target target = with_libraries(Libraries::rivals);
  const Planned planned("bias", target);
  EXPECT_THAT(planned.library_candidates(), ElementsAre("cudnn fused #1", "cudnn fused #2"));
  EXPECT_EQ(planned.task().candidates(target)[0].library, nullptr);
  for (const char* name : {"late residual", "relu6", "depthwise", "residual", "groups", "cancelling bias"})
    EXPECT_THAT(Planned(name, target).library_candidates(), ElementsAre()) << name;
}

TEST(Libraries, AsRivalsLeaveTheReluToAKernelThatKeepsANan) {
  const Planned planned("residual", with_libraries(Libraries::rivals, {80, 108, 164 * 1024, DataType::float16}));
  EXPECT_THAT(planned.library_candidates(), ElementsAre("cudnn fused #1 + pointwise", "cudnn fused #2 + pointwise"));
  EXPECT_EQ(planned.task().candidates(planned.target).back().library->epilogue.activation,
            FusedEpilogue::Activation::none);
}

TEST(Libraries, NeverRoundALargeBiasOrTheSumsThatCancelIt) {
  const Planned planned("cancelling bias", with_libraries(Libraries::preferred));
  for (const Kernel& kernel : planned.task().candidates(planned.target)) {
    if (!kernel.library) continue;
    const LibraryCall& call = *kernel.library;
    EXPECT_TRUE(call.compiles ? !call.epilogue.bias : call.result.layout.element == DataType::float32) << kernel.name();
  }
}

TEST(Libraries, NeverPassAFloat32ResultThroughFloat16) {
  const Target target = with_libraries(Libraries::preferred);
  TestGraph t;
  t.graph.set_outputs({max(t.conv(activation(t, {2, 32, 9, 11}), 40, square(3, 1, 1)), 0)});
  const std::vector<Kernel> kernels = plan(t.graph, target).tasks.back().candidates(target);
  ASSERT_FALSE(kernels.empty());
  for (const Kernel& kernel : kernels)
    EXPECT_TRUE(!kernel.library || kernel.library->result.layout.element == DataType::float32) << kernel.name();
}

TEST(Libraries, AsTheBaselineGetEveryProduct) {
  for (const char* name : {"depthwise", "erf gelu"})
    EXPECT_THAT(families(Planned(name, with_libraries(Libraries::preferred)).schedule),
                Each(testing::AnyOf("libraries", "copy")));
}

TEST(Libraries, TakeWhatOursDeclineIfTheyAreInstalled) {
  const bool is_installed = why_unavailable(Library::cublaslt).empty();
  EXPECT_THAT(families(Planned("float64 product", with_libraries(Libraries::rivals)).schedule),
              Contains(is_installed ? "libraries" : "host"));
  EXPECT_THAT(families(Planned("float64 product", hopper()).schedule), Not(Contains("libraries")));
}

class LibrariesOnGpu : public testing::Test {
 protected:
  void SetUp() override {
    std::string reason = why_no_gpu();
    for (const Library library : {Library::cudnn, Library::cublaslt})
      reason = reason.empty() ? why_unavailable(library) : reason;
    if (!reason.empty()) GTEST_SKIP() << reason;
    store.emplace(Gpu::open(0), DiskCache::standard(), Options{});
  }

  std::vector<Tensor> run(Planned& planned, const ChosenKernels& kernels) {
    Sizes workspaces(kernels.size());
    std::ranges::transform(kernels, workspaces.begin(),
                           [](const auto& loaded) { return loaded ? loaded->kernel.workspace_bytes : 0; });
    planned.schedule.reserve_workspaces(workspaces);
    const std::unique_ptr<Stream> stream = store->gpu().open_stream();
    const std::vector poison(Arena::bytes_for(planned.schedule), std::byte{0xff});
    const DeviceMemory memory = store->gpu().allocate(std::ssize(poison));
    stream->upload(memory.get(), poison);
    const Arena arena(planned.schedule, memory.get(), store->gpu(), *stream);
    arena.begin_run(planned.test.inputs);
    for (std::size_t task = 0; task < kernels.size(); ++task)
      kernels[task] ? stream->launch(arena.bind(*kernels[task], task))
                    : arena.run_on_host(planned.schedule.tasks[task]);
    return arena.end_run();
  }

  ChosenKernels choose_untuned(Planned& planned) {
    std::map<std::string, std::string> choices;
    return choose_kernels(planned.schedule, {planned.test.inputs},
                          {planned.target, *store, DiskCache::standard(), {.tune = false}, choices});
  }

  void expect_all_candidates_right(Precision precision, double tolerance) {
    const Target target =
        with_options(store->gpu().target(), {.precision = precision, .kernels = KernelSet::libraries});
    for (const Case& entry : cases) {
      SCOPED_TRACE(entry.name);
      Planned planned(entry.name, target);
      ChosenKernels kernels = choose_untuned(planned);
      std::vector<Kernel> candidates = planned.task().candidates(target);
      std::erase_if(candidates, [](const Kernel& kernel) { return !kernel.library; });
      std::vector<std::string> accepted;
      std::string refusals;
      for (const LoadedKernel& loaded : store->load(std::move(candidates))) {
        if (!loaded.refusal.empty()) {
          if (loaded.kernel.library->rank == 0) refusals += loaded.kernel.name() + ": " + loaded.refusal + '\n';
          continue;
        }
        accepted.push_back(loaded.kernel.name());
        kernels[&planned.task() - planned.schedule.tasks.data()] = loaded;
        EXPECT_TRUE(all_close(run(planned, kernels), planned.expected, tolerance)) << accepted.back();
      }
      EXPECT_FALSE(accepted.empty()) << refusals;
      if (precision == Precision::fp16) {
        EXPECT_THAT(accepted, Contains(entry.candidate)) << refusals;
      }
    }
  }

  std::optional<DeviceStore> store;
};

TEST_F(LibrariesOnGpu, MatchTheReferenceInFp32) { expect_all_candidates_right(Precision::fp32, 2e-5); }
TEST_F(LibrariesOnGpu, MatchTheReferenceInTf32) { expect_all_candidates_right(Precision::tf32, 4e-3); }
TEST_F(LibrariesOnGpu, MatchTheReferenceInFp16) { expect_all_candidates_right(Precision::fp16, 4e-3); }
TEST_F(LibrariesOnGpu, MatchTheReferenceInBf16) { expect_all_candidates_right(Precision::bf16, 3e-2); }

TEST_F(LibrariesOnGpu, HonourTheWorkspaceLimit) {
  const Target target = with_options(store->gpu().target(), {.kernels = KernelSet::libraries, .workspace_limit = 0});
  for (const char* name : {"image", "float64 convolution", "scaled sum"}) {
    Planned planned(name, target);
    const ChosenKernels kernels = choose_untuned(planned);
    for (const auto& loaded : kernels) EXPECT_EQ(loaded ? loaded->kernel.workspace_bytes : 0, 0);
    EXPECT_TRUE(all_close(run(planned, kernels), planned.expected, 2e-5));
  }
}

}  // namespace
}  // namespace inferfuse::cuda
