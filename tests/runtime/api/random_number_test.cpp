// The random operators, on the GPU if there is one.

#include <cmath>
#include <numbers>
#include <set>

#include "importers/onnx/model.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::DoubleNear;
using testing::Pointwise;
using Numbers = std::vector<double>;

Model model_of(const std::string& text, std::optional<std::uint64_t> seed = 1) {
  return model_in(OnnxBuilder(text).bytes(), {.tune = false, .fallback = false, .seed = seed});
}

Numbers draw(const Model& model, const NamedTensors& inputs = {}) {
  return to_doubles(only(Context(model).run(inputs)));
}

/// The Kolmogorov-Smirnov statistic, which is above 2 once in 1,500 times.
double distance(Numbers sample, const std::function<double(double)>& cumulative) {
  std::ranges::sort(sample);
  const auto count = static_cast<double>(sample.size());
  double largest = 0;
  for (double rank = 0.5; const double x : sample)
    largest = std::max(largest, std::abs(cumulative(x) - rank++ / count));
  return largest * std::sqrt(count);
}

double share(const Numbers& sample, double value) {
  return static_cast<double>(std::ranges::count(sample, value)) / static_cast<double>(sample.size());
}

TEST(RandomNumbers, FollowTheirDistributions) {
  const Numbers uniform =
      draw(model_of("g () => (float[] y) { y = RandomUniform<shape=[30,1,40,50], low=-1., high=3.>() }"));
  EXPECT_LT(distance(uniform, [](double x) { return (x + 1) / 4; }), 2);

  const Numbers normal =
      draw(model_of("g (bool[N] x) => (double[] y) { y = RandomNormalLike<dtype=11, mean=5., scale=2.>(x) }"),
           {{"x", Tensor(DataType::boolean, {60000})}});
  EXPECT_LT(distance(normal, [](double x) { return std::erfc((5 - x) / 2 / std::numbers::sqrt2) / 2; }), 2);

  const Numbers halves = draw(model_of("g () => (float16[] y) { y = RandomUniform<shape=[60000], dtype=10>() }"));
  EXPECT_EQ(std::ranges::max(halves), 1 - 0x1p-11);

  const Model coin = model_of("g (float[N] p) => (int32[] y) { y = Bernoulli<dtype=6>(p) }");
  for (const double chance : {0.0, 0.3, 1.0}) {
    const Numbers tosses = draw(coin, {{"p", make_tensor(DataType::float32, {40000}, Numbers(40000, chance))}});
    EXPECT_NEAR(share(tosses, 1), chance, chance * (1 - chance) / 20);
  }

  const Numbers classes = draw(model_of("g (float[1,3] x) => (int32[] y) { y = Multinomial<sample_size=40000>(x) }"),
                               {{"x", make_tensor(DataType::float32, {1, 3}, {7, -INFINITY, 7 + std::log(3)})}});
  EXPECT_EQ(share(classes, 1), 0);
  EXPECT_NEAR(share(classes, 2), 0.75, 0.01);
}

TEST(RandomNumbers, DropoutInTrainingScalesWhatItsMaskKeeps) {
  const Model model =
      model_of("g (float[N] x, float r, bool t) => (float[] y, bool[] kept) { y, kept = Dropout(x, r, t) }");
  const NamedTensors outputs = Context(model).run({{"x", make_tensor(DataType::float32, {40000}, Numbers(40000, 3))},
                                                   {"r", make_tensor(DataType::float32, {}, {0.25})},
                                                   {"t", make_tensor(DataType::boolean, {}, {1})}});
  const Numbers kept = to_doubles(outputs.at("kept"));
  EXPECT_NEAR(share(kept, 1), 0.75, 0.01);
  EXPECT_TRUE(std::ranges::equal(to_doubles(outputs.at("y")), kept, [](double y, double k) { return y == 4 * k; }));
}

