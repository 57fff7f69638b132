#include "runtime/analysis/verify.h"

#include "graph/ir/build.h"
#include "graph/operators/pointwise.h"
#include "runtime/analysis/difference.h"
#include "tests/runtime/analysis/analysis_support.h"

namespace inferfuse::analysis_tests {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Cause = Divergence::Cause;
using Verify = Analysis;

TEST(Difference, IsRelativeToTheLargestFiniteValueAndStrictAboutTheRest) {
  const auto of = [](const std::vector<double>& actual, const std::vector<double>& expected) {
    return difference(make_tensor(float32, {std::ssize(actual)}, actual),
                      make_tensor(float32, {std::ssize(expected)}, expected));
  };
  EXPECT_EQ(of({1.5, -8, NAN, INFINITY}, {1, -8, NAN, INFINITY}).relative, 0.0625);
  EXPECT_EQ(of({NAN, 1, -INFINITY}, {1, NAN, INFINITY}).non_finite, 3);
  EXPECT_EQ(of({NAN, 1}, {1, 1}).relative, INFINITY);
  EXPECT_EQ(of({1}, {1, 1}).relative, INFINITY);
  EXPECT_GT(difference(make_integers({}, {INT64_MAX}), make_integers({}, {INT64_MAX - 1})).relative, 0);
}

/// Wraps a back end, to plant faults in it.
class Saboteur final : public Backend {
 public:
  explicit Saboteur(Backend& honest) : honest_(honest) {}

  std::string name() const override { return "saboteur"; }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples, RewriteOptions rewrites) override {
    rewrite(*graph, rules, rewrites);
    return honest_.compile(std::move(graph), samples, rewrites);
  }

  ProgramPtr compile_for_bucket(std::unique_ptr<Graph>, RewriteOptions, bool, const TuningRequest&) override {
    return nullptr;
  }
  ProgramPtr resize(const ProgramPtr&, const SizeValues&) override { return nullptr; }

  std::unique_ptr<Executor> make_executor() override {
    return std::make_unique<Spoiler>(honest_.make_executor(), spoilt_origin);
  }

  std::vector<Rule> rules;
  /// The kernel that does this node's work gives zeros, and so does the model.
  std::optional<int> spoilt_origin;

 private:
  struct Spoiler final : Executor {
    Spoiler(std::unique_ptr<Executor> executor, std::optional<int> origin)
        : honest(std::move(executor)), spoilt(origin) {}

    static std::vector<Tensor> zeros_like(const std::vector<Tensor>& tensors) {
      return {Tensor(tensors.at(0).type(), tensors[0].shape())};
    }
    std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
      return spoilt ? zeros_like(honest->run(program, inputs)) : honest->run(program, inputs);
    }
    void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
      honest->step(program, inputs, [&](std::size_t launch, const auto& read) {
        const LaunchInfo info = program->launches()[launch];
        const bool spoils = spoilt && !info.is_copy() && overlap(info.origins, {*spoilt});
        after_launch(launch, [&] { return spoils ? zeros_like(read()) : read(); });
      });
    }
    std::vector<double> time(const ProgramPtr&, Tensors, int) override { return {}; }
    std::vector<double> time_launches(const ProgramPtr&, Tensors) override { return {}; }

    std::unique_ptr<Executor> honest;
    std::optional<int> spoilt;
  };

  Backend& honest_;
};

Verification verify_sabotaged(const Model& model, const NamedTensors& inputs, const std::vector<Rule>& rules,
                              std::optional<int> spoilt_origin = {}) {
  const Subject honest = Subject::of(model, inputs);
  Saboteur saboteur(honest.backend);
  saboteur.rules = rules;
  saboteur.spoilt_origin = spoilt_origin;
  return verify({honest.onnx, saboteur, honest.options, honest.rewrites, honest.inputs}, {}, {});
}

bool is_rectifier(const Node& node) {
  return node.as<Pointwise>() != nullptr && node.as<Pointwise>()->expression.contains(Primitive::max);
}

/// Wrong: max(x, 0)  ->  abs(x), for 16 columns only.
Patch rectifier_to_abs(const Site& site) {
  if (!is_rectifier(site.root) || site.root.output().shape().back() != 16) return {};
  return site.replace_with(abs(site.root.input(0)));
}

