#include "inferfuse/quantize.h"

#include <cmath>
#include <set>

#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

const Options one_thread{.device = Device::cpu, .threads = 1};

Tensor normal(const Shape& shape, std::size_t seed, float deviation = 1) {
  Tensor tensor(DataType::float32, shape);
  std::mt19937 generator(seed);
  for (float& value : tensor.elements<float>()) value = std::normal_distribution<float>(0, deviation)(generator);
  return tensor;
}

/// A model with the input x and the output y. Its nodes are named after their results.
class Quantize : public testing::Test {
 protected:
  void start(const Shape& shape, int opset = 17) {
    builder = OnnxBuilder(opset);
    builder.input("x", {DataType::float32, shape});
    builder.output("y");
    samples = {8, [shape](std::size_t number) { return NamedTensors{{"x", normal(shape, 1000 + number)}}; }};
  }

  std::string add(const std::string& name, const std::string& type, const OnnxBuilder::Names& inputs,
                  const OnnxBuilder::Attributes& attributes = {}) {
    builder.node_with_outputs(type, inputs, {name}, attributes);
    return name;
  }

  std::string weights(const Shape& shape, float deviation = 0.1F) {
    return builder.initializer(normal(shape, ++seed, deviation));
  }

  std::string conv(const std::string& name, const std::string& x, int from, int to, int size) {
    return add(name, "Conv", {x, weights({to, from, size, size}), weights({to})}, {{"pads", Shape(4, size / 2)}});
  }

  QuantizeReport write(QuantizeOptions options = {}) {
    file = builder.save();
    options.threads = 1;
    return quantize(file.path(), result(), samples, options);
  }

  std::filesystem::path result() const { return file.path().parent_path() / "result.onnx"; }

  /// By the two files alone. Of eight samples, these two are held out.
  double held_out_error() const {
    Context original{Model(file.path(), one_thread)};
    Context quantised{Model(result(), one_thread)};
    double count = 0;
    double sum = 0;
    double squares = 0;
    double differences = 0;
    for (const int sample : {3, 7}) {
      const std::vector<double> expected = to_doubles(only(original.run(samples.read(sample))));
      const std::vector<double> actual = to_doubles(only(quantised.run(samples.read(sample))));
      for (std::size_t i = 0; i < expected.size(); ++i, ++count) {
        sum += expected[i];
        squares += expected[i] * expected[i];
        differences += std::pow(actual[i] - expected[i], 2);
      }
    }
    return std::sqrt(differences / (squares - sum * sum / count));
  }

  void expect_true_error(const QuantizeReport& report, double most) const {
    EXPECT_THAT(report.error, testing::Optional(testing::DoubleNear(held_out_error(), 1e-4)));
    EXPECT_THAT(report.error, testing::Optional(AllOf(testing::Gt(1e-3), testing::Lt(most))));
    EXPECT_EQ(report.bytes, file_size(result()));
  }

  PlanDetail gpu_plan(const std::filesystem::path& path, const char* target = "sm_90") const {
    return inspect(Model(path, {.precision = Precision::fp16, .target = target}), samples.read(0)).plan;
  }

  OnnxBuilder builder;
  Samples samples;
  TemporaryModel file{""};
  std::size_t seed = 0;
};

