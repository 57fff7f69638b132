#include <bit>

#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "runtime/backends/cuda/device_store.h"
#include "runtime/backends/cuda/verdict.h"
#include "runtime/engines/engine_file.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// The stand-in is not thread-safe.
const Options on_gpu{.device = Device::cuda, .threads = 1};
const std::string rectifier = "g (float[N,2] x) => (float[N,2] y) { t = Neg(x) y = Relu(t) }";

class OnFakeDriver : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = failure_of([] { cuda::nvrtc::version(); }); reason != "no error")
      GTEST_SKIP() << reason;
    driver = {};
    memory = cuda::Gpu::open(0)->allocate(4096);
  }

  void TearDown() override {
    memory.reset();
    EXPECT_THAT(driver.allocations, IsEmpty());
  }

  /// Enqueues the rectifier from one offset in `memory` to another.
  void enqueue(Context& context, int from, int to, void* stream = nullptr) const {
    driver.launches.clear();
    context.enqueue({{DataType::float32, {1, 2}, at(from), Location::device}},
                    {{DataType::float32, {1, 2}, at(to), Location::device}}, stream);
  }

  /// Does what a kernel of the latest run would. Flag 0 is for a bad index, and 1 is the alarm.
  void raise_flag(int flag) const { static_cast<int*>(const_cast<void*>(driver.launches.at(0)[0]))[flag] = 1; }

  const void* place(int offset) const { return at(offset); }
  std::byte* at(int offset) const { return memory.get() + offset; }

  FakeDriver& driver = fake_driver();
  cuda::DeviceMemory memory;
  TemporaryModel engine{""};
};

TEST_F(OnFakeDriver, NewPointersReachTheKernelsWithoutANewGraphOrAllocation) {
  Options options = on_gpu;
  options.fuse = false;
  Context context(model_in(OnnxBuilder(rectifier).bytes(), options));
  context.warm_up({{1, 2}});
  const int instantiations = driver.instantiations;
  const auto allocations = driver.allocations;
  const auto in_arena = driver.launches;
  for (const int offset : {0, 512, 0}) {
    enqueue(context, offset, offset + 256);
    EXPECT_THAT(driver.launches, ElementsAre(Contains(place(offset)), Contains(place(offset + 256))));
  }
  enqueue(context, 4, 260);
  EXPECT_EQ(driver.launches, in_arena);

  enqueue(context, 0, 256);
  driver.launches.clear();
  context.warm_up({{1, 2}});
  EXPECT_EQ(driver.launches, in_arena);
  EXPECT_EQ(driver.instantiations, instantiations);
  EXPECT_EQ(driver.allocations, allocations);
}

TEST_F(OnFakeDriver, OnlyAGpuThatNvrtcDoesNotKnowGetsPtx) {
  const auto targets_for = [&](int architecture) {
    driver.architecture = architecture;
    driver.ptx_targets.clear();
    Context context(model_in(OnnxBuilder(rectifier).bytes(), on_gpu));
    enqueue(context, 0, 256);
    EXPECT_THAT(driver.launches, testing::SizeIs(1));
    return driver.ptx_targets;
  };
  EXPECT_THAT(targets_for(86), IsEmpty());
  // No GPU has these numbers. Hopper's own instructions must not reach the one after it.
  EXPECT_THAT(targets_for(91), ElementsAre(".target sm_90"));
  EXPECT_THAT(targets_for(990), ElementsAre(".target sm_" + std::to_string(cuda::nvrtc::nearest_architecture(990))));
}

TEST_F(OnFakeDriver, OnlyHopperWarnsOfAnNvrtcThatSerialisesWgmma) {
  for (const char* version : {"12.4", "12.8"}) EXPECT_TRUE(cuda::serialises_wgmma(version)) << version;
  for (const char* version : {"12.9", "12.10", "13.0"}) EXPECT_FALSE(cuda::serialises_wgmma(version)) << version;
  for (const int architecture : {80, 90}) {
    driver.architecture = architecture;
    LogBook book;
    model_in(OnnxBuilder(rectifier).bytes(), book.with(on_gpu));
    const bool is_slow = architecture == 90 && cuda::serialises_wgmma(cuda::nvrtc::version());
    EXPECT_THAT(book.lines, Contains(HasSubstr("12.9 and later")).Times(is_slow ? 1 : 0));
  }
}

TEST_F(OnFakeDriver, OnlyAChangeOfStreamWaitsForEarlierWork) {
  Context context(model_in(OnnxBuilder(rectifier).bytes(), on_gpu));
  enqueue(context, 0, 256);
  enqueue(context, 0, 256);
  EXPECT_EQ(driver.event_waits, 0);
  enqueue(context, 0, 256, &context);
  EXPECT_EQ(driver.event_waits, 1);
}