TEST_F(Verify, PassesARightModelAtEveryPrecision) {
  perceptron();
  for (const Options& options : {on_cpu, hopper, hopper_fp16, {.precision = Precision::bf16, .target = "sm_80"}}) {
    const Verification found = verify(load(options), inputs);
    EXPECT_TRUE(found.passed);
    EXPECT_FALSE(found.divergence);
    EXPECT_EQ(found.outputs.at(0).error > 1e-5, options.precision.has_value());
  }
}

TEST_F(Verify, NamesAWrongRewriteAndPassesWithoutIt) {
  perceptron();
  const std::vector<Rule> planted{{"merge-biases", rectifier_to_abs}};
  for (Options options : {on_cpu, hopper_fp16}) {
    const Verification found = verify_sabotaged(load(options), inputs, planted);
    EXPECT_FALSE(found.passed);
    const Divergence& divergence = found.divergence.value();
    EXPECT_EQ(divergence.cause, Cause::rewrite);
    EXPECT_EQ(divergence.rule, "merge-biases");
    EXPECT_THAT(divergence.nodes, ElementsAre("narrow"));
    EXPECT_THAT(divergence.kernel.onnx_nodes, ElementsAre("second", "narrow"));

    options.disabled_rules = {"merge-biases:narrow"};
    EXPECT_TRUE(verify_sabotaged(load(options), inputs, planted).passed);
  }
}

/// Ends the perceptron as a detector does: with a threshold, a ranking, a class and a suppression, all of close scores.
class VerifyADetector : public Analysis {
 protected:
  VerifyADetector() {
    const auto integers = [&](const Shape& numbers) { return weights(make_integers({std::ssize(numbers)}, numbers)); };
    input("x", varied({400, 64}));
    input("boxes", varied({400, 4}));
    node("first", "MatMul", {"x", weights(varied({64, 16}))});
    node("hidden", "Relu", {"first"});
    node("logits", "MatMul", {"hidden", weights(varied({16, 12}))});
    node("score", "ReduceMax", {"logits"}, {{"axes", Shape{1}}, {"keepdims", std::int64_t{0}}});
    node("class", "ArgMax", {"logits"}, {{"axis", std::int64_t{1}}});
    node("passes", "Greater", {"score", weights(filled({}, 5))});
    node("scores", "Compress", {"score", "passes"});
    node("corners", "Compress", {"boxes", "passes"}, {{"axis", std::int64_t{0}}});
    onnx.node_with_outputs("TopK", {"scores", integers({200})}, {"best", "order"});
    node("kept", "NonMaxSuppression",
         {onnx.node("Reshape", {"corners", integers({1, -1, 4})}),
          onnx.node("Reshape", {"scores", integers({1, 1, -1})}), integers({300}), weights(filled({}, 0.6))});
    onnx.output("best");
    for (const char* name : {"class", "order", "kept"}) onnx.output(name, int64);
  }
};

TEST_F(VerifyADetector, AllowsAnotherOrderAmongCloseScores) {
  const NamedTensors exact = Context(load(on_cpu)).run(inputs);
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    const Model model = load({.precision = precision, .target = "sm_80"});
    ASSERT_GT(difference(Context(model).run(inputs).at("order"), exact.at("order")).absolute, 0);
    EXPECT_TRUE(verify(model, inputs).passed);
    EXPECT_TRUE(verify(model, inputs, exact).passed);
  }
}

TEST_F(VerifyADetector, RefusesWrongScoresAndWrongExpectations) {
  EXPECT_FALSE(verify_sabotaged(load(hopper_fp16), inputs, {{"merge-biases", rectifier_to_abs}}).passed);
  NamedTensors expected = Context(load(on_cpu)).run(inputs);
  std::ranges::reverse(expected.at("order").elements<std::int64_t>());
  EXPECT_FALSE(verify(load(hopper_fp16), inputs, expected).passed);
}