TEST_F(Quantize, KeepsEightBitsBetweenConvolutions) {
  start({1, 3, 8, 8}, 11);
  const std::string stem = add("rectified", "Relu", {conv("stem", "x", 3, 32, 3)});
  const std::string pooled = add("pool", "MaxPool", {stem}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  const std::string inner = conv("first", pooled, 32, 32, 3);
  const std::string swish = add("swish", "Mul", {inner, add("gate", "Sigmoid", {inner})});
  const std::string sum = add("sum", "Add", {conv("second", swish, 32, 32, 3), pooled});
  conv("y", add("joined", "Concat", {sum, swish}, {{"axis", 1}}), 64, 16, 1);

  const QuantizeReport report = write();
  EXPECT_THAT(report.quantized_layers, testing::UnorderedElementsAre("first", "second", "y"));
  EXPECT_THAT(report.float_layers, ElementsAre(FieldsAre("stem", HasSubstr("channels"))));
  EXPECT_EQ(report.calibration_samples, 6);
  EXPECT_LT(report.bytes, report.original_bytes / 2);
  expect_true_error(report, 0.05);

  const PlanDetail plan = gpu_plan(result());
  EXPECT_LE(plan.kernels.size(), gpu_plan(file.path()).kernels.size());
  for (const KernelDetail& kernel : plan.kernels) {
    const auto does = [&](const char* node) { return std::ranges::count(kernel.onnx_nodes, node) > 0; };
    if (does("first") || does("second")) {
      EXPECT_THAT(kernel.layout, HasSubstr("int8")) << kernel.formula;
    }
  }
}

TEST_F(Quantize, AShortcutSharesItsSumsUnlessThatCostsAccuracy) {
  // A shortcut with small weights would keep few of their bits.
  for (const auto& [deviation, launches] : {std::pair{0.1F, 1}, {0.002F, 2}}) {
    start({1, 3, 8, 8});
    const std::string x = add("rectified", "Relu", {conv("stem", "x", 3, 64, 3)});
    const std::string inner = add("inner", "Relu", {conv("first", x, 64, 64, 1)});
    add("shortcut", "Conv", {x, weights({96, 64, 1, 1}, deviation)});
    const std::string sum = add("sum", "Add", {conv("second", inner, 64, 96, 1), "shortcut"});
    conv("y", add("block", "Relu", {sum}), 96, 16, 1);
    expect_true_error(write(), 0.05);

    const auto is_summand = [](const KernelDetail& kernel) {
      return std::ranges::count(kernel.onnx_nodes, "second") + std::ranges::count(kernel.onnx_nodes, "shortcut") > 0;
    };
    for (const char* target : {"sm_90", "sm_80"})
      EXPECT_EQ(std::ranges::count_if(gpu_plan(result(), target).kernels, is_summand), launches) << target;
    const Model on_cpu(result(), {.device = Device::cpu});
    const auto is_product = [&](const KernelDetail& kernel) {
      return is_summand(kernel) && kernel.operation.starts_with("conv");
    };
    EXPECT_EQ(std::ranges::count_if(inspect(on_cpu, samples.read(0)).plan.kernels, is_product), launches);
  }
}

TEST_F(Quantize, ReadsEachFormOfAMatrixProductInEachFormat) {
  start({64, 40});
  add("plain", "MatMul", {"x", weights({40, 48})});
  add("sibling", "Gemm", {"x", weights({48, 40}), weights({48})}, {{"transB", 1}});
  add("gemm", "Gemm", {add("sum", "Add", {"plain", "sibling"}), weights({48, 32})});
  add("tied", "MatMul", {"gemm", add("table", "Transpose", {weights({36, 32})})});
  add("scaled", "Gemm", {"tied", weights({36, 32})}, {{"alpha", 2.0F}});
  add("y", "MatMul", {"scaled", weights({32, 4})});
  for (const auto& [format, most] :
       {std::pair{QuantizedFormat::int8, 0.04}, {QuantizedFormat::fp8, 0.1}, {QuantizedFormat::int4, 0.2}}) {
    const QuantizeReport report = write({.format = format});
    EXPECT_THAT(report.quantized_layers, ElementsAre("plain", "sibling", "gemm", "tied"));
    EXPECT_THAT(report.float_layers,
                ElementsAre(FieldsAre("scaled", HasSubstr("alpha")), FieldsAre("y", HasSubstr("small"))));
    expect_true_error(report, most);
  }

  const Samples given = std::exchange(samples, {});
  const QuantizeReport blind = write({.format = QuantizedFormat::int4, .keep_float = {"ge*"}});
  EXPECT_THAT(blind.quantized_layers, ElementsAre("plain", "sibling", "tied"));
  EXPECT_EQ(blind.error, std::nullopt);
  samples = given;
  EXPECT_LT(held_out_error(), 0.2);
}

TEST_F(Quantize, InInt4AWideLastLayerKeepsEightBits) {
  start({4, 40});
  Tensor identity(DataType::float32, {40, 40});
  for (int i = 0; i < 40; ++i) identity.elements<float>()[i * 41] = 1;
  add("y", "MatMul", {add("exact", "MatMul", {"x", builder.initializer(identity)}), weights({40, 80})});
  const QuantizeReport report = write({.format = QuantizedFormat::int4});
  EXPECT_THAT(report.quantized_layers, ElementsAre("exact", "y"));
  expect_true_error(report, 0.02);
}

TEST_F(Quantize, InInt4AnEmbeddingTableSharesTheOutputLayersCodes) {
  constexpr std::int64_t words = 4096;
  constexpr std::int64_t width = 256;
  samples = {8, [](std::size_t number) {
               const auto word = static_cast<std::int64_t>(number);
               return NamedTensors{{"x", make_integers({3}, {word, words - 1 - word, -7})}};
             }};
  for (const bool is_stored_by_words : {true, false}) {
    builder = OnnxBuilder(17);
    builder.input("x", {DataType::int64, {3}});
    builder.output("y");
    const std::string stored = weights(is_stored_by_words ? Shape{words, width} : Shape{width, words});
    const std::string turned = add("turned", "Transpose", {stored});
    add("table", "Gather", {is_stored_by_words ? stored : turned, "x"});
    add("positions", "Gather", {weights({words, 1}), "x"});
    add("y", "MatMul", {add("sum", "Add", {"table", "positions"}), is_stored_by_words ? turned : stored});

    const QuantizeReport report = write({.format = QuantizedFormat::int4});
    EXPECT_THAT(report.quantized_layers, ElementsAre("table", "y"));
    EXPECT_THAT(report.float_layers, IsEmpty());
    EXPECT_LT(report.bytes, words * width * 5 / 4);
    expect_true_error(report, 0.02);
  }
}

TEST_F(Quantize, InInt4AnIndexOutsideATableStillFails) {
  constexpr std::int64_t words = 4096;
  samples = {8, [](std::size_t number) {
               return NamedTensors{{"x", make_integers({1}, {static_cast<std::int64_t>(number)})}};
             }};
  builder = OnnxBuilder(17);
  builder.input("x", {DataType::int64, {1}});
  builder.output("y");
  add("y", "Gather", {weights({words, 256}), "x"});
  EXPECT_THAT(write({.format = QuantizedFormat::int4}).quantized_layers, ElementsAre("y"));
  for (const std::int64_t index : {words, -words - 1}) {
    const NamedTensors inputs{{"x", make_integers({1}, {index})}};
    EXPECT_THAT(failure_of([&] { Context(Model(result(), one_thread)).run(inputs); }), HasSubstr("is outside an axis"));
  }
  Context context(Model(result(), {.target = "sm_90"}));
  context.run({{"x", make_integers({1}, {7})}});
  EXPECT_THAT(context.kernels(), testing::SizeIs(3)) << "the check takes no launch";
}

// As in a merged decoder, the branches share their weights and the names of their values.
TEST_F(Quantize, InInt4BranchesAndLoopsShareTheCodesOfTheirWeights) {
  builder = OnnxBuilder(R"(g (float[4,256] x, bool c) => (float[4,256] y) {
      z = If(c) <
          then_branch = a () => (float[4,256] t) { u = Gemm(x, w, b) t = Relu(u) },
          else_branch = e () => (float[4,256] t) { v = Identity(w) u = MatMul(x, v) t = Neg(u) }>
      trips = Constant<value = int64 {2}>()
      y = Loop(trips, , z) <body = l (int64 i, bool go, float[4,256] h) => (bool on, float[4,256] u) {
          on = Identity(go) v = Transpose(w) u = Gemm<transB = 1>(h, v, b) }> })");
  builder.initializer(normal({256, 256}, 1, 0.1F), "w");
  builder.initializer(normal({256}, 2), "b");
  samples = {8, [](std::size_t number) {
               return NamedTensors{{"x", normal({4, 256}, 1000 + number)},
                                   {"c", make_tensor(DataType::boolean, {}, {number < 4 ? 1.0 : 0.0})}};
             }};
  const QuantizeReport report = write({.format = QuantizedFormat::int4});
  EXPECT_THAT(report.quantized_layers, testing::SizeIs(3));
  EXPECT_LT(report.bytes, 256 * 256);
  expect_true_error(report, 0.2);

  EXPECT_THAT(write({.format = QuantizedFormat::int4, .keep_float = {"MatMul#1"}}).float_layers,
              testing::Contains(FieldsAre("MatMul#1", StartsWith("kept on request"))));
  EXPECT_THAT(failure_of([&] { write(); }), HasSubstr("in a subgraph, which only int4 takes"));
}

