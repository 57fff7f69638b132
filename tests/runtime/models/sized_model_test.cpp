// A plan that was made for one shape and serves another must give what a fresh lowering for that shape gives.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "graph/tensors/element.h"
#include "importers/onnx/model.h"
#include "importers/onnx/run_stages.h"
#include "inferfuse/error.h"
#include "inferfuse/model.h"
#include "kernels/cuda/gpu.h"
#include "runtime/backends/backend.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/fixtures/random_graph.h"
#include "tests/fixtures/shard.h"
#include "tests/fixtures/test_graph.h"
#include "tests/runtime/api/embed_support.h"
#include "tests/runtime/models/test_model.h"
#include "tests/support/random_sized_onnx.h"

namespace inferfuse {
namespace {

using Results = std::optional<std::vector<Tensor>>;

/// Lowers each stage for these very inputs, and evaluates it as it is. Absent if the model refuses them.
Results reference(const OnnxModel& onnx, const std::vector<Tensor>& tensors) {
  try {
    return lower_and_run(onnx, tensors, by_reference);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// [batch, height, width]. Most differ a little from the one before, and so lie on either side of some guard.
std::vector<Shape> walk(std::minstd_rand& dice, int count) {
  const Shape sides{0, 1, 2, 3, 4, 5, 7, 8, 8, 9, 11, 12, 15, 16, 16, 17};
  std::vector<Shape> shapes{{2, 8, 8}, {2, 8, 9}, {2, 7, 9}};
  while (std::ssize(shapes) < count) {
    Shape shape = shapes[dice() % shapes.size()];
    const std::size_t axis = dice() % 5 == 0 ? 0 : 1 + dice() % 2;
    shape[axis] = axis == 0 ? dice() % 4 : dice() % 2 == 0 ? sides[dice() % sides.size()] : shape[axis] + 1;
    shapes.push_back(shape);
  }
  return shapes;
}

std::vector<Tensor> draw_inputs(std::minstd_rand& dice, const Shape& sizes) {
  Tensor image(DataType::float32, {sizes[0], 3, sizes[1], sizes[2]});
  for (float& value : image.elements<float>()) value = static_cast<float>(dice() % 1001) / 250 - 2;
  Tensor choice(DataType::int64, {sizes[2]});
  for (std::int64_t& value : choice.elements<std::int64_t>()) value = dice() % 3 == 0 ? 0 : 1;
  return {image, choice};
}

ShapeRange range_of(const Shape& shape) {
  ShapeRange range;
  for (const std::int64_t size : shape) range.push_back({size, size});
  return range;
}

/// The shapes on both sides of the first few widths at which an H100 needs a new plan.
std::vector<Shape> edges_of(const TemporaryModel& file, std::minstd_rand& dice) {
  bool has_planned = false;
  Context scout(Model(file.path(),
                      {.precision = Precision::fp16, .target = "sm_90", .log = [&](LogLevel, std::string_view message) {
                         has_planned |= message.starts_with("a new plan");
                       }}));
  std::vector<Shape> shapes;
  for (std::int64_t width = 9; width <= 70 && shapes.size() < 8; ++width) {
    const std::vector<Tensor> inputs = draw_inputs(dice, {2, 8, width});
    failure_of([&] { scout.output_shapes({view_of(inputs[0]), view_of(inputs[1])}); });
    if (std::exchange(has_planned, false) && width > 9) shapes.insert(shapes.end(), {{2, 8, width - 1}, {2, 8, width}});
  }
  return shapes;
}

/// If it `tunes`, the bucket of each graph's first shape is tuned.
void expect_reused_plans_right(std::uint32_t graphs, int shapes, Options (*way)(std::uint32_t seed),
                               bool tunes = false) {
  int runs = 0;
  int reuses = 0;
  int failures = 0;
  for (std::uint32_t seed = 0; seed < graphs && failures < 10; ++seed) {
    if (!is_in_shard(seed)) continue;
    const TemporaryModel file = make_random_sized_onnx(seed).save();
    const OnnxModel onnx(file.path());
    bool has_planned = false;
    Options options = way(seed);
    options.log = [&](LogLevel, std::string_view message) { has_planned |= message.starts_with("a new plan"); };
    const Model model(file.path(), options);
    Context context(model);
    std::minstd_rand dice(seed + 1);
    bool is_to_tune = tunes;
    std::vector<Shape> visited = walk(dice, shapes);
    if (!options.target.empty()) std::ranges::copy(edges_of(file, dice), std::back_inserter(visited));
    for (const Shape& sizes : visited) {
      const std::vector<Tensor> inputs = draw_inputs(dice, sizes);
      const Results expected = reference(onnx, inputs);
      testing::AssertionResult right = testing::AssertionFailure() << "it was not refused";
      try {
        // A warm-up makes up zeros for the choice, and some graphs refuse those.
        if (std::exchange(is_to_tune, false) && reference(onnx, {inputs[0], Tensor(DataType::int64, {sizes[2]})}))
          context.warm_up_range({range_of(inputs[0].shape()), range_of(inputs[1].shape())});
        has_planned = false;
        const NamedTensors named = context.run({{"image", inputs[0]}, {"choice", inputs[1]}});
        std::vector<Tensor> outputs;
        for (const TensorInfo& output : model.outputs()) outputs.push_back(named.at(output.name));
        if (expected) right = all_close(outputs, *expected, options.precision == Precision::fp16 ? 2e-2 : 1e-4, 0.5);
        ++runs;
        reuses += has_planned ? 0 : 1;
      } catch (const Error& error) {
        right = testing::AssertionResult(!expected) << error.what();
      }
      EXPECT_TRUE(right) << fmt::format("seed {} at {}, {}", seed, to_string(sizes), has_planned ? "new" : "reused");
      if (right) continue;
      ++failures;
      break;
    }
  }
  fmt::print("{} of {} runs reused their plans\n", reuses, runs);
  EXPECT_GT(3 * reuses, runs);
}

Options on_gpu(std::uint32_t seed) {
  // The periods are odd, so that every shard meets every setting.
  return {.device = Device::cuda,
          .precision = seed % 3 == 0 ? Precision::fp32 : Precision::fp16,
          .kernels = seed % 5 == 0 ? KernelSet::portable : KernelSet::own};
}

TEST(ReusedPlans, AreRightOnTheCpu) {
  expect_reused_plans_right(random_graph_count(120), 16,
                            [](std::uint32_t seed) { return Options{.device = Device::cpu, .fuse = seed % 7 != 0}; });
}

TEST(ReusedPlans, AreRightForWindowsThatRoundUp) {
  std::minstd_rand dice;
  const auto below = [&](unsigned end) { return static_cast<std::int64_t>(dice() % end); };
  for (int number = 0; number < 150; ++number) {
    OnnxBuilder model(19);
    std::string x = model.input("x", {DataType::float32, {1, 3, -1, -1}});
    for (int layer = 0; layer < 2; ++layer) {
      const Shape kernel{1 + below(4), 1 + below(4)};
      const std::string type = std::array{"Conv", "MaxPool", "AveragePool"}.at(dice() % 3);
      OnnxBuilder::Attributes attributes{{"kernel_shape", kernel}, {"strides", Shape{2, 1 + below(3)}}};
      OnnxBuilder::Names inputs{x};
      if (type == "Conv") inputs.push_back(model.initializer(draw_inputs(dice, {3, kernel[0], kernel[1]})[0]));
      if (type != "Conv") attributes["ceil_mode"] = below(2);
      if (type == "AveragePool") attributes["count_include_pad"] = below(2);
      attributes["auto_pad"] = std::array<std::string, 3>{"SAME_UPPER", "SAME_LOWER", "NOTSET"}.at(dice() % 3);
      x = model.node(type, inputs, attributes);
    }
    model.output(x);
    const TemporaryModel file = model.save();
    const OnnxModel onnx(file.path());
    Context context(Model(file.path(), {.device = Device::cpu, .target = number % 2 == 0 ? "" : "sm_90"}));
    for (int run = 0; run < 10; ++run) {
      const Tensor image = draw_inputs(dice, {1, 2 + below(19), 2 + below(19)})[0];
      const Results expected = reference(onnx, {image});
      const std::string outcome = failure_of([&] {
        const std::vector actual{only(context.run({{"x", image}}))};
        EXPECT_TRUE(all_close(actual, expected.value_or(actual), 1e-4)) << number << ' ' << to_string(image.shape());
      });
      EXPECT_EQ(outcome == "no error", expected.has_value()) << number << ' ' << outcome;
    }
  }
}

/// Values of 4 rows and values of any number of rows, each made from both kinds, often as views.
OnnxBuilder partly_sized_model(std::minstd_rand& dice) {
  OnnxBuilder model;
  std::vector fixed{model.input("a", {DataType::float32, {4, 4}})};
  std::vector sized{model.input("b", {DataType::float32, {-1, 4}})};
  const auto any = [&](const std::vector<std::string>& names) {
    return names[names.size() - 1 - dice() % 3 % names.size()];
  };
  const auto rows = [&](const std::string& x, std::int64_t count) {
    return model.node("Slice",
                      {x, model.initializer(make_integers({1}, {0})), model.initializer(make_integers({1}, {count}))});
  };
  for (int step = 0; step < 16; ++step) {
    const std::string f = any(fixed);
    const std::string s = any(sized);
    const auto kind = dice() % 8;
    if (kind == 0) fixed.push_back(model.node("Tanh", {model.node("MatMul", {f, any(fixed)})}));
    if (kind == 1) fixed.push_back(model.node("Transpose", {f}));
    if (kind == 2) fixed.push_back(rows(s, 4));
    if (kind == 3) fixed.push_back(model.node("Sub", {f, model.node("ReduceMax", {s}, {{"axes", Shape{0}}})}));
    if (kind == 4) sized.push_back(model.node("Concat", {s, f}, {{"axis", std::int64_t{0}}}));
    if (kind == 5) sized.push_back(model.node("Expand", {rows(f, 1), model.node("Shape", {s})}));
    if (kind >= 6) sized.push_back(model.node("Tanh", {model.node("MatMul", {s, f})}));
  }
  for (const std::string& name :
       {fixed.back(), sized.back(), fixed[dice() % fixed.size()], sized[dice() % sized.size()]})
    model.output(model.node("Identity", {name}));
  return model;
}

TEST(ReusedPlans, AreRightOnTheCpuWhereOnlySomeNodesVary) {
  std::minstd_rand dice;
  const auto draw = [&](std::int64_t rows) {
    Tensor tensor(DataType::float32, {rows, 4});
    for (float& value : tensor.elements<float>()) value = static_cast<float>(dice() % 1001) / 1000 - 0.5F;
    return tensor;
  };
  for (int number = 0; number < 40; ++number) {
    const TemporaryModel file = partly_sized_model(dice).save();
    const Model model(file.path(), {.device = Device::cpu, .fuse = number % 4 != 0});
    Context context(model);
    for (const std::int64_t rows : {9, 5, 70}) {
      const std::vector inputs{draw(4), draw(rows)};
      const NamedTensors named = context.run({{"a", inputs[0]}, {"b", inputs[1]}});
      std::vector<Tensor> outputs;
      for (const TensorInfo& output : model.outputs()) outputs.push_back(named.at(output.name));
      ASSERT_TRUE(all_close(outputs, lower_and_run(OnnxModel(file.path()), inputs, by_reference), 1e-4, 0.5))
          << "model " << number << " at " << rows;
    }
  }
}

TEST(ReusedPlans, AreRightWhenTheHostPlaysThem) {
  expect_reused_plans_right(random_graph_count(60), 16, [](std::uint32_t seed) {
    Options options = on_gpu(seed);
    options.target = "sm_90";
    return options;
  });
}

TEST(ReusedPlans, AreRightOnTheGpuAfterARepair) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const auto gpu = cuda::Gpu::open(0);
  for (std::uint32_t seed = 0; seed < random_graph_count(27); ++seed) {
    if (!is_in_shard(seed)) continue;
    const TemporaryModel file = make_random_sized_onnx(seed).save();
    const OnnxModel onnx(file.path());
    const Model model(file.path(), {.device = Device::cuda, .precision = Precision::fp16});
    Context context(model);
    std::minstd_rand dice(seed + 1);
    for (const Shape& sizes : walk(dice, 6)) {
      const std::vector<Tensor> inputs = draw_inputs(dice, sizes);
      const Results expected = reference(onnx, inputs);
      if (!expected) continue;
      Tensor extreme(DataType::float32, inputs[0].shape());
      std::ranges::transform(inputs[0].elements<float>(), extreme.elements<float>().begin(),
                             [&](float value) { return value * (seed % 2 == 0 ? 1e6F : NAN); });
      if (reference(onnx, {extreme, inputs[1]})) context.run({{"image", extreme}, {"choice", inputs[1]}});
      const NamedTensors named = context.run({{"image", inputs[0]}, {"choice", inputs[1]}});
      std::vector<Tensor> outputs;
      for (const TensorInfo& output : model.outputs()) outputs.push_back(named.at(output.name));
      EXPECT_TRUE(all_close(outputs, *expected, 2e-2, 0.5)) << "seed " << seed << " at " << to_string(sizes);
    }
  }
}

TEST(ReusedPlans, AreRightWithNodesKeptInFloat32) {
  expect_reused_plans_right(random_graph_count(60), 16, [](std::uint32_t seed) {
    return Options{.device = Device::cuda,
                   .precision = Precision::fp16,
                   .keep_fp32 = {std::array{"*", "*[02468]", "*[13579]"}.at(seed % 3)},
                   .target = "sm_90"};
  });
}

TEST(ReusedPlans, OfImageLayersAreRightOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  if (!is_in_shard(0)) return;
  std::minstd_rand dice;
  const TemporaryModel file = make_image_layers().save();
  Context gpu(Model(file.path(), {.device = Device::cuda, .precision = Precision::fp16}));
  Context cpu(Model(file.path(), {.device = Device::cpu}));
  const Shape settling{2, 149, 171};
  for (const Shape& sizes :
       {Shape{2, 160, 184}, settling, settling, settling, settling, {3, 101, 198}, {2, 160, 184}}) {
    const NamedTensors inputs{{"image", draw_inputs(dice, sizes)[0]}};
    const NamedTensors expected = cpu.run(inputs);
    for (const auto& [name, tensor] : gpu.run(inputs))
      EXPECT_TRUE(all_close(std::vector{tensor}, std::vector{expected.at(name)}, 1e-2)) << name << to_string(sizes);
  }
}

TEST(ReusedPlans, AreRightOnTheGpuAfterTuning) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const auto gpu = cuda::Gpu::open(0);
  expect_reused_plans_right(random_graph_count(12), 4, on_gpu, true);
}

TEST(ReusedPlans, AreRightOnTheGpu) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  // Otherwise each model would start CUDA anew.
  const auto gpu = cuda::Gpu::open(0);
  expect_reused_plans_right(random_graph_count(30), 16, on_gpu);
}

}  // namespace
}  // namespace inferfuse