TEST_F(OnFakeDriver, ABadIndexIsKeptForWaitAcrossARun) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    Options options = on_gpu;
    options.precision = precision;
    Context context(model_in(OnnxBuilder(rectifier).bytes(), options));
    enqueue(context, 0, 256);
    raise_flag(0);
    context.run({{"x", Tensor(DataType::float32, {1, 2})}});
    EXPECT_THAT(failure_of([&] { context.wait(); }), HasSubstr("out of range"));
    EXPECT_EQ(failure_of([&] { context.wait(); }), "no error");
  }
}

TEST_F(OnFakeDriver, AnEnqueueSeesAnEarlierAlarmAndOnlyThenWaits) {
  Options options = on_gpu;
  options.precision = Precision::fp16;
  LogBook book;
  Context context(model_in(OnnxBuilder(rectifier).bytes(), book.with(options)));
  const auto waits = [&] {
    driver.synchronisations = driver.copies = 0;
    enqueue(context, 0, 256);
    EXPECT_EQ(driver.copies, 0);
    return driver.synchronisations > 0;
  };
  enqueue(context, 0, 256);
  EXPECT_FALSE(waits());
  raise_flag(1);
  EXPECT_TRUE(waits());
  EXPECT_TRUE(waits());
  EXPECT_THAT(book.lines, ElementsAre(HasSubstr("enqueued work has overflowed")));
  EXPECT_THAT(failure_of([&] { context.wait(); }), HasSubstr("overflowed"));
  context.wait();
  EXPECT_FALSE(waits());
}

TEST_F(OnFakeDriver, ACaptureNeedsAWarmContextAndKeepsItsMemory) {
  Context context(model_in(OnnxBuilder(rectifier).bytes(), on_gpu));
  driver.capturing = &context;
  EXPECT_THAT(failure_of([&] { enqueue(context, 0, 256, driver.capturing); }), HasSubstr("warmed up"));
  context.warm_up({{1, 2}});
  context.warm_up({{100, 2}});
  const auto allocations = driver.allocations;
  enqueue(context, 0, 256, driver.capturing);
  EXPECT_THAT(driver.launches, ElementsAre(testing::IsSupersetOf({place(0), place(256)})));
  EXPECT_EQ(driver.allocations, allocations);
  context.warm_up({{10000, 2}});
  EXPECT_THAT(driver.allocations, testing::IsSupersetOf(allocations));
}

TEST_F(OnFakeDriver, TheMemoryLimitCoversAllContextsAndFailsOnlyThatRun) {
  Options options = on_gpu;
  options.memory_limit = 250000;
  const Model model = model_in(OnnxBuilder(rectifier).bytes(), options);
  Context second(model);
  const auto warm_second = [&] { second.warm_up({{10000, 2}}); };
  {
    Context first(model);
    first.warm_up({{10000, 2}});
    EXPECT_THAT(failure_of(warm_second), HasSubstr("would pass the memory limit of 250000"));
  }
  EXPECT_EQ(failure_of(warm_second), "no error");
}

TEST_F(OnFakeDriver, AnyAllocationMayFailAndLeavesTheModelUsable) {
  const OnnxBuilder scaler("g (float[N,2] x) => (float[N,2] y) <float[2] w = {1, 2}> { t = Softmax(x) y = Mul(t, w) }");
  for (int allowed = 0;; ++allowed) {
    const Model model = model_in(scaler.bytes(), on_gpu);
    Context context(model);
    const auto run = [&] { context.run({{"x", Tensor(DataType::float32, {3, 2})}}); };
    driver.allocations_left = allowed;
    const std::string failure = failure_of(run);
    driver.allocations_left = FakeDriver{}.allocations_left;
    if (failure == "no error") {
      EXPECT_GE(allowed, 2) << "the weights and the arena need one each";
      break;
    }
    ASSERT_THAT(failure, HasSubstr("while allocating"));
    EXPECT_EQ(failure_of(run), "no error") << "after " << allowed << " allocations";
  }
}

TEST_F(OnFakeDriver, AnOldDriverIsNamedAndLeavesTheCpu) {
  driver.is_outdated = true;
  EXPECT_THAT(failure_of([] { model_in(OnnxBuilder(rectifier).bytes(), on_gpu); }),
              HasSubstr("the NVIDIA driver supports CUDA 11"));
  EXPECT_EQ(model_in(OnnxBuilder(rectifier).bytes(), {}).device_name(), "cpu");
}

TEST_F(OnFakeDriver, RivalsAreCompiledInBatchesAndTheWinnerAlone) {
  const std::string product =
      OnnxBuilder("g (float[64,64] a, float[64,64] b) => (float[64,64] y) { y = MatMul(a, b) }").bytes();
  // Choices are remembered by the GPU's name.
  driver.gpu_name = engine.path().string();
  const auto functions_of_a_start = [&] {
    driver.functions.clear();
    Context(model_in(product, {.device = Device::cuda, .kernels = KernelSet::own, .threads = 1})).warm_up();
    return driver.functions;
  };
  const std::vector<std::string> tuned = functions_of_a_start();
  EXPECT_THAT(tuned, Contains("tiled_kernel1"));
  EXPECT_EQ(tuned.back(), "tiled_kernel");
  EXPECT_THAT(functions_of_a_start(), ElementsAre("tiled_kernel"));
}