TEST_F(Verify, NamesAWrongKernel) {
  perceptron();
  for (const Options& options : {on_cpu, hopper_fp16}) {
    const Divergence divergence = verify_sabotaged(load(options), inputs, {}, 3).divergence.value();
    EXPECT_EQ(divergence.cause, Cause::kernel);
    EXPECT_THAT(divergence.kernel.onnx_nodes, ElementsAre("second", "narrow"));
    EXPECT_EQ(inspect(load(options), inputs).plan.kernels.at(divergence.position).onnx_nodes, divergence.nodes);
  }
}

TEST_F(Verify, PassesAfterAnOverflowIsRepaired) {
  // The first layer gives 64 * 3 * 3 + 3 = 579, and the second 128 * 579 * 3 = 222336.
  perceptron([](const Shape& shape) { return filled(shape, 3); });
  EXPECT_TRUE(verify(load(hopper_fp16), inputs).passed);
  EXPECT_TRUE(verify(load({.precision = Precision::bf16, .target = "sm_90"}), inputs).passed);
  inputs["x"] = filled({32, 64}, 1e5);
  EXPECT_TRUE(verify(load(hopper_fp16), inputs).passed);
}

TEST_F(Verify, KeptNodesStoreFloat32) {
  perceptron();
  Options options = hopper_fp16;
  EXPECT_THAT(kernel_of("second", options).layout, HasSubstr("float16"));
  options.keep_fp32 = {"second", "narrow"};
  EXPECT_TRUE(verify(load(options), inputs).passed);
  EXPECT_THAT(kernel_of("second", options).layout, HasSubstr("float32"));
}

TEST_F(Verify, NamesAnOverflowInAFloat16Model) {
  input("x", filled({4, 8}, 100, float16));
  node("large", "MatMul", {"x", weights(filled({8, 8}, 100, float16))});
  node("y", "MatMul", {"large", weights(filled({8, 8}, 0.001, float16))});
  onnx.output("y", float16);
  const Divergence divergence = verify(load(hopper), inputs).divergence.value();
  EXPECT_EQ(divergence.cause, Cause::overflow);
  EXPECT_EQ(divergence.tensor, "large");
  EXPECT_EQ(divergence.magnitude, 80000);
}

TEST_F(Verify, NamesAnUnderflowAndBlamesNoKernel) {
  input("x", filled({32, 64}, 1e-4));
  node("small", "MatMul", {"x", weights(filled({64, 128}, 0x1p-16))});
  node("hidden", "Relu", {"small"});
  node("y", "MatMul", {"hidden", weights(filled({128, 16}, 100))});
  onnx.output("y");
  const Divergence divergence = verify(load(hopper_fp16), inputs).divergence.value();
  EXPECT_EQ(divergence.cause, Cause::underflow);
  EXPECT_EQ(divergence.tensor, "hidden");
  EXPECT_NEAR(divergence.magnitude, 64e-4 * 0x1p-16, 1e-10);
  EXPECT_TRUE(verify(load({.precision = Precision::bf16, .target = "sm_90"}), inputs).passed);
}

TEST_F(Verify, AllowsACoordinateToFallIntoTheNextPixel) {
  input("x", varied({400, 64}));
  node("first", "MatMul", {"x", weights(varied({64, 16}))});
  node("hidden", "Relu", {"first"});
  node("edges", "MatMul", {"hidden", weights(varied({16, 4}))});
  node("pixel", "Cast", {"edges"}, {{"to", 7}});
  node("below", "Floor", {"edges"});
  node("above", "Ceil", {"edges"});
  onnx.output("pixel", int64);
  onnx.output("below");
  onnx.output("above");
  const Model model = load(hopper_fp16);
  const Tensor exact = Context(load(on_cpu)).run(inputs).at("pixel");
  ASSERT_GT(difference(Context(model).run(inputs).at("pixel"), exact).absolute, 0);
  EXPECT_TRUE(verify(model, inputs).passed);
  EXPECT_FALSE(verify_sabotaged(model, inputs, {{"planted", rectifier_to_abs}}).passed);
}