TEST_F(Quantize, LeavesOnlyTheSensitiveLayerInFloat) {
  start({1, 32, 4, 4});
  // The signal rides on an offset that takes all the steps, and that the second layer's bias removes again.
  Tensor identity(DataType::float32, {32, 32, 1, 1});
  for (int i = 0; i < 32; ++i) identity.elements<float>()[i * 33] = 1;
  const auto all = [&](const Shape& shape, double x) {
    return builder.initializer(make_tensor(DataType::float32, shape, std::vector(32, x)));
  };
  add("lifted", "Add", {conv("first", "x", 32, 32, 1), all({32, 1, 1}, 1000)});
  add("second", "Conv", {"lifted", builder.initializer(identity), all({32}, -1000)});
  conv("y", "second", 32, 32, 1);

  std::set<std::string, std::less<>> tasks;
  const QuantizeReport report = write({.progress = [&](std::string_view task, auto, auto) { tasks.emplace(task); }});
  EXPECT_THAT(report.float_layers, ElementsAre(FieldsAre("second", "too sensitive")));
  EXPECT_THAT(tasks, testing::IsSupersetOf({"calibrating", "measuring", "ranking layers"}));
  expect_true_error(report, 0.1);

  EXPECT_THAT(write({.max_error = 100}).float_layers, IsEmpty());
  EXPECT_THAT(failure_of([&] { write({.max_error = 1e-5}); }), AllOf(StartsWith("1: "), HasSubstr("least sensitive")));
  EXPECT_FALSE(exists(result()));
}