/// For a kernel without tensor maps.
bool releases_at_once(const FakeDriver::Arguments& arguments) {
  return std::bit_cast<std::array<std::int32_t, 2>>(arguments[2])[1] != 0;
}

TEST_F(OnFakeDriver, TheFasterReleaseIsFoundAndRemembered) {
  const std::string product =
      OnnxBuilder("g (float[64,64] a, float[64,64] b) => (float[64,64] y) { y = MatMul(a, b) }").bytes();
  const auto starts_releasing_at_once = [&](const std::string& gpu_name) {
    driver.gpu_name = engine.path().string() + gpu_name;
    Context(model_in(product, {.device = Device::cuda, .kernels = KernelSet::portable, .threads = 1})).warm_up();
    return releases_at_once(driver.launches.back());
  };
  driver.architecture = 90;
  driver.graph_milliseconds = [](const FakeDriver::Arguments& last) { return releases_at_once(last) ? 0.003 : 0.002; };
  EXPECT_FALSE(starts_releasing_at_once("first"));
  driver.graph_milliseconds = [](const FakeDriver::Arguments& last) { return releases_at_once(last) ? 0.002 : 0.003; };
  EXPECT_FALSE(starts_releasing_at_once("first"));
  EXPECT_TRUE(starts_releasing_at_once("second"));
}

TEST_F(OnFakeDriver, OnlyFavouritesAreCompiledOnceTheTimeIsUp) {
  const auto kernel = [](int number) {
    return cuda::Kernel{.family = "idle",
                        .source = fmt::format("extern \"C\" __global__ void idle_kernel() {{}} // {}", number)};
  };
  const auto refusals = [&](int seconds) {
    cuda::DeviceStore store(cuda::Gpu::open(0), cuda::DiskCache::standard(), on_gpu);
    std::vector<std::string> reasons;
    // The last is a runner-up in one task, and the favourite of another.
    const cuda::OnTrial on_trial{{{1, 0}, {2, 1}, {3, 1}}, seconds};
    for (const cuda::LoadedKernel& loaded : store.load({kernel(0), kernel(1), kernel(2), kernel(1)}, on_trial))
      reasons.push_back(loaded.refusal);
    return reasons;
  };
  EXPECT_THAT(refusals(0), ElementsAre("", "", HasSubstr("no time"), ""));
  EXPECT_THAT(refusals(3600), testing::Each(""));
}

TEST_F(OnFakeDriver, AnEngineNeedsNoCompilingOrTuning) {
  const std::string product =
      OnnxBuilder("g (float[64,64] a, float[64,64] b) => (float[64,64] y) { y = MatMul(a, b) }").bytes();
  for (const bool tune : {false, true}) {
    Options options = on_gpu;
    options.tune = tune;
    const Model built = model_in(product, options);
    Context(built).warm_up();
    built.save_engine(engine.path());
    const KernelArchive kernels = read_engine(importer::FileBytes::open(engine.path())).kernels;
    EXPECT_EQ(kernels.code.size(), 1);
    ASSERT_EQ(kernels.choices.size(), 1);

    const EmptyCache cache;
    LogBook log;
    driver.instantiations = 0;
    const Model loaded(engine.path(), log.with(on_gpu));
    Context context(loaded);
    context.warm_up();
    EXPECT_EQ(context.kernels().at(0).implementation, cuda::Verdict::from_text(kernels.choices.begin()->second).name);
    EXPECT_EQ(driver.instantiations, 1);
    EXPECT_THAT(log.lines, IsEmpty());
    const std::string before = contents_of(engine.path());
    loaded.save_engine(engine.path());
    EXPECT_EQ(contents_of(engine.path()), before);
    EXPECT_TRUE(cache.is_untouched());
  }
}

TEST_F(OnFakeDriver, AnEngineCompilesWhatDoesNotFitAndSaysWhy) {
  const Model built = model_in(OnnxBuilder(rectifier).bytes(), on_gpu);
  Context(built).warm_up({{1, 2}});
  built.save_engine(engine.path());
  const auto log_for = [&](std::int64_t rows) {
    LogBook log;
    Context(Model(engine.path(), log.with(on_gpu))).warm_up({{rows, 2}});
    return log.lines;
  };
  EXPECT_THAT(log_for(10000), ElementsAre(HasSubstr("built for other shapes")));
  driver.refusals = 1;
  EXPECT_THAT(log_for(1), ElementsAre(HasSubstr("compiling a kernel of the engine again")));
  driver.gpu_name = "A30";
  EXPECT_THAT(log_for(10000), ElementsAre(HasSubstr("built for another GPU (A100)")));
}

}  // namespace
}  // namespace inferfuse
