// Every main loop, at every precision and with every way of splitting the depth, on seeded random layers.
// $INFERFUSE_TEST_PROBLEMS and $INFERFUSE_TEST_CANDIDATES say how many layers each gets, and how many kernels a layer.

#include <fmt/core.h>

#include "graph/numerics/quantised.h"
#include "kernels/cuda/gpu.h"
#include "runtime/api/layer/lowering.h"
#include "runtime/backends/cuda/program.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/gpu/layer_dice.h"
#include "tests/fixtures/shard.h"

namespace inferfuse::cuda {
namespace {

using enum DataType;

struct LayerArithmetic {
  std::string name;
  DataType type;
  Precision precision;
  /// For real numbers of about 1: a few roundings of an operand or of the result.
  double tolerance;
};

const LayerArithmetic in_fp32{"fp32", float32, Precision::fp32, 5e-6};
const LayerArithmetic in_tf32{"tf32", float32, Precision::tf32, 4e-3};
const LayerArithmetic in_fp16{"fp16", float16, Precision::fp16, 2e-3};
const LayerArithmetic in_bf16{"bf16", bfloat16, Precision::bf16, 1.2e-2};
const LayerArithmetic integers{"int8", int8, Precision::fp32, 0};

struct Mode {
  /// The family with the main loop. "planned" leaves the choice to the planner, which also has kernels for depthwise
  /// convolutions and for images.
  std::string family;
  LayerArithmetic arithmetic;
  std::string split;
  std::uint32_t number = 0;

  std::string name() const { return fmt::format("{}_{}_{}", family, arithmetic.name, split); }
  friend std::ostream& operator<<(std::ostream& out, const Mode& mode) { return out << mode.name(); }
};

std::vector<Mode> all_modes() {
  std::vector<Mode> modes;
  const auto add = [&](const char* family, std::initializer_list<LayerArithmetic> precisions,
                       std::initializer_list<const char*> splits) {
    for (const LayerArithmetic& arithmetic : precisions) {
      for (const char* split : splits)
        modes.push_back({family, arithmetic, split, static_cast<std::uint32_t>(modes.size())});
    }
  };
  add("tensor_core", {in_fp32, in_tf32, in_fp16, in_bf16, integers}, {"whole", "cluster"});
  add("mma", {in_fp32, in_tf32, in_fp16, in_bf16, integers}, {"whole", "workspace", "partitioned"});
  add("tiled", {in_fp32, in_fp16, in_bf16}, {"whole"});
  add("few_rows", {in_fp32, in_tf32, in_fp16, in_bf16}, {"any"});
  add("planned", {in_fp32, in_tf32, in_fp16, in_bf16, integers}, {"any"});
  return modes;
}

LayerDescriptor::Split draw_split(const Mode& mode, LayerDice& dice) {
  using enum LayerDescriptor::Split::Kind;
  if (mode.split == "partitioned") return {workspace, dice.between(2, 7), dice.one_of({32, 48, 64, 128})};
  return {mode.split == "whole"     ? none
          : mode.split == "cluster" ? cluster
          : mode.split == "any"     ? automatic
                                    : workspace};
}

bool is_intended(const Mode& mode, const Task& task, const Kernel& kernel) {
  if (kernel.family != mode.family) return false;
  const auto multiplies_8_bits = [](const Node& node) {
    return is_quantised_product(node) && is_8_bit(node.input(0).element());
  };
  if (std::ranges::any_of(task.body->nodes(), multiplies_8_bits) != (mode.arithmetic.type == int8)) return false;
  const bool in_cluster = kernel.variant.find("split") != std::string::npos && kernel.cluster_blocks > 1;
  const bool in_workspace = kernel.workspace_bytes > 0;
  return in_cluster == (mode.split == "cluster") &&
         in_workspace == (mode.split == "workspace" || mode.split == "partitioned");
}

/// Draws layers until one gets a kernel of the mode.
std::optional<Trial> draw_trial(const Mode& mode, std::uint32_t seed, const Target& gpu) {
  LayerDice dice(seed * 100 + mode.number);
  const LayerArithmetic& arithmetic = mode.arithmetic;
  const bool exact = seed % 3 != 1;
  // Some layers in float32 are narrowed on their way.
  const DataType type = seed % 6 == 5 && is_floating(arithmetic.type) ? float32 : arithmetic.type;
  const Options options{.precision = arithmetic.precision,
                        .kernels = mode.family == "mma" ? KernelSet::portable : KernelSet::own};
  for (int attempt = 0; attempt < 1000; ++attempt) {
    LayerDescriptor layer = dice.layer(type, 3e7);
    layer.split = draw_split(mode, dice);
    const bool could_have_few_rows =
        layer.product == LayerDescriptor::Product::inner_product || layer.output_shape().end()[-2] <= 8;
    if (mode.family == "few_rows" && !could_have_few_rows) continue;
    const LayerProblem problem = dice.problem(layer, exact);

    Target target = with_split(with_options(gpu, options), layer.split);
    target.breadth = static_cast<int>(dice.between(4, 64));
    // On a tiny GPU each block of a small problem works through many tiles.
    if (dice.one_in(3)) target.multiprocessors = 4;
    LoweredLayer lowered = lower_layer(problem.layer, problem.constants(), target);
    const CudaProgram program(std::move(lowered.graph), target, {});
    Trial trial{
        .name = fmt::format("seed {} on {} multiprocessors: {}", seed, target.multiprocessors, problem.description()),
        .schedule = make_schedule(*program.graph, lowered.edges, target),
        .target = target,
        .tolerance = problem.is_exact ? 0 : arithmetic.tolerance,
        .least_magnitude = 1};
    if (mode.family != "planned") trial.is_intended = std::bind_front(is_intended, mode);
    if (!trial.reaches_intended_kernel()) continue;
    for (const LayerInput& input : lowered.inputs) trial.inputs.push_back(problem.operand(input.pointer));
    trial.expected = {problem.expected()};
    return trial;
  }
  return std::nullopt;
}

class Differential : public testing::TestWithParam<Mode> {};

TEST_P(Differential, HasProblems) {
  const std::optional<Trial> trial = draw_trial(GetParam(), 0, {});
  ASSERT_TRUE(trial);
  EXPECT_FALSE(std::ranges::any_of(trial->schedule.tasks, &Task::runs_on_host)) << trial->name;
}

TEST_P(Differential, MatchesTheHostOnGpu) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  if (!is_in_shard(GetParam().number)) GTEST_SKIP() << "another shard has it";
  const Target gpu = Gpu::open(0)->target();
  if (GetParam().family == "tensor_core" && !gpu.is_hopper()) GTEST_SKIP() << "it needs Hopper";
  std::vector<Trial> trials;
  for (std::uint32_t seed = 0; seed < setting("INFERFUSE_TEST_PROBLEMS", 12); ++seed) {
    std::optional<Trial> trial = draw_trial(GetParam(), seed, gpu);
    ASSERT_TRUE(trial) << "no layer gets such a kernel";
    trials.push_back(std::move(*trial));
  }
  expect_right_on_gpu(trials, setting("INFERFUSE_TEST_CANDIDATES", 3));
}

INSTANTIATE_TEST_SUITE_P(All, Differential, testing::ValuesIn(all_modes()),
                         [](const auto& entry) { return entry.param.name(); });

}  // namespace
}  // namespace inferfuse::cuda