TEST(RandomNumbers, AreFreshForEachRunAndRepeatWithASeed) {
  const std::string plain = "g () => (float[] y) { y = RandomNormal<shape=[8]>() }";
  const std::string seeded = "g () => (float[] y) { y = RandomNormal<shape=[8], seed=3.>() }";
  const auto two_runs = [](const std::string& text, std::optional<std::uint64_t> seed) {
    const Model model = model_of(text, seed);
    const std::array runs{draw(model), draw(model)};
    EXPECT_NE(runs[0], runs[1]);
    return runs;
  };
  EXPECT_EQ(two_runs(plain, 1), two_runs(plain, 1));
  EXPECT_NE(two_runs(plain, 1), two_runs(plain, 2));
  EXPECT_NE(two_runs(plain, {}), two_runs(plain, {}));
  EXPECT_EQ(two_runs(seeded, {}), two_runs(seeded, {}));

  // Neither warming up nor the way of running changes the sequence.
  Context context(model_of(plain));
  context.warm_up();
  for (const Numbers& expected : two_runs(plain, 1)) {
    Tensor y(DataType::float32, {8});
    context.enqueue({}, {{y.type(), y.shape(), y.bytes().data()}}, nullptr);
    context.wait();
    EXPECT_EQ(to_doubles(y), expected);
  }
}

TEST(RandomNumbers, DifferBetweenEqualNodesTripsAndStages) {
  const Model model = model_of(R"(g (int64 trips) => (double[] y) {
    a = RandomUniform<shape=[1,4], dtype=11>()
    b = RandomUniform<shape=[1,4], dtype=11>()
    c = Loop(trips, ) <body = each (int64 i, bool go) => (bool on, double[] z) {
      on = Identity(go)
      z = RandomUniform<shape=[4], dtype=11, seed=1.>()
    }>
    d = RandomUniform<shape=[1,4], dtype=11>()
    y = Concat<axis=0>(a, b, c, d)
  })");
  const Numbers y = draw(model, {{"trips", make_integers({}, {3})}});
  EXPECT_EQ(std::set(y.begin(), y.end()).size(), 24);
}

TEST(RandomNumbers, GiveTheShapesThatWereAnnounced) {
  Context context(model_in(OnnxBuilder(R"(g () => (int64[] y) {
    p = RandomUniform<shape=[1000]>()
    b = Bernoulli(p)
    y = NonZero(b)
  })")
                               .bytes(),
                           {.tune = false, .seed = 1}));
  std::set<Shape> shapes;
  for (int run = 0; run < 3; ++run) {
    Tensor y(DataType::int64, context.output_shapes({}).at(0));
    context.run({}, {{y.type(), y.shape(), y.bytes().data()}});
    shapes.insert(y.shape());
  }
  EXPECT_GT(shapes.size(), 1);
}

TEST(RandomNumbers, AreTheSameOnEveryDeviceAndInTheReference) {
  const std::string bytes = OnnxBuilder(R"(g (float[64,64] x) => (float[] y) {
    product = MatMul(x, x)
    noise = RandomNormalLike<scale=1000.>(product)
    y = Add(product, noise)
  })")
                                .bytes();
  const Model cpu_model = model_in(bytes, {.device = Device::cpu, .seed = 1});
  const NamedTensors inputs = sample_for(cpu_model, 0);
  const Numbers expected = draw(cpu_model, inputs);
  for (const Options& options : {Options{.seed = 1}, Options{.precision = Precision::fp16, .seed = 1},
                                 Options{.precision = Precision::fp16, .target = "sm_90", .seed = 1}}) {
    const Model model = model_in(bytes, options);
    EXPECT_THAT(draw(model, inputs), Pointwise(DoubleNear(8), expected));
    EXPECT_TRUE(verify(model, inputs).passed);
  }
}

TEST(RandomNumbers, CompileAloneAndInAnEpilogue) {
  if (const std::string reason = cuda::why_no_compiler(); !reason.empty()) GTEST_SKIP() << reason;
  const OnnxBuilder builder(R"(g (float[64,64] x) => (float[] y, float16[] z) {
    product = MatMul(x, x)
    noise = RandomNormalLike(product)
    y = Add(product, noise)
    z = RandomUniform<shape=[3,5], dtype=10>()
  })");
  const Stage stage = OnnxModel(builder.save().path()).lower(std::vector{TensorType{DataType::float32, {64, 64}}});
  const cuda::Schedule schedule = cuda::plan(*stage.graph, cuda::hopper());
  EXPECT_THAT(cuda::families(schedule), testing::Not(testing::Contains("host")));
  cuda::expect_compiles(schedule, cuda::hopper(), 1);
}

}  // namespace
}  // namespace inferfuse
