// How launches become a CUDA graph, and what new sizes change in it.
#include <random>

#include "graph/support/fail.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "runtime/backends/cuda/launch_key.h"
#include "runtime/backends/cuda/program.h"
#include "runtime/plans/tracing.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"
#include "tests/support/random_sized_onnx.h"

namespace inferfuse::cuda {
namespace {

using testing::ElementsAre;

class GraphsOnHopper : public testing::Test {
 protected:
  void SetUp() override {
    driver = {.architecture = 90};
    gpu = Gpu::open(0);
    stream = gpu->open_stream();
  }

  /// Gives the program its first candidates without compiling them. All constants share one block.
  void pretend_to_load(CudaProgram& program) const {
    const DeviceMemory constants = gpu->allocate(1 << 20);
    std::vector<LoadedKernel> kernels;
    for (const Kernel& kernel : program.first_candidates()) {
      LoadedKernel& loaded = kernels.emplace_back(LoadedKernel{kernel});
      const auto place = [&](const Operand& operand) {
        if (const Constant* constant = operand.constant()) loaded.constants[constant->digest()] = constants;
      };
      std::ranges::for_each(kernel.pointers, place);
      std::ranges::for_each(kernel.maps, place, &TensorMap::tensor);
    }
    program.adopt(std::move(kernels));
  }

  /// Plans the first stage for one size of image, and binds its launches at others that the plan serves. The driver
  /// checks each tensor map.
  void bind_at_many_sizes(const OnnxBuilder& model, std::int64_t side) {
    const TemporaryModel file = model.save();
    const OnnxModel onnx(file.path());
    const bool has_choice = onnx.inputs().size() > 1;
    const auto arguments_for = [&](std::int64_t height, std::int64_t width) {
      return has_choice ? Shape{2, 3, height, width, width} : Shape{2, 3, height, width};
    };
    std::vector<TensorType> types{{DataType::float32, {2, 3, side, side + 1}}};
    if (has_choice) types.push_back({DataType::int64, {side + 1}});
    TracedStage traced = lower_traced(arguments_for(side, side + 1), true,
                                      [&](SizeTrace& trace) { return onnx.lower(types, {}, &trace); });
    const Target target = untuned(at_precision(gpu->target(), Precision::fp16), !traced.trace->pins().empty());
    CudaProgram program(std::move(traced.stage.graph), target, {});
    pretend_to_load(program);
    traced.trace->seal();

    const SizeValues first = traced.trace->evaluate(arguments_for(side, side + 1)).value_or(SizeValues());
    const DeviceMemory memory = gpu->allocate(4 * Arena::bytes_for(program.schedule, first));
    const Arena before(program.schedule, memory.get(), *gpu, *stream, memory.get(), first);
    std::minstd_rand dice;
    for (int attempt = 0; attempt < 20; ++attempt) {
      const auto near = [&] { return side - side / 4 + static_cast<std::int64_t>(dice() % (side / 2)); };
      const std::int64_t height = near();
      const std::optional<SizeValues> sizes = traced.trace->evaluate(arguments_for(height, near()));
      if (sizes)
        compare_launches(program, before, {program.schedule, memory.get(), *gpu, *stream, memory.get(), *sizes});
    }
  }

  void compare_launches(const CudaProgram& program, const Arena& before, const Arena& after) {
    for (std::size_t task = 0; task < program.kernels.size(); ++task) {
      const std::optional<LoadedKernel>& loaded = program.kernels[task];
      if (!loaded) continue;
      const Launch earlier = before.bind(*loaded, task);
      const Launch later = after.bind(*loaded, task);
      SCOPED_TRACE(loaded->kernel.name());
      EXPECT_GT(later.blocks, 0);
      EXPECT_EQ(later.blocks % loaded->kernel.cluster_blocks, 0);
      if (earlier.arguments != later.arguments || earlier.blocks != later.blocks) {
        LaunchKey key(loaded->kernel);
        key.update(before);
        EXPECT_FALSE(key.matches(after));
        changed_maps += std::ssize(loaded->kernel.maps);
      }
    }
  }

