// When the libraries are asked, and what happens without them. Also what becomes of streams in a graph.

#include "inferfuse/kernels.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

const std::string product = "g (float[64,64] a, float[64,64] b) => (float[64,64] y) { y = MatMul(a, b) }";
const std::string wide_product = "g (double[4,4] a, double[4,4] b) => (double[4,4] y) { y = MatMul(a, b) }";

class WithFakeLibraries : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = failure_of([] { cuda::nvrtc::version(); }); reason != "no error")
      GTEST_SKIP() << reason;
    // Choices are remembered by the GPU's name, and compiled kernels are not.
    driver = {.gpu_name = engine.path().string()};
  }

  Options on_gpu(Options options = {}) {
    options.device = Device::cuda;
    options.threads = 1;
    return log.with(options);
  }

  Model load(const std::string& text, const Options& options = {}) {
    return model_in(OnnxBuilder(text).bytes(), on_gpu(options));
  }

  static std::string kernel_of(const Model& model) {
    Context context(model);
    context.warm_up();
    return context.kernels().at(0).implementation;
  }

  FakeDriver& driver = fake_driver();
  LogBook log;
  TemporaryModel engine{""};
};

TEST_F(WithFakeLibraries, OnlyTuningAsksThem) {
  kernel_of(load(product, {.tune = false}));
  EXPECT_EQ(driver.library_questions, 0);
  // It is faster, but not by enough.
  driver.library_milliseconds = 0.995;
  const Model tuned = load(product);
  const std::string winner = kernel_of(tuned);
  EXPECT_THAT(winner, Not(StartsWith("cublaslt")));
  EXPECT_GT(std::exchange(driver.library_questions, 0), 0);

  tuned.save_engine(engine.path());
  EXPECT_EQ(kernel_of(load(product)), winner);
  EXPECT_EQ(kernel_of(Model(engine.path(), on_gpu())), winner);
  EXPECT_EQ(driver.library_questions, 0);
}

TEST_F(WithFakeLibraries, AChoiceOfTheirsOutlivesThem) {
  driver.library_milliseconds = 0.5;
  const Model tuned = load(product);
  EXPECT_EQ(kernel_of(tuned), "cublaslt fused #1");
  tuned.save_engine(engine.path());

  const std::size_t version = std::exchange(driver.library_version, 110000);
  {
    const EmptyCache cache;
    EXPECT_THAT(kernel_of(Model(engine.path(), on_gpu())), Not(StartsWith("cublaslt")));
    EXPECT_TRUE(cache.is_untouched());
    EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr("doing without 'cublaslt"), HasSubstr("11.0 is too old"))));
  }
  EXPECT_THAT(kernel_of(load(product)), Not(StartsWith("cublaslt")));
  driver.library_version = version;
  EXPECT_EQ(kernel_of(load(product)), "cublaslt fused #1");
}

TEST_F(WithFakeLibraries, AsRivalsAreTunedAndRunWithoutACapture) {
  driver.library_milliseconds = 0.5;
  const std::string layers = R"(g (float[64,64] a, float[64,64] b) => (float[64,64] y) {
    s = Softmax(a)  p = MatMul(s, b)  y = Softmax(p) })";
  Context context(load(layers));
  context.warm_up();
  EXPECT_EQ(context.kernels().at(1).implementation, "cublaslt fused #1");

  // The graph after the library's launch takes the caller's output.
  constexpr std::int64_t bytes = 64 * 64 * 4;
  const cuda::DeviceMemory memory = cuda::Gpu::open(0)->allocate(2 * bytes);
  const TensorView<const void> input{DataType::float32, {64, 64}, memory.get(), Location::device};
  driver.launches.clear();
  context.run({input, input}, {{DataType::float32, {64, 64}, memory.get() + bytes, Location::device}});
  ASSERT_EQ(driver.launches.size(), 3);
  EXPECT_THAT(driver.launches[2], testing::Contains(memory.get() + bytes));
  EXPECT_EQ(driver.captures, 0);
}

TEST_F(WithFakeLibraries, TheirAbsenceIsAnErrorOnlyIfTheyWereAskedFor) {
  driver.library_version = 110000;
  kernel_of(load(product));
  EXPECT_THAT(log.lines, IsEmpty());
  const Options baseline{.kernels = KernelSet::libraries};
  EXPECT_THAT(failure_of([&] { kernel_of(load(product, baseline)); }), HasSubstr("cuBLASLt 11.0 is too old"));
  const std::string convolution = "g (float[1,4,8,8] x, float[4,4,3,3] w) => (float[1,4,6,6] y) { y = Conv(x, w) }";
  EXPECT_THAT(failure_of([&] { kernel_of(load(convolution, baseline)); }), HasSubstr("cuDNN is too old"));
  EXPECT_THAT(kernel_of(load(wide_product)), AllOf(StartsWith("host"), HasSubstr("cuBLASLt 11.0 is too old")));
}

