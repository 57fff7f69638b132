#include <gmock/gmock.h>

#include <cstdlib>

#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"
#include "tests/kernels/cuda/kernel_cases.h"

namespace inferfuse::cuda {
namespace {

Target with_arithmetic(Target target, Arithmetic arithmetic) {
  using enum Arithmetic;
  target.narrow = arithmetic == fp16 ? DataType::float16 : arithmetic == bf16 ? DataType::bfloat16 : DataType::float32;
  target.tf32 = arithmetic == tf32;
  if (arithmetic == portable) target.architecture = 80;
  target.breadth = 10000;
  return target;
}

Trial make_trial(TestGraph& test, std::string name, const Target& target, double tolerance, bool fuse = true) {
  std::vector<Tensor> expected = evaluate(test.graph, test.inputs);
  return {std::move(name), plan(test.graph, target, fuse), target, test.inputs, std::move(expected), tolerance};
}

class Kernels : public testing::TestWithParam<KernelCase> {
 protected:
  static Schedule schedule_for(const Target& target) {
    TestGraph test;
    test.graph.set_outputs(GetParam().build(test));
    return plan(test.graph, target);
  }
};

TEST_P(Kernels, AreChosenAndCompile) {
  const Target target = with_arithmetic({}, GetParam().arithmetic);
  const Schedule schedule = schedule_for(target);
  EXPECT_THAT(families(schedule), testing::Contains(GetParam().family));
  if (const std::string reason = why_no_compiler(); !reason.empty()) GTEST_SKIP() << reason;
  expect_compiles(schedule, target, setting("INFERFUSE_TEST_CANDIDATES", 3));

  const Target ampere = with_arithmetic({80, 108, 164 * 1024}, GetParam().arithmetic);
  expect_compiles(schedule_for(ampere), ampere, 1);
}

INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::ValuesIn(kernel_cases()),
                         [](const auto& entry) { return entry.param.name; });

TEST(OnGpu, KernelsMatchTheReference) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const char* chosen = std::getenv("INFERFUSE_TEST_FAMILIES");
  std::vector<Trial> trials;
  for (const KernelCase& entry : kernel_cases()) {
    if (chosen != nullptr && std::string_view(chosen).find(entry.family) == std::string_view::npos) continue;
    // Planning for a tiny GPU makes each block of a small problem work through many tiles.
    for (const bool tiny : {false, true}) {
      Target target = with_arithmetic(Gpu::open(0)->target(), entry.arithmetic);
      if (tiny) target.multiprocessors = 4;
      TestGraph test;
      test.graph.set_outputs(entry.build(test));
      trials.push_back(make_trial(test, entry.name + (tiny ? " on a tiny GPU" : ""), target, entry.tolerance));
    }
  }
  expect_right_on_gpu(trials, setting("INFERFUSE_TEST_CANDIDATES", 12));
}

TEST(OnGpu, RandomGraphsMatchTheReference) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const Target gpu = Gpu::open(0)->target();
  std::vector<Trial> trials;
  for (std::uint32_t seed = 0; seed < setting("INFERFUSE_TEST_GRAPHS", 100); ++seed) {
    TestGraph test(seed);
    build_random_graph(test);
    const bool narrow = seed % 3 > 0;
    const Target target = with_arithmetic(gpu, narrow ? Arithmetic::fp16 : Arithmetic::fp32);
    trials.push_back(make_trial(test, "seed " + std::to_string(seed), target, narrow ? 2e-2 : 1e-4, seed % 5 > 0));
  }
  expect_right_on_gpu(trials, 1);
}

}  // namespace

}  // namespace inferfuse::cuda
