// What new input shapes may and may not cost.
#include <numeric>
#include <set>

#include "kernels/cuda/toolkit/nvrtc.h"
#include "tests/driver/fake_driver.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::int64_t width = 64;
constexpr std::int64_t columns = 1024;
constexpr std::int64_t longest = 2048;

Tensor ramp(const Shape& shape) {
  Tensor tensor(DataType::float32, shape);
  std::iota(tensor.elements<float>().begin(), tensor.elements<float>().end(), 0);
  return tensor;
}

/// (x + positions[:length]) w
std::string embedding_model(std::int64_t declared_length = -1) {
  OnnxBuilder model;
  const auto numbers = [&](double value) { return model.initializer(make_tensor(DataType::int64, {1}, {value})); };
  const std::string x = model.input("x", {DataType::float32, {declared_length, width}});
  const std::string length = model.node("Gather", {model.node("Shape", {x}), numbers(0)});
  const std::string positions = model.node("Slice", {model.initializer(ramp({longest, width})), numbers(0), length});
  model.output(model.node("MatMul", {model.node("Add", {x, positions}), model.initializer(ramp({width, columns}))}));
  return model.bytes();
}

/// A window is a constant, which pins its length.
std::string pinning_model() {
  OnnxBuilder model;
  const std::string x = model.input("x", {DataType::float32, {-1, width}});
  const std::string length =
      model.node("Gather", {model.node("Shape", {x}), model.initializer(make_integers({}, {0}))});
  const std::string window = model.node("HannWindow", {length});
  model.output(model.node("Mul", {x, model.node("Unsqueeze", {window, model.initializer(make_integers({1}, {1}))})}));
  return model.bytes();
}

class NewShapes : public testing::Test {
 protected:
  using Tasks = std::set<std::string>;

  void SetUp() override {
    if (const std::string reason = failure_of([] { cuda::nvrtc::version(); }); reason != "no error")
      GTEST_SKIP() << reason;
    driver = {};
    // The stand-in is not thread-safe.
    options = {.device = Device::cuda, .kernels = KernelSet::own, .tune = false, .threads = 1};
    options.progress = [this](std::string_view task, std::int64_t, std::int64_t) { tasks_.emplace(task); };
  }

  /// What the model reported progress in during the run.
  Tasks run(Context& context, std::int64_t length) {
    return during([&] { context.run({{"x", Tensor(DataType::float32, {length, width})}}); });
  }

  Tasks during(const std::function<void()>& work) {
    tasks_.clear();
    driver.launches.clear();
    work();
    return tasks_;
  }

  std::int64_t bytes_on_gpu() const {
    std::int64_t total = 0;
    for (const auto& allocation : driver.allocations) total += static_cast<std::int64_t>(allocation.second);
    return total;
  }

  FakeDriver& driver = fake_driver();
  Options options;

 private:
  Tasks tasks_;
};

TEST_F(NewShapes, NeverTuneAndCompileOncePerBucket) {
  options.tune = true;
  Context context(model_in(embedding_model(), options));
  EXPECT_EQ(run(context, 65), Tasks{"compiling"});
  const int instantiations = driver.instantiations;
  for (std::int64_t length = 2; length <= 128; ++length) EXPECT_THAT(run(context, length), IsEmpty()) << length;
  EXPECT_EQ(driver.instantiations, instantiations);
  for (std::int64_t length = 2000; length > 1900; --length) EXPECT_THAT(run(context, length), Not(Contains("tuning")));
  EXPECT_THAT(run(context, 100), IsEmpty());
  EXPECT_EQ(driver.instantiations, instantiations + 1);
}

