// Faults of the GPU and of its libraries. Each is named, and leaves the model usable.

#include <gmock/gmock.h>

#include "graph/tensors/element.h"
#include "kernels/cuda/toolkit/library.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Options gpu_alone{.device = Device::cuda, .tune = false, .fallback = false};

TEST(SharedLibrary, SaysWhetherItIsMissingOrTooOld) {
  EXPECT_THAT(failure_of([] { cuda::SharedLibrary("NVRTC", {"libnvrtc.so.0"}); }),
              HasSubstr("NVRTC (libnvrtc.so.0) is not installed"));
  EXPECT_THAT(failure_of([] { cuda::SharedLibrary("NVRTC", {"libc.so.6"}).find<void*>("nvrtcVersion"); }),
              HasSubstr("NVRTC is too old: it lacks nvrtcVersion"));
}

TEST(FaultsOnGpu, RunningOutOfMemoryFailsOnlyThatRun) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  // 200 tensors of N x N are alive at once.
  OnnxBuilder builder;
  const std::string x = builder.input("x", {DataType::float32, {-1, 1}});
  std::vector<std::string> squares{builder.node("Add", {x, builder.node("Transpose", {x})})};
  while (squares.size() < 200) squares.push_back(builder.node("Softmax", {squares.back()}));
  std::string y = squares.back();
  for (; !squares.empty(); squares.pop_back()) y = builder.node("Softmax", {builder.node("Add", {y, squares.back()})});
  builder.output(builder.node("ReduceMax", {y}));

  const Model model = model_in(builder.bytes(), gpu_alone);
  Context context(model);
  const auto run = [](Context& in, std::int64_t size) {
    return to_doubles(in.run({{"x", Tensor(DataType::float32, {size, 1})}}).begin()->second);
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(run(context, 4), ElementsAre(testing::DoubleNear(0.25, 1e-6)));
    // That is 1.3 TB.
    EXPECT_THAT(failure_of([&] { run(context, 40'000); }), HasSubstr("out of memory"));
  }
  Context another(model);
  EXPECT_THAT(run(another, 8), ElementsAre(testing::DoubleNear(0.125, 1e-6)));
}

TEST(FaultsOnGpu, AScatterOutsideItsAxisFailsOnlyThatRun) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const OnnxBuilder builder("g (float[3] x, int64[1,1] i, float[1] u) => (float[3] y) { y = ScatterND(x, i, u) }");
  Context context(model_in(builder.bytes(), gpu_alone));
  const auto put = [&](std::int64_t index) {
    const NamedTensors inputs{{"x", Tensor(DataType::float32, {3})},
                              {"i", make_integers({1, 1}, {index})},
                              {"u", make_tensor(DataType::float32, {1}, {7})}};
    return to_doubles(context.run(inputs).at("y"));
  };
  for (const std::int64_t index : Shape{3, -4, std::int64_t{1} << 32})
    EXPECT_THAT(failure_of([&] { put(index); }), HasSubstr("index"));
  EXPECT_THAT(put(-1), ElementsAre(0, 0, 7));
}

}  // namespace
}  // namespace inferfuse