TEST_F(Verify, TellsRoundingFromAFault) {
  // The second product takes the difference of two nearly equal numbers, which float16 has made equal.
  input("x", filled({8, 8}, 1));
  Tensor nearly_equal = filled({8, 8}, 1);
  Tensor signs = filled({8, 8}, 1);
  for (int i = 0; i < 8; ++i) signs.elements<float>()[i] = -7;
  nearly_equal.elements<float>()[0] = 1.001F;
  node("close", "MatMul", {"x", weights(nearly_equal)});
  node("y", "MatMul", {"close", weights(signs)});
  onnx.output("y");
  const Divergence divergence = verify(load(hopper_fp16), inputs).divergence.value();
  EXPECT_EQ(divergence.cause, Cause::rounding);
  EXPECT_THAT(divergence.kernel.onnx_nodes, ElementsAre("y"));
}

TEST_F(Verify, BlamesNoStepForATolerancePastThePrecision) {
  perceptron();
  EXPECT_EQ(verify(load(hopper_fp16), inputs, {}, 1e-8).divergence.value().cause, Cause::rounding);
}

TEST_F(Verify, TellsAQuantisersTiesFromAFault) {
  input("x", varied({32, 64}));
  std::string x = "x";
  for (const std::string name : {"a", "b", "c"}) {
    node(name, "MatMul", {x, weights(varied({64, 64}))});
    const Names parameters{weights(filled({}, name == "a" ? 0.3 : name == "b" ? 2 : 20)), weights(filled({}, 3, int8))};
    node(name + "q", "QuantizeLinear", {name, parameters[0], parameters[1]});
    node(x = name + "d", "DequantizeLinear", {name + "q", parameters[0], parameters[1]});
  }
  node("y", "Cast", {"cq"}, {{"to", 3}});
  onnx.output("y", int8);
  const Model model = load({.precision = Precision::bf16, .target = "sm_90"});
  const Verification found = verify(model, inputs);
  EXPECT_TRUE(found.passed);
  EXPECT_GE(found.outputs.at(0).difference, 1);
  EXPECT_EQ(found.divergence.value().cause, Cause::quantisation);
  EXPECT_FALSE(verify(model, inputs, {}, 1e-4).passed);
  EXPECT_FALSE(verify(model, inputs, {{"y", filled({32, 64}, 0, int8)}}).passed);

  const Verification faulty = verify_sabotaged(load(on_cpu), inputs, {}, 1);
  EXPECT_FALSE(faulty.passed);
  EXPECT_EQ(faulty.divergence.value().cause, Cause::kernel);
}

TEST_F(Verify, ComparesWithGivenOutputs) {
  input("x", make_tensor(float32, {2}, {-1, 4}));
  node("y", "Relu", {"x"});
  onnx.output("y");
  const Model model = load(on_cpu);
  const NamedTensors near{{"y", make_tensor(float32, {2}, {0, 5})}};
  const Verification found = verify(model, inputs, near);
  EXPECT_FALSE(found.passed);
  EXPECT_EQ(found.outputs.at(0).error, 0.2);
  EXPECT_FALSE(found.divergence) << "the files are at fault";
  EXPECT_TRUE(verify(model, inputs, near, 0.25).passed);
  EXPECT_THAT(verify(model, inputs, {{"y", filled({3}, 0)}}).outputs.at(0).fault, HasSubstr("[2], not [3]"));
  EXPECT_THROW(verify(model, inputs, {{"z", filled({2}, 0)}}), Error);
}

TEST_F(Verify, FollowsAModelThroughItsStages) {
  input("x", varied({4, 8}));
  input("shape", make_integers({2}, {2, 16}));
  node("early", "Softmax", {"x"});
  node("shaped", "Reshape", {"early", "shape"});
  node("shifted", "Sub", {"shaped", weights(filled({}, 0.5))});
  node("y", "Relu", {"shifted"});
  onnx.output("y");
  const Model model = load(hopper);
  EXPECT_TRUE(verify(model, inputs).passed);
  const Divergence divergence = verify_sabotaged(model, inputs, {{"planted", rectifier_to_abs}}).divergence.value();
  EXPECT_THAT(divergence.nodes, ElementsAre("y"));
  EXPECT_THAT(inspect(model, inputs).plan.kernels.at(divergence.position).onnx_nodes, Contains("y"));
}

}  // namespace
}  // namespace inferfuse::analysis_tests