TEST_F(NewShapes, OfSeveralTextsFindKernelsAndGraphsForBothHalvesOfTheFirstBucket) {
  driver.architecture = 90;
  options.precision = Precision::fp16;
  OnnxBuilder builder;
  const std::string x = builder.input("x", {DataType::float32, {-1, -1, 3072}});
  builder.output(builder.node("MatMul", {x, builder.initializer(Tensor(DataType::float32, {3072, 768}))}));
  const TemporaryModel engine("");
  const auto product_for = [](Context& context, std::int64_t length) {
    context.run({{"x", Tensor(DataType::float32, {2, length, 3072})}});
    return context.kernels().back().implementation;
  };
  for (const auto& [first, second] : {std::pair{32, 33}, {33, 32}}) {
    const Model model = model_in(builder.bytes(), options);
    Context context(model);
    const std::string product = product_for(context, first);
    model.save_engine(engine.path());
    const int instantiations = driver.instantiations;
    EXPECT_THAT(during([&, length = second] { EXPECT_NE(product_for(context, length), product); }), IsEmpty());
    EXPECT_EQ(driver.instantiations, instantiations);
    EXPECT_EQ(product_for(context, first), product);
  }
  const EmptyCache cache;
  Context loaded(Model(engine.path(), options));
  EXPECT_THAT(during([&] { EXPECT_NE(product_for(loaded, 2), product_for(loaded, 64)); }), Not(Contains("compiling")));
}

TEST_F(NewShapes, AreForeseenIfTheyGrowSteadily) {
  Context context(model_in(embedding_model(), options));
  std::vector<float> x(longest * width);
  std::vector<float> y(longest * columns);
  const auto patches_for = [&](std::int64_t length) {
    driver.patches = 0;
    context.enqueue({{DataType::float32, {length, width}, x.data()}},
                    {{DataType::float32, {length, columns}, y.data()}}, nullptr);
    return driver.patches;
  };
  for (std::int64_t length = 70; length < 80; ++length) patches_for(length);
  EXPECT_GT(patches_for(80), 0);
  // It has its arguments already, and the one after it would leave the bucket.
  for (std::int64_t length = 81; length < 128; ++length) patches_for(length);
  EXPECT_EQ(patches_for(128), 0);
}

TEST_F(NewShapes, ShareTheirKernelsWhereASizeIsPinned) {
  Context context(model_in(pinning_model(), options));
  EXPECT_EQ(run(context, 5), Tasks{"compiling"});
  EXPECT_THAT(run(context, 6), Not(Contains("compiling")));
  EXPECT_THAT(run(context, 5), IsEmpty());
}

TEST_F(NewShapes, CostNothingAfterTheirRangeIsWarmedUp) {
  Context context(model_in(embedding_model(), options));
  EXPECT_EQ(context.warm_up_range({{{1, 500}, {width}}}), (std::vector<Shape>{{500, columns}}));
  const int instantiations = driver.instantiations;
  const auto allocations = driver.allocations;
  for (std::int64_t length = 1; length <= 500; ++length) EXPECT_THAT(run(context, length), IsEmpty()) << length;
  EXPECT_EQ(driver.instantiations, instantiations);
  EXPECT_EQ(driver.allocations, allocations);
  EXPECT_THAT(failure_of([&] { context.warm_up_range({{{9, 8}, {width}}}); }), HasSubstr("no range"));
}

TEST_F(NewShapes, AreTunedOnceForARangeEvenIfTheyHaveRun) {
  options.tune = true;
  const EmptyCache cache;
  Context context(model_in(embedding_model(), options));
  run(context, 200);
  const auto warm_up = [&] { context.warm_up_range({{{130, 250}, {width}}}); };
  EXPECT_THAT(during(warm_up), Contains("tuning"));
  for (const std::int64_t length : {129, 200, 256}) EXPECT_THAT(run(context, length), IsEmpty()) << length;
  EXPECT_THAT(during(warm_up), IsEmpty());
  // Traffic outside the range never waits for the tuner, and does not keep it from coming later.
  EXPECT_THAT(run(context, 400), Not(Contains("tuning")));
  EXPECT_THAT(during([&] { context.warm_up_range({{{300, 400}, {width}}}); }), Contains("tuning"));
}