TEST_F(Quantize, MeasuresOnSamplesThatItDidNotCalibrateOn) {
  start({4, 32});
  add("y", "MatMul", {"x", weights({32, 32})});
  samples.read = [](std::size_t i) { return NamedTensors{{"x", normal({4, 32}, i, i % 4 == 3 ? 20 : 1)}}; };
  EXPECT_GT(write({.max_error = 1}).error, 0.5);
}

TEST_F(Quantize, AFewLargeColumnsDoNotTakeAllTheSteps) {
  start({16, 32});
  Tensor gains = make_tensor(DataType::float32, {32}, std::vector(32, 1.0));
  Tensor matrix = normal({32, 32}, 0);
  gains.elements<float>()[0] = 50;
  for (float& weight : matrix.elements<float>().first(32)) weight /= 50;
  add("y", "MatMul", {add("wide", "Mul", {"x", builder.initializer(gains)}), builder.initializer(matrix)});
  expect_true_error(write(), 0.06);
}

TEST_F(Quantize, MeasuresEachPartOfAConcatenatedOutput) {
  start({4, 32});
  add("boxes", "Mul", {"x", weights({32}, 1e4F)});
  add("y", "Concat", {"boxes", add("scores", "MatMul", {"x", weights({32, 32})})}, {{"axis", 1}});
  EXPECT_EQ(write().worst_output, "scores");
}

TEST_F(Quantize, RefusesWithTheCause) {
  start({4, 32});
  add("y", "MatMul", {"x", weights({32, 32})});
  write();
  const auto refusal = [&](const std::filesystem::path& from, const std::filesystem::path& to) {
    return failure_of([&] { quantize(from, to, samples); });
  };
  EXPECT_THAT(refusal(file.path(), file.path()), HasSubstr("would replace the input"));
  EXPECT_THAT(refusal(file.path(), file.path().parent_path()), HasSubstr("not a regular file"));
  EXPECT_THAT(refusal(result(), file.path()), AllOf(StartsWith("3: "), HasSubstr("quantised already")));
  EXPECT_EQ(contents_of(file.path()), builder.bytes());
  EXPECT_THAT(failure_of([&] { write({.keep_float = {"y"}}); }), HasSubstr("this format; 'y': kept on request"));
  EXPECT_THAT(failure_of([&] { write({.keep_float = {"z"}}); }), HasSubstr("no node of the model matches 'z'"));
  EXPECT_THAT(failure_of([&] { write({.max_error = NAN}); }), HasSubstr("above 0"));

  samples.read = [](std::size_t i) {
    return NamedTensors{{"x", make_tensor(DataType::float32, {4, 32}, std::vector<double>(128, i == 2 ? NAN : 1))}};
  };
  EXPECT_THAT(failure_of([&] { write(); }), HasSubstr("sample 2: the value 'x': it holds nan"));
  samples.count = 1;
  EXPECT_THAT(failure_of([&] { write(); }), HasSubstr("at least 2 samples"));
}

}  // namespace
}  // namespace inferfuse
