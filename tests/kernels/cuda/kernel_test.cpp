#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <ranges>
#include <sstream>

#include "graph/expressions/float8.h"
#include "graph/support/fail.h"
#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"
#include "tests/fixtures/shard.h"
#include "tests/kernels/cuda/kernel_cases.h"

namespace inferfuse::cuda {
namespace {

Target with_arithmetic(Target target, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::portable) target.architecture = std::min(target.architecture, 80);
  target.breadth = 10000;
  return with_precision(target, arithmetic);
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

  for (const Target& older : {Target{80, 108, 164 * 1024}, Target{75, 40, 64 * 1024}}) {
    const Target allowed = with_arithmetic(older, GetParam().arithmetic);
    expect_compiles(schedule_for(allowed), allowed, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::ValuesIn(kernel_cases()),
                         [](const auto& entry) { return entry.param.name; });

std::int64_t input_elements(const KernelCase& entry) {
  TestGraph test;
  entry.build(test);
  std::int64_t count = 0;
  for (const Tensor& input : test.inputs) count += input.size();
  return count;
}

/// Up to `most` cases of each family in a list with commas between, those with the smallest inputs first.
std::vector<KernelCase> cases_of(const std::string& family_list, std::size_t most) {
  std::vector<KernelCase> chosen;
  std::istringstream list(family_list);
  for (std::string family; std::getline(list, family, ',');) {
    std::multimap<std::int64_t, KernelCase> by_size;
    for (const KernelCase& entry : kernel_cases()) {
      if (entry.family == family) by_size.emplace(input_elements(entry), entry);
    }
    if (by_size.empty()) invalid("no case has the family '{}'", family);
    std::ranges::copy(by_size | std::views::values | std::views::take(most), std::back_inserter(chosen));
  }
  return chosen;
}

TEST(KernelCases, AreSelectedByWholeNamesOfFamilies) {
  const auto is_of = [](const char* family) { return testing::Field(&KernelCase::family, family); };
  EXPECT_THAT(cases_of("mma_attention,sliding_stem", 1),
              testing::ElementsAre(is_of("mma_attention"), is_of("sliding_stem")));
  EXPECT_THROW(cases_of("sliding", 1), Error);
}

TEST(OnGpu, KernelsMatchTheReference) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const char* chosen = std::getenv("INFERFUSE_TEST_FAMILIES");
  const Target gpu = Gpu::open(0)->target();
  std::vector<Trial> trials;
  std::size_t item = 0;
  for (const KernelCase& entry :
       chosen != nullptr ? cases_of(chosen, setting("INFERFUSE_TEST_CASES", 1000)) : kernel_cases()) {
    if (!is_in_shard(item++)) continue;
    // Planning for a tiny GPU makes each block of a small problem work through many tiles.
    for (const bool tiny : {false, true}) {
      Target target = with_arithmetic(gpu, entry.arithmetic);
      if (tiny) target.multiprocessors = 4;
      TestGraph test;
      test.graph.set_outputs(entry.build(test));
      trials.push_back(make_trial(test, entry.name + (tiny ? " on a tiny GPU" : ""), target, entry.tolerance));
    }
  }
  expect_right_on_gpu(trials, setting("INFERFUSE_TEST_CANDIDATES", 12));
}

/// The assembler packs four codes to a word in a way of its own.
TEST(OnGpu, Float8CodesKeepToTheirBytes) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  Target target = Gpu::open(0)->target();
  if (!target.is_hopper()) return;
  target.multiprocessors = 1;
  std::vector<Trial> trials;
  for (const Float8 format : {Float8::e4m3, Float8::e5m2}) {
    for (const std::int64_t count : {1025, 1026, 1028, 1032}) {
      TestGraph test;
      test.graph.set_outputs({inferfuse::pointwise(code_primitive(format), {test.input({count}) * 1.25})});
      trials.push_back(make_trial(test, std::to_string(count) + " codes", target, 0));
    }
  }
  expect_right_on_gpu(trials, 1);
}

TEST(OnGpu, RandomGraphsMatchTheReference) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const Target gpu = Gpu::open(0)->target();
  std::vector<Trial> trials;
  for (std::uint32_t seed = 0; seed < setting("INFERFUSE_TEST_GRAPHS", 100); ++seed) {
    if (!is_in_shard(seed)) continue;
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
