// A product whose rows vary keeps its kernel's configuration from one size to the next, and in an engine.
#include <gmock/gmock.h>

#include <set>

#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/shard.h"
#include "tests/fixtures/test_graph.h"
#include "tests/runtime/api/embed_support.h"
#include "tests/runtime/models/test_model.h"

namespace inferfuse {
namespace {

/// On Hopper the blocks of a cluster share the depth, and a patched launch must keep its cluster. Only sizes that
/// settle are patched in.
TEST(ReusedPlans, OfADeepProductAreRightOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  if (!is_in_shard(1)) return;
  TestModel model;
  const Tensor weights = model.draw(DataType::float32, {4096, 32}, -0.02, 0.02);
  model.output(model.node("MatMul", {model.input("x", {DataType::float32, {-1, 4096}}), model.initializer(weights)}));
  const TemporaryModel file = model.save();
  Context gpu(Model(file.path(), {.device = Device::cuda, .precision = Precision::fp16}));
  for (const std::int64_t rows : {3, 100, 100, 100, 100, 64}) {
    const std::vector inputs{model.draw(DataType::float32, {rows, 4096})};
    EXPECT_TRUE(all_close(std::vector{gpu.run({{"x", inputs[0]}}).begin()->second},
                          run_model(file, inputs, {.device = Device::cpu}), 1e-2))
        << rows;
  }
  const auto is_split = [](const KernelInfo& kernel) {
    return kernel.implementation.find("split") != std::string::npos;
  };
  EXPECT_TRUE(!cuda::Gpu::open(0)->target().is_hopper() || std::ranges::any_of(gpu.kernels(), is_split));
}

/// The numbers of rows at which a product of so many texts, which the model may leave open, needs a new plan.
std::vector<std::int64_t> bucket_starts(std::int64_t texts) {
  TestModel model;
  const Tensor weights = model.draw(DataType::float32, {16, 16});
  const TensorType declared{DataType::float32, {texts > 1 ? -1 : 1, -1, 16}};
  model.output(model.node("MatMul", {model.input("x", declared), model.initializer(weights)}));
  const TemporaryModel file = model.save();
  std::int64_t length = 0;
  std::vector<std::int64_t> starts;
  const auto note = [&](LogLevel, std::string_view message) {
    if (message.starts_with("a new plan")) starts.push_back(texts * length);
  };
  Context context(Model(file.path(), {.precision = Precision::fp16, .target = "sm_90", .log = note}));
  const std::vector<float> elements(std::size_t{5000} * 16);
  for (length = 2; texts * length <= 5000; ++length)
    context.output_shapes({{DataType::float32, {texts, length, 16}, elements.data()}});
  return starts;
}

TEST(ProductBuckets, AreHalvedWhereTilesAreFew) {
  EXPECT_THAT(bucket_starts(1), testing::ElementsAre(2, 65, 129, 257, 513, 1025, 1409, 2049, 2817, 4097));
}

TEST(ProductBuckets, OfSeveralTextsStartWith128Rows) {
  EXPECT_THAT(bucket_starts(2), testing::ElementsAre(4, 130, 258, 514, 1026, 1410, 2050, 2818, 4098));
}

TEST(ReusedPlans, OfSeveralTextsChangeTheirKernelsAt64RowsOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  if (!is_in_shard(3)) return;
  TestModel model;
  const Tensor weights = model.draw(DataType::float32, {3072, 768}, -0.02, 0.02);
  model.output(
      model.node("MatMul", {model.input("x", {DataType::float32, {-1, -1, 3072}}), model.initializer(weights)}));
  const TemporaryModel file = model.save();
  // Each half is also the one that makes the plan.
  for (const std::vector<std::int64_t>& lengths : {std::vector<std::int64_t>{33, 32, 64, 5}, {3, 33}}) {
    Context gpu(Model(file.path(), {.device = Device::cuda, .precision = Precision::fp16}));
    std::set<std::string> products;
    for (const std::int64_t length : lengths) {
      const std::vector inputs{model.draw(DataType::float32, {2, length, 3072})};
      EXPECT_TRUE(all_close(std::vector{gpu.run({{"x", inputs[0]}}).begin()->second},
                            run_model(file, inputs, {.device = Device::cpu}), 1e-2))
          << length;
      products.insert(gpu.kernels().back().implementation);
    }
    const cuda::Target target = cuda::Gpu::open(0)->target();
    if (target.is_hopper() && target.multiprocessors == 132) {
      EXPECT_EQ(products.size(), 2);
    }
  }
}

TEST(ReusedPlans, OfATunedRangeComeBackFromAnEngineOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  if (!is_in_shard(2)) return;
  TestModel model;
  const Tensor weights = model.draw(DataType::float32, {512, 192}, -0.05, 0.05);
  model.output(model.node("MatMul", {model.input("x", {DataType::float32, {-1, 512}}), model.initializer(weights)}));
  const TemporaryModel file = model.save();
  const TemporaryModel engine("");
  std::set<std::string> tasks;
  Options options{.device = Device::cuda, .precision = Precision::fp16};
  options.progress = [&](std::string_view task, std::int64_t, std::int64_t) { tasks.emplace(task); };
  const auto kernels_of = [&](const Model& loaded) {
    Context gpu(loaded);
    std::vector<std::string> names;
    for (const std::int64_t rows : {20, 128, 129, 201}) {
      const std::vector inputs{model.draw(DataType::float32, {rows, 512})};
      EXPECT_TRUE(all_close(std::vector{gpu.run({{"x", inputs[0]}}).begin()->second},
                            run_model(file, inputs, {.device = Device::cpu}), 1e-2))
          << rows;
      for (const KernelInfo& kernel : gpu.kernels()) names.push_back(kernel.implementation);
    }
    return names;
  };

  std::vector<std::string> tuned;
  {
    const EmptyCache cache;
    const Model first(file.path(), options);
    Context(first).warm_up_range({{{20, 250}, {512}}});
    EXPECT_THAT(std::exchange(tasks, {}), testing::Contains("tuning"));
    tuned = kernels_of(first);
    EXPECT_THAT(tasks, testing::IsEmpty());
    first.save_engine(engine.path());
  }
  const EmptyCache cache;
  EXPECT_EQ(kernels_of(Model(engine.path(), options)), tuned);
  EXPECT_THAT(tasks, testing::ElementsAre("loading"));
}

}  // namespace
}  // namespace inferfuse