  FakeDriver& driver = fake_driver();
  std::shared_ptr<Gpu> gpu;
  std::unique_ptr<Stream> stream;
  std::int64_t changed_maps = 0;
};

TEST_F(GraphsOnHopper, AreBuiltWithoutACaptureAndKeepClustersAndDependentLaunch) {
  const Kernel plain;
  const Kernel clustered{.blocks = 4, .cluster_blocks = 4};
  const auto launch = [&](const Kernel& kernel, const StreamOrder& order) {
    Launch bound = gpu->bind(kernel, {}, {});
    bound.order = order;
    return bound;
  };
  // Branches of one and of three launches leave the first, and meet in the last.
  const Recording recording =
      stream->record(std::array{launch(plain, {}), launch(clustered, {}), launch(plain, {1, {0}}), launch(plain, {1}),
                                launch(plain, {1}), launch(plain, {0, {4}})});
  EXPECT_EQ(driver.captures, 0);
  EXPECT_THAT(driver.clusters, ElementsAre(4));
  EXPECT_EQ(driver.programmatic_edges, 3);
  EXPECT_THAT(stream->time(1, [&](int /*iteration*/) { stream->replay(recording); }), ElementsAre(5));
}

TEST_F(GraphsOnHopper, GetValidTensorMapsAndMissNoChangeAtAnySize) {
  for (const std::int64_t side : {40, 130}) bind_at_many_sizes(make_image_layers(), side);
  EXPECT_GT(std::exchange(changed_maps, 0), 100);
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    try {
      bind_at_many_sizes(make_random_sized_onnx(seed), 16);
    } catch (const Error& error) {
      // Some sizes do not suit some networks.
      EXPECT_EQ(error.kind(), ErrorKind::invalid) << error.what();
    }
  }
  EXPECT_GT(changed_maps, 0);
}

TEST_F(GraphsOnHopper, PatchOnlyTheLaunchesThatALongerCacheChanges) {
  if (const std::string reason = failure_of([] { nvrtc::version(); }); reason != "no error") GTEST_SKIP() << reason;
  const std::string text = R"(
      g (float[1, 8] x, float[1, total] mask, float[past, 8] cache) => (float[] y, float[] hidden, float[] longer) {
        hidden = Neg(mask)  a = Relu(x)  b = Relu(a)  c = Relu(b)  y = Relu(c)  longer = Concat<axis = 0>(cache, y) })";
  Context context(model_in(OnnxBuilder(text).bytes(), {.device = Device::cuda, .fuse = false, .threads = 1}),
                  {{"cache", "longer"}});
  const auto patches_for = [&](std::int64_t total) {
    driver.patches = 0;
    context.run({{"x", Tensor(DataType::float32, {1, 8})}, {"mask", Tensor(DataType::float32, {1, total})}});
    return driver.patches;
  };
  for (std::int64_t total = 1; total < 6; ++total) patches_for(total);
  // Those of the mask, and of the cache's new row.
  driver.uploads = 0;
  for (std::int64_t total = 6; total < 200; ++total) ASSERT_EQ(patches_for(total), 2) << total;
  EXPECT_EQ(driver.uploads, 200 - 6);
}

TEST_F(GraphsOnHopper, StartAStepBeforeItsOutputsAreMade) {
  if (const std::string reason = failure_of([] { nvrtc::version(); }); reason != "no error") GTEST_SKIP() << reason;
  OnnxBuilder model;
  std::string x = model.input("x", {DataType::float32, {1, 8}});
  const std::string cache = model.input("cache", {DataType::float32, {-1, 8}});
  const std::string longer = model.node("Concat", {cache, model.node("Neg", {x})}, {{"axis", std::int64_t{0}}});
  model.output(longer);
  x = model.node("Add", {x, model.node("ReduceMax", {longer})});
  for (int i = 0; i < 30; ++i) x = model.node("Relu", {x});
  model.output(x);
  Context context(model_in(model.bytes(), {.device = Device::cuda, .fuse = false, .threads = 1}), {{cache, longer}});
  const DeviceMemory memory = gpu->allocate(4096);
  std::size_t started = 0;
  const auto step = [&](std::int64_t offset, const Shape& shape) {
    driver.launches.clear();
    const auto make = [&](const std::vector<Shape>& /*shapes*/) {
      started = driver.launches.size();
      return OutputViews{{DataType::float32, shape, memory.get() + offset, Location::device}};
    };
    context.enqueue_making_outputs({{DataType::float32, {1, 8}, memory.get(), Location::device}}, make, nullptr);
    EXPECT_THAT(driver.launches.back(), testing::Contains(memory.get() + offset));
  };
  for (std::int64_t i = 1; i < 8; ++i) step(256 * i, {1, 8});
  EXPECT_THAT(started, testing::AllOf(testing::Gt(0), testing::Lt(driver.launches.size())));
  const int waits = driver.synchronisations;
  EXPECT_THAT(failure_of([&] { step(256, {1, 9}); }), testing::HasSubstr("its buffer is float32[1,9]"));
  EXPECT_GT(driver.synchronisations, waits) << "the caller may free its inputs now";
  step(512, {1, 8});
  EXPECT_EQ(context.carried(cache).shape(), (Shape{8, 8}));
}