TEST_F(NewShapes, AreNotTunedForARangeThatPinsASize) {
  options.tune = true;
  Context context(model_in(pinning_model(), options));
  EXPECT_THAT(during([&] { context.warm_up_range({{{5, 9}, {width}}}); }), Not(Contains("tuning")));
}

TEST_F(NewShapes, ShareTheirWeightsAndLeaveMemoryBounded) {
  const Model model = model_in(embedding_model(), options);
  Context context(model);
  context.warm_up({{longest, width}});
  const auto copies_of_weights = [&] {
    return std::ranges::count_if(driver.allocations, [](const auto& allocation) {
      return allocation.second / 1024 == width * columns * sizeof(float) / 1024;
    });
  };
  const auto heap = [] { return static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  const std::vector<float> input(longest * width);
  std::int64_t early_gpu = 0;
  std::int64_t early_heap = 0;
  for (std::int64_t length = longest - 1; length >= longest - 1000; --length) {
    driver.launches.clear();
    context.output_shapes({{DataType::float32, {length, width}, input.data()}});
    if (length % 50 == 0) run(context, length);
    if (length == longest - 100) std::tie(early_gpu, early_heap) = std::pair(bytes_on_gpu(), heap());
  }
  EXPECT_EQ(copies_of_weights(), 1);
  EXPECT_LE(bytes_on_gpu(), early_gpu);
  EXPECT_LE(heap(), early_heap + 8192);
}

TEST_F(NewShapes, AreUpgradedByAWarmUpAndThenStay) {
  const Model model = model_in(embedding_model(), options);
  Context context(model);
  run(context, 70);
  EXPECT_THAT(during([&] { context.time({{"x", Tensor(DataType::float32, {70, width})}}, 1); }), IsEmpty());
  EXPECT_EQ(during([&] { context.warm_up({{70, width}}); }), Tasks{"compiling"});
  for (std::int64_t length = 2000; length > 1900; --length) run(context, length);
  Context other(model);
  EXPECT_THAT(run(other, 70), IsEmpty());
  EXPECT_THAT(run(other, 2000), IsEmpty());
}

TEST_F(NewShapes, AreSpecialisedIfDeclaredOrTimed) {
  Context fixed(model_in(embedding_model(70), options));
  run(fixed, 70);
  EXPECT_THAT(during([&] { fixed.warm_up(); }), IsEmpty());
  Context open(model_in(embedding_model(), options));
  open.time({{"x", Tensor(DataType::float32, {70, width})}}, 1);
  EXPECT_THAT(during([&] { open.warm_up({{70, width}}); }), IsEmpty());
}

TEST_F(NewShapes, ReusePlansInLaterStagesToo) {
  const std::string text = "g (float[2] x, int64[2] shape) => (float[] y) { t = Expand(x, shape) y = Relu(t) }";
  Context context(model_in(OnnxBuilder(text).bytes(), options));
  const auto expand = [&](double rows) {
    return during([&] { context.run({{"x", ramp({2})}, {"shape", make_tensor(DataType::int64, {2}, {rows, 2})}}); });
  };
  EXPECT_THAT(expand(5), Contains("compiling"));
  EXPECT_THAT(expand(7), IsEmpty());
}

TEST_F(NewShapes, AreRefusedInACapture) {
  Context context(model_in(embedding_model(), options));
  context.warm_up({{70, width}});
  const auto allocations = driver.allocations;
  const Tensor input(DataType::float32, {69, width});
  driver.capturing = &context;
  EXPECT_THAT(
      failure_of([&] { context.output_shapes({{input.type(), input.shape(), input.bytes().data()}}, &context); }),
      HasSubstr("warmed up"));
  EXPECT_EQ(driver.allocations, allocations);
}

TEST_F(NewShapes, KeepTheirKindOfKernelInAnEngine) {
  const TemporaryModel engine("");
  {
    const Model model = model_in(embedding_model(), options);
    Context context(model);
    context.warm_up({{70, width}});
    run(context, 2000);
    model.save_engine(engine.path());
  }
  const EmptyCache cache;
  Context context(Model(engine.path(), options));
  EXPECT_EQ(run(context, 70), Tasks{"loading"});
  EXPECT_THAT(during([&] { context.warm_up({{70, width}}); }), IsEmpty());
  EXPECT_EQ(run(context, 1500), Tasks{"loading"});
  EXPECT_TRUE(cache.is_untouched());
}

/// Each range crosses a size at which its kernel's family changes its mind.
TEST_F(NewShapes, FindTheirKernelsInAnEngineWhicheverComesFirst) {
  driver.architecture = 90;
  options.precision = Precision::fp16;
  const auto zeros = [](const Shape& shape) { return Tensor(DataType::float32, shape); };
  OnnxBuilder sums("g (float[N,1024] x) => (float[] y) <int64 axis = {1}> { y = CumSum(x, axis) }");
  OnnxBuilder attention(
      "g (float[1,8,N,16] x) => (float[] y) { s = MatMul(x, k) p = Softmax<axis=3>(s) y = MatMul(p, v) }");
  attention.initializer(zeros({1, 8, 16, 1024}), "k");
  attention.initializer(zeros({1, 8, 1024, 16}), "v");
  OnnxBuilder recurrent("g (float[3,N,8] x) => (float[] y) { y = RNN<hidden_size=8>(x, w, r) }");
  recurrent.initializer(zeros({1, 8, 8}), "w");
  recurrent.initializer(zeros({1, 8, 8}), "r");
  const std::vector<std::pair<std::string, ShapeRange>> cases{{sums.bytes(), {{500, 600, 20}, {1024}}},
                                                              {attention.bytes(), {{1}, {8}, {1040, 1072, 16}, {16}}},
                                                              {recurrent.bytes(), {{3}, {100, 128, 4}, {8}}}};

  for (const auto& [bytes, range] : cases) {
    const TemporaryModel engine("");
    const Model model = model_in(bytes, options);
    Context(model).warm_up_range({range});
    model.save_engine(engine.path());
    const EmptyCache cache;
    Context context(Model(engine.path(), options));
    Shape least;
    for (const SizeRange& sizes : range) least.push_back(sizes.least);
    EXPECT_EQ(during([&] { context.run({{"x", zeros(least)}}); }), Tasks{"loading"}) << to_string(least);
  }
}

TEST_F(NewShapes, AddToThoseOfAnEngineThatIsSavedAgain) {
  const TemporaryModel engine("");
  for (const std::int64_t length : {70, 300}) {
    const Model model = length == 70 ? model_in(embedding_model(), options) : Model(engine.path(), options);
    Context(model).warm_up({{length, width}});
    model.save_engine(engine.path());
  }
  const EmptyCache cache;
  Context context(Model(engine.path(), options));
  for (const std::int64_t length : {70, 300}) EXPECT_EQ(run(context, length), Tasks{"loading"});
  EXPECT_TRUE(cache.is_untouched());
}

TEST_F(NewShapes, FreeNothingWhenAWarmOneIsCaptured) {
  const Model model = model_in(embedding_model(), options);
  Context context(model);
  context.warm_up({{longest, width}});
  for (std::int64_t length = 2000; length > 1984; --length) run(context, length);

  Context other(model);
  for (std::int64_t length = 1900; length > 1830; --length) run(other, length);

  const Tensor input(DataType::float32, {longest, width});
  Tensor output(DataType::float32, {longest, columns});
  const auto allocations = driver.allocations;
  driver.capturing = &context;
  context.enqueue({{input.type(), input.shape(), input.bytes().data()}},
                  {{output.type(), output.shape(), output.bytes().data()}}, &context);
  EXPECT_EQ(driver.allocations, allocations);
}

}  // namespace
}  // namespace inferfuse