TEST_F(WithFakeLibraries, WhatTheyRefuseGoesToOursOrTheHost) {
  EXPECT_THAT(kernel_of(load(wide_product, {.tune = false, .fallback = false})), StartsWith("cublaslt"));
  driver.library_refuses = true;
  EXPECT_THAT(kernel_of(load(product, {.kernels = KernelSet::libraries, .tune = false})), StartsWith("tiled"));
  EXPECT_THAT(failure_of([&] { kernel_of(load(wide_product, {.fallback = false})); }), HasSubstr("has no algorithm"));

  const Tensor ones = make_tensor(DataType::float64, {4, 4}, std::vector(16, 1.));
  EXPECT_THAT(to_doubles(only(Context(load(wide_product)).run({{"a", ones}, {"b", ones}}))), testing::Each(4));
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("run on the host")));
}

TEST_F(WithFakeLibraries, NewPointersNeedNoNewGraph) {
  Context context(load(product, {.kernels = KernelSet::libraries, .tune = false}));
  context.warm_up();
  const auto in_arena = std::exchange(driver.launches, {});
  const int instantiations = driver.instantiations;
  constexpr std::int64_t bytes = 64 * 64 * 4;
  const cuda::DeviceMemory memory = cuda::Gpu::open(0)->allocate(2 * bytes);
  const TensorView<const void> input{DataType::float32, {64, 64}, memory.get(), Location::device};
  context.run({input, input}, {{DataType::float32, {64, 64}, memory.get() + bytes, Location::device}});
  EXPECT_EQ(driver.launches, in_arena);
  EXPECT_EQ(driver.instantiations, instantiations);
}

TEST_F(WithFakeLibraries, NeverMeetACallersCapture) {
  Context context(load(product, {.kernels = KernelSet::libraries, .tune = false}));
  context.warm_up();
  const auto own = std::exchange(driver.launches, {});
  const Tensor x(DataType::float32, {64, 64});
  Tensor y(DataType::float32, {64, 64});
  const TensorView<const void> input{x.type(), x.shape(), x.bytes().data()};
  driver.capturing = &context;
  context.enqueue({input, input}, {{y.type(), y.shape(), y.bytes().data()}}, driver.capturing);
  EXPECT_EQ(driver.launches, own);
  EXPECT_THAT(driver.library_streams, ElementsAre(Not(driver.capturing), Not(driver.capturing)));
}

TEST_F(WithFakeLibraries, NeverMeetTheCaptureOfALayer) {
  const cuda::DeviceMemory memory = cuda::Gpu::open(0)->allocate(4096);
  Layer layer({.product = LayerDescriptor::Product::gemm,
               .input = {DataType::float16, {16, 16}},
               .weights = {DataType::float16, {16, 16}, {1, 16}},
               .output = {DataType::float16}},
              {}, {.kernels = KernelSet::libraries, .tune = false, .threads = 1});
  driver.launches.clear();
  driver.library_streams.clear();
  driver.capturing = &layer;
  std::byte* start = memory.get();
  layer.enqueue({.input = start, .output = start + 512, .weights = start + 1024, .workspace = start + 2048}, &layer);
  EXPECT_THAT(driver.launches, testing::Contains(testing::Contains(start)));
  EXPECT_THAT(driver.library_streams, ElementsAre(Not(driver.capturing)));
}

TEST_F(WithFakeLibraries, BranchesRunSideBySideWhereThatMeasuresFaster) {
  const std::string branches = "g (float[8] x) => (float[8] y, float[8] z) { y = Neg(x) z = Softmax(x) }";
  const auto milliseconds = [&](const Model& model) {
    return Context(model).time({{"x", Tensor(DataType::float32, {8})}}, 1).at(0);
  };
  const double serial = milliseconds(load(branches, {.tune = false}));
  const Model tuned = load(branches);
  EXPECT_EQ(milliseconds(tuned), serial - 1);
  tuned.save_engine(engine.path());
  EXPECT_EQ(milliseconds(Model(engine.path(), on_gpu({.tune = false}))), serial - 1);
  setenv("INFERFUSE_ONE_STREAM", "1", 1);
  EXPECT_EQ(milliseconds(load(branches)), serial);
  unsetenv("INFERFUSE_ONE_STREAM");
}

}  // namespace
}  // namespace inferfuse
