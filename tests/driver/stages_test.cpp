// What passes between a model's stages stays on the device.
#include "kernels/cuda/toolkit/nvrtc.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

class Handovers : public testing::Test {
 protected:
  static constexpr std::int64_t length = 4096;
  static constexpr std::size_t bytes = length * sizeof(float);

  void SetUp() override {
    if (const std::string reason = failure_of([] { cuda::nvrtc::version(); }); reason != "no error")
      GTEST_SKIP() << reason;
    driver = {};
  }

  /// Only the second run is counted, and it must allocate nothing.
  void run_twice(const char* text, const NamedTensors& inputs) {
    // The stand-in is not thread-safe.
    const Options options{.device = Device::cuda, .kernels = KernelSet::own, .tune = false, .threads = 1};
    Context context(model_in(OnnxBuilder(text).bytes(), options));
    context.run(inputs);
    driver.bytes_uploaded = driver.bytes_downloaded = 0;
    driver.allocations_left = 0;
    context.run(inputs);
  }

  FakeDriver& driver = fake_driver();
  Tensor x{DataType::float32, {length}};
};

TEST_F(Handovers, BringOnlyTheAnswerToTheHost) {
  run_twice(R"(g (float[4096] x, int64[1] shape) => (float[] y) { a = Exp(x)  b = Reshape(a, shape)  y = Neg(b) })",
            {{"x", x}, {"shape", make_integers({1}, {length})}});
  EXPECT_EQ(driver.bytes_uploaded, bytes + sizeof(std::int64_t));
  EXPECT_EQ(driver.bytes_downloaded, bytes + sizeof(std::int64_t));
}

TEST_F(Handovers, KeepALoopsStateOnTheDevice) {
  constexpr std::int64_t trips = 50;
  run_twice(R"(g (float[4096] x, int64 n) => (float[] y) {
                 y = Loop(n, , x) <body = b (int64 i, bool go, float[] p) => (bool go, float[] q) { q = Neg(p) }> })",
            {{"x", x}, {"n", make_integers({}, {trips})}});
  EXPECT_LE(driver.bytes_uploaded, bytes + (trips + 2) * sizeof(std::int64_t));
  EXPECT_EQ(driver.bytes_downloaded, bytes + sizeof(std::int64_t));
}

}  // namespace
}  // namespace inferfuse