TEST_F(GraphsOnHopper, AreLeftAloneUntilSizesThatChangeMostLaunchesSettle) {
  if (const std::string reason = failure_of([] { nvrtc::version(); }); reason != "no error") GTEST_SKIP() << reason;
  const std::string text = "g (float[rows, 8] x) => (float[] y) { a = Relu(x)  b = Relu(a)  y = Relu(b) }";
  Context context(model_in(OnnxBuilder(text).bytes(), {.device = Device::cuda, .fuse = false, .threads = 1}));
  std::vector<int> patches;
  for (const std::int64_t rows : {9, 8, 7, 7, 7, 7, 7, 6}) {
    driver.patches = 0;
    driver.launches.clear();
    context.run({{"x", Tensor(DataType::float32, {rows, 8})}});
    patches.push_back(driver.patches);
    EXPECT_EQ(driver.launches.size(), 3);
  }
  EXPECT_THAT(patches, ElementsAre(0, 0, 0, 0, 0, 3, 0, 0));
}

TEST_F(GraphsOnHopper, AreCutForNewSizesAndWholeForRepeatedOnes) {
  if (const std::string reason = failure_of([] { nvrtc::version(); }); reason != "no error") GTEST_SKIP() << reason;
  OnnxBuilder model;
  std::string x = model.input("x", {DataType::float32, {1, 8}});
  for (int i = 0; i < 30; ++i) x = model.node("Relu", {x});
  model.output(model.node("Add", {x, model.input("rows", {DataType::float32, {-1, 8}})}));
  Context context(model_in(model.bytes(), {.device = Device::cuda, .fuse = false, .threads = 1}));
  const auto graphs_for = [&](std::int64_t rows) {
    driver.launches.clear();
    driver.graph_launches = 0;
    context.run({{"x", Tensor(DataType::float32, {1, 8})}, {"rows", Tensor(DataType::float32, {rows, 8})}});
    EXPECT_EQ(driver.launches.size(), 31);
    return driver.graph_launches;
  };
  graphs_for(9);
  const int instantiations = driver.instantiations;
  for (int run = 0; run < 3; ++run) graphs_for(9);
  for (const std::int64_t rows : {4, 7, 9, 4}) {
    EXPECT_EQ(graphs_for(rows), 2);
    const FakeDriver::Arguments cut = driver.launches.back();
    EXPECT_EQ(graphs_for(rows), 1);
    EXPECT_EQ(driver.launches.back(), cut);
  }
  EXPECT_EQ(driver.instantiations, instantiations);
}

TEST_F(GraphsOnHopper, KeepACacheOnceAndNarrowFromTheStart) {
  if (const std::string reason = failure_of([] { nvrtc::version(); }); reason != "no error") GTEST_SKIP() << reason;
  OnnxBuilder model;
  const std::string x = model.input("x", {DataType::float32, {-1, 4096}});
  const std::string cache = model.input("cache", {DataType::float32, {-1, 4096}});
  const std::string longer = model.node("Concat", {cache, model.node("Relu", {x})}, {{"axis", std::int64_t{0}}});
  model.output(longer);
  model.output(model.node("MatMul", {longer, model.initializer(Tensor(DataType::float32, {4096, 8}))}));
  const Options options{.device = Device::cuda, .precision = Precision::fp16, .threads = 1};
  Context context(model_in(model.bytes(), options), {{cache, longer}});
  for (int step = 0; step < 4; ++step) context.run({{x, Tensor(DataType::float32, {2, 4096})}});
  // It has room for 80 rows, which a step through the host would take in the arena too.
  constexpr std::size_t bytes = std::size_t{80} * 4096 * 2;
  EXPECT_THAT(driver.allocations, testing::Contains(testing::Pair(testing::_, testing::Ge(bytes))).Times(1));
  EXPECT_THAT(driver.allocations, testing::Each(testing::Pair(testing::_, testing::Lt(2 * bytes))));
}

}  // namespace
}  // namespace inferfuse::cuda
