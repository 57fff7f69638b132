// Whole ONNX models through the public interface: random ones against the reference evaluation, and huge ones.

#include <fmt/core.h>

#include <cstdlib>
#include <ctime>
#include <set>

#include "graph/tensors/element.h"
#include "importers/onnx/model.h"
#include "inferfuse/model.h"
#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"
#include "tests/fixtures/shard.h"
#include "tests/runtime/models/test_model.h"
#include "tests/support/random_onnx.h"

namespace inferfuse {
namespace {

/// Compares each way of running each graph with its evaluation as imported, which no pass has touched.
void expect_random_models_right(std::uint32_t count, std::vector<Options> (*ways)(std::uint32_t seed)) {
  int failures = 0;
  for (std::uint32_t seed = 0; seed < count && failures < 10; ++seed) {
    if (!is_in_shard(seed)) continue;
    const auto [builder, inputs] = make_random_onnx(seed);
    const TemporaryModel file = builder.save();
    const Stage stage = OnnxModel(file.path()).lower(types_of(inputs));
    const std::vector<Tensor> expected = evaluate(*stage.graph, inputs);
    for (const Options& options : ways(seed)) {
      const bool narrow = options.precision == Precision::fp16;
      testing::AssertionResult right = testing::AssertionFailure();
      try {
        right = all_close(run_model(file, inputs, options), expected, narrow ? 2e-2 : 1e-4, 0.5);
      } catch (const Error& error) {
        right << error.what();
      }
      EXPECT_TRUE(right) << fmt::format("seed {}, fuse {}, narrow {}\n", seed, options.fuse, narrow)
                         << to_string(*stage.graph);
      failures += right ? 0 : 1;
    }
  }
}

TEST(RandomModels, AreRightOnTheCpu) {
  expect_random_models_right(random_graph_count(400), [](std::uint32_t /*seed*/) {
    return std::vector<Options>{{.device = Device::cpu}, {.device = Device::cpu, .fuse = false}};
  });
}

TEST(RandomModels, AreRightOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  // Otherwise each model would start CUDA anew.
  const auto gpu = cuda::Gpu::open(0);
  expect_random_models_right(random_graph_count(30), [](std::uint32_t seed) {
    // The periods are odd, so that every shard meets every setting.
    std::vector<Options> ways(2, {.device = Device::cuda,
                                  .precision = seed % 3 == 0 ? Precision::fp32 : Precision::fp16,
                                  .kernels = seed % 5 == 0 ? KernelSet::portable : KernelSet::own,
                                  .tune = false,
                                  .fallback = false});
    ways[1].fuse = false;
    return ways;
  });
}

TEST(RandomModels, GetGpuKernelsForAllTheirWork) {
  std::set<std::string> used;
  for (std::uint32_t seed = 0; seed < random_graph_count(300); ++seed) {
    const auto [builder, inputs] = make_random_onnx(seed);
    const Stage stage = OnnxModel(builder.save().path()).lower(types_of(inputs));
    const cuda::Target target = cuda::hopper(seed % 4 == 0 ? DataType::float32 : DataType::float16);
    for (const cuda::Task& task : cuda::plan(*stage.graph, target).tasks) {
      ASSERT_FALSE(task.runs_on_host()) << "seed " << seed << ", " << task.operation << ": " << task.choice.reasons;
      ASSERT_FALSE(task.candidates(target).empty()) << "seed " << seed << ", " << task.operation;
      used.emplace(task.choice.family->name);
    }
  }
  for (const char* family :
       {"attention", "mma_attention", "gate", "tensor_core", "tiled", "window", "rows", "reduce", "gather", "pad"})
    EXPECT_TRUE(used.contains(family)) << "no graph exercises " << family;
}

/// Adds about `nodes` nodes after the float32[1,8,2,2] called "x", and returns the name of the result.
using Pattern = std::string (*)(OnnxBuilder& model, int nodes);

std::string filters(OnnxBuilder& model, int number) {
  return model.initializer(make_tensor(DataType::float32, {8, 8, 1, 1}, std::vector(64, 1.0 / (9 + number))));
}

std::string residual_chain(OnnxBuilder& model, int nodes) {
  std::string x = "x";
  for (int i = 0; i < nodes / 3; ++i)
    x = model.node("Tanh", {model.node("Add", {model.node("Conv", {x, filters(model, i)}), x})});
  return x;
}

std::string bias_chain(OnnxBuilder& model, int nodes) {
  const std::string bias = model.initializer(Tensor(DataType::float32, {8, 1, 1}));
  std::string x = model.node("Conv", {"x", filters(model, 0)});
  for (int i = 0; i < nodes; ++i) x = model.node("Add", {x, bias});
  return x;
}

std::string view_chain(OnnxBuilder& model, int nodes) {
  std::string x = "x";
  for (int i = 0; i < nodes / 2; ++i)
    x = model.node("Transpose", {model.node("Neg", {x})}, {{"perm", Shape{0, 1, 3, 2}}});
  return x;
}

/// Every branch is live until the end.
std::string wide_sum(OnnxBuilder& model, int nodes) {
  OnnxBuilder::Names branches(nodes);
  for (int i = 0; i < nodes; ++i) branches[i] = model.node("Conv", {"x", filters(model, i)});
  return model.node("Sum", branches);
}

std::string wide_concat(OnnxBuilder& model, int nodes) {
  OnnxBuilder::Names branches(nodes / 2);
  for (int i = 0; i < nodes / 2; ++i) {
    const std::string weights = model.initializer(make_tensor(DataType::float32, {2, 8}, std::vector<double>(16, i)));
    branches[i] = model.node("Transpose", {model.node("MatMul", {"x", weights})}, {{"perm", Shape{0, 1, 3, 2}}});
  }
  return model.node("Concat", branches, {{"axis", 1}});
}

/// The processor's seconds for import, passes and the GPU's schedule.
double planning_seconds(Pattern pattern, int nodes) {
  OnnxBuilder model;
  const std::array types{TensorType{DataType::float32, {1, 8, 2, 2}}};
  model.input("x", types[0]);
  model.output(pattern(model, nodes));
  const TemporaryModel file = model.save();
  const std::clock_t start = std::clock();
  const Stage stage = OnnxModel(file.path()).lower(types);
  EXPECT_FALSE(cuda::plan(*stage.graph, cuda::hopper()).tasks.empty());
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

TEST(Scale, TenTimesTheNodesCostAboutTenTimesTheTime) {
  const char* chosen = std::getenv("INFERFUSE_SCALE_NODES");
  const int nodes = chosen != nullptr ? std::stoi(chosen) : 10'000;
  for (const auto& [name, pattern] : {std::pair{"residual chain", &residual_chain},
                                      {"bias chain", bias_chain},
                                      {"view chain", view_chain},
                                      {"wide sum", wide_sum},
                                      {"wide concatenation", wide_concat}}) {
    const double few = planning_seconds(pattern, nodes / 10);
    const double many = planning_seconds(pattern, nodes);
    fmt::print("{}: {:.2f} s for {} nodes, {:.2f} s for {}\n", name, few, nodes / 10, many, nodes);
    // Quadratic work would cost 100 times as much. The smaller graph fits the processor's caches.
    EXPECT_LT(many, 40 * few) << name;
  }
}

}  // namespace
}  // namespace inferfuse
