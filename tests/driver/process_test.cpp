// What ends a process's use of the GPU, and what only ends a call.

#include <sys/wait.h>
#include <unistd.h>

#include "inferfuse/c_api.h"
#include "inferfuse/interrupt.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

const Options one_thread_on_gpu{.device = Device::cuda, .threads = 1};

class ProcessOnFakeDriver : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = failure_of([] { cuda::nvrtc::version(); }); reason != "no error")
      GTEST_SKIP() << reason;
    driver = {};
  }

  void TearDown() override {
    EXPECT_THAT(driver.allocations, testing::IsEmpty());
    driver = {};
  }

  FakeDriver& driver = fake_driver();
  const std::string rectifier = OnnxBuilder("g (float[2] x) => (float[2] y) { y = Relu(x) }").bytes();
};

TEST_F(ProcessOnFakeDriver, OnlyAStickyErrorLosesTheDevice) {
  Context context(model_in(rectifier, one_thread_on_gpu));
  context.warm_up();
  // An illegal address, a watchdog's timeout, a failed launch and a fault of the memory.
  for (const int error : {700, 702, 719, 214}) {
    driver.error_of_waits = error;
    EXPECT_THAT(failure_of([&] { context.warm_up(); }), AllOf(StartsWith("5: "), HasSubstr("only a new process")));
  }
  // No memory, and too many registers.
  for (const int error : {2, 701}) {
    driver.error_of_waits = error;
    EXPECT_THAT(failure_of([&] { context.warm_up(); }), StartsWith("1: "));
  }
}

TEST_F(ProcessOnFakeDriver, CHasAStatusForALostDevice) {
  inferfuse_model* model = nullptr;
  inferfuse_context* context = nullptr;
  ASSERT_EQ(inferfuse_model_from_memory(rectifier.data(), rectifier.size(), nullptr, &model, nullptr), INFERFUSE_OK);
  ASSERT_EQ(inferfuse_context_create(model, &context, nullptr), INFERFUSE_OK);
  std::array<float, 2> values{};
  const inferfuse_tensor input{values.data(), INFERFUSE_FLOAT32, INFERFUSE_HOST, 1, {2}};
  inferfuse_tensor output{};
  driver.error_of_waits = 700;
  EXPECT_EQ(inferfuse_run(context, &input, 1, &output, 1, nullptr), INFERFUSE_DEVICE_LOST);
  inferfuse_context_destroy(context);
  inferfuse_model_destroy(model);
}

TEST_F(ProcessOnFakeDriver, AForkedChildIsToldWhyItHasNoGpu) {
  const Model model = model_in(rectifier, one_thread_on_gpu);
  Context context(model);
  context.warm_up();
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    const auto is_told = AllOf(StartsWith("5: "), HasSubstr("fork"));
    EXPECT_THAT(failure_of([&] { context.warm_up(); }), is_told);
    EXPECT_THAT(failure_of([&] { const Context another(model); }), is_told);
    EXPECT_THAT(failure_of([&] { model_in(rectifier, one_thread_on_gpu); }), is_told);
    EXPECT_EQ(model_in(rectifier, {}).device_name(), "cpu");
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(failure_of([&] { context.warm_up(); }), "no error");
}

TEST_F(ProcessOnFakeDriver, TuningCanBeGivenUpAndBegunAgain) {
  const EmptyCache cache;
  int steps = 0;
  Options options = one_thread_on_gpu;
  options.progress = [&](std::string_view task, std::int64_t, std::int64_t) {
    if (task != "tuning") return;
    ++steps;
    // Longer than the time between two polls.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  Context context(model_in(
      OnnxBuilder("g (float[16,16] a, float[16,16] b) => (float[16,16] y) { y = MatMul(a, b) }").bytes(), options));
  {
    const Interruptible scope([&] {
      if (steps > 0) throw std::range_error("too late");
    });
    EXPECT_THROW(context.warm_up(), std::range_error);
  }
  EXPECT_EQ(steps, 1);
  context.warm_up();
  EXPECT_GT(steps, 2);
}

}  // namespace
}  // namespace inferfuse
