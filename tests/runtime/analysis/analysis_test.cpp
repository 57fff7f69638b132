// Inspecting, profiling and verifying. GPU plans are played on the host.

#include "inferfuse/analysis.h"

#include <gmock/gmock.h>

#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"
#include "runtime/analysis/difference.h"
#include "runtime/analysis/verify.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Cause = Divergence::Cause;
using Names = std::vector<std::string>;
using enum DataType;

const Options on_cpu{.device = Device::cpu};
const Options hopper{.target = "sm_90"};
const Options hopper_fp16{.precision = Precision::fp16, .target = "sm_90"};

Tensor filled(const Shape& shape, double value, DataType type = float32) {
  return make_tensor(type, shape, std::vector<double>(element_count(shape), value));
}

/// Values of both signs that float16 cannot hold exactly.
Tensor varied(const Shape& shape) {
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(i * i));
  return make_tensor(float32, shape, values);
}

/// Builds a model whose nodes are named after their results.
class Analysis : public testing::Test {
 protected:
  void input(const std::string& name, const Tensor& tensor) { inputs[onnx.input(name, type_of(tensor))] = tensor; }
  std::string weights(const Tensor& tensor) { return onnx.initializer(tensor); }
  void node(const std::string& name, const std::string& type, const Names& operands,
            const OnnxBuilder::Attributes& attributes = {}) {
    onnx.node_with_outputs(type, operands, {name}, attributes);
  }

  /// y = relu(relu(x w1 + b) w2) w3, with 32 rows of 64, 128, 16 and 8 columns.
  void perceptron(const std::function<Tensor(const Shape&)>& make = varied) {
    input("x", make({32, 64}));
    node("first", "MatMul", {"x", weights(make({64, 128}))});
    node("biased", "Add", {"first", weights(make({128}))});
    node("hidden", "Relu", {"biased"});
    node("second", "MatMul", {"hidden", weights(make({128, 16}))});
    node("narrow", "Relu", {"second"});
    node("y", "MatMul", {"narrow", weights(make({16, 8}))});
    onnx.output("y");
  }

  Model load(const Options& options) const { return Model(onnx.save().path(), options); }

  /// Without the copies, which are a back end's own business.
  std::vector<KernelDetail> kernels(const Options& options) const {
    std::vector<KernelDetail> all = inspect(load(options), inputs).plan.kernels;
    std::erase_if(all, [](const KernelDetail& kernel) { return kernel.operation == "copy"; });
    return all;
  }

  KernelDetail kernel_of(const std::string& name, const Options& options = hopper) const {
    for (const KernelDetail& kernel : kernels(options)) {
      if (std::ranges::count(kernel.onnx_nodes, name) > 0) return kernel;
    }
    throw std::runtime_error("no kernel does " + name);
  }

  std::string refusal(const Options& options) const {
    try {
      profile(load(options), inputs, {.iterations = 1});
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid);
      return error.what();
    }
    return "no error";
  }

  OnnxBuilder onnx;
  NamedTensors inputs;
};

using Inspect = Analysis;
using Profiling = Analysis;
using Verify = Analysis;

TEST_F(Inspect, CountsWhatTheFileHolds) {
  perceptron();
  const Inspection found = inspect(load(on_cpu), inputs);
  EXPECT_THAT(found.opsets, Contains(std::pair("ai.onnx", 17)));
  EXPECT_THAT(found.operators, ElementsAre(std::pair("Add", 1), std::pair("MatMul", 3), std::pair("Relu", 2)));
  // 8192 + 128 + 2048 + 128 values.
  EXPECT_EQ(found.weight_count, 10496);
  EXPECT_EQ(found.weight_bytes, 41984);
}

TEST_F(Inspect, CountsWeightsInConstantNodes) {
  input("x", varied({4}));
  node("w", "Constant", {}, {{"value", varied({3, 4})}});
  node("y", "Mul", {"x", "w"});
  onnx.output("y");
  EXPECT_EQ(inspect(load(on_cpu), inputs).weight_bytes, 48);
}

TEST_F(Inspect, CountsOperationsAndBytesAsOnPaper) {
  perceptron();
  for (Options options : {on_cpu, hopper}) {
    const KernelDetail fused = kernel_of("first", options);
    EXPECT_THAT(fused.onnx_nodes, ElementsAre("first", "biased", "hidden"));
    // 2 * 32 * 128 * 64 for the product, and 4096 each for the bias and the maximum.
    EXPECT_EQ(fused.operations, 532480);
    // x has 2048 floats, w 8192, the bias 128 and the result 4096.
    EXPECT_EQ(fused.bytes, 57856);
    options.fuse = false;
    EXPECT_EQ(kernel_of("biased", options).operations, 4096);
    EXPECT_EQ(kernel_of("biased", options).bytes, 33280);
  }
  // 4096 values in, 2048 weights and 512 values out, of 2 bytes each.
  EXPECT_EQ(kernel_of("second", hopper_fp16).bytes, 13312);
  EXPECT_EQ(kernel_of("second", hopper_fp16).layout, "float16[32,16] row-major");
}

TEST_F(Inspect, CountsAGroupedConvolutionAndAGatherAsOnPaper) {
  input("x", varied({1, 8, 9, 9}));
  input("ids", make_integers({3}, {7, 0, 999}));
  node("conv", "Conv", {"x", weights(varied({16, 4, 3, 3}))}, {{"group", std::int64_t{2}}, {"strides", Shape{2, 2}}});
  node("rows", "Gather", {weights(varied({1000, 10})), "ids"});
  onnx.output("conv");
  onnx.output("rows");
  // 16 * 4 * 4 results of 4 * 3 * 3 multiply-adds; 648 values in, 576 weights, 256 values out.
  EXPECT_EQ(kernel_of("conv").operations, 18432);
  EXPECT_EQ(kernel_of("conv").bytes, 5920);
  // 30 floats read and written, and 3 indices of 8 bytes.
  EXPECT_EQ(kernel_of("rows").bytes, 264);
}

TEST_F(Inspect, WritesFormulasWithTheBracketsAndNamesThatTheyNeed) {
  input("x", varied({8, 8}));
  input("z", varied({8, 8}));
  node("product", "MatMul", {"x", weights(varied({8, 8}))});
  node("sum", "Add", {"product", "z"});
  node("gate", "Sigmoid", {"sum"});
  node("less", "Sub", {"z", "gate"});
  node("y", "Mul", {"sum", "less"});
  onnx.output("y");
  EXPECT_EQ(kernel_of("y").formula, "t0 = matmul(x0, w0) + x1; t0 * (x1 - sigmoid(t0))");
}

TEST_F(Inspect, SaysWhyWorkWasLeftUnfused) {
  input("x", varied({8, 8}));
  input("ids", make_integers({2}, {1, 0}));
  for (const char* name : {"a", "b", "c"}) node(name, "MatMul", {"x", weights(filled({8, 8}, name[0]))});
  node("after_output", "Relu", {"a"});
  node("after_shared", "Relu", {"b"});
  node("other", "Softmax", {"b"});
  node("rows", "Gather", {"c", "ids"});
  node("after_gather", "Relu", {"rows"});
  node("after_input", "Relu", {"x"});
  for (const char* name : {"a", "after_output", "after_shared", "other", "after_gather", "after_input"})
    onnx.output(name);
  EXPECT_EQ(kernel_of("after_output").unfused_because, "the result of a is also a graph output");
  EXPECT_EQ(kernel_of("after_shared").unfused_because, "the result of b is also read by other");
  EXPECT_THAT(kernel_of("after_gather").unfused_because, HasSubstr("gather kernel, which takes no epilogue"));
  EXPECT_THAT(kernel_of("after_input").unfused_because, HasSubstr("reads only inputs"));
  EXPECT_EQ(kernel_of("a").unfused_because, "");
}

TEST_F(Inspect, GivesAReasonOnceAndNeverBlamesANodeForReadingItself) {
  input("x", varied({3, 2, 8}));
  node("y", "ReduceLogSumExp", {"x"}, {{"axes", Shape{1}}});
  onnx.output("y");
  Names reasons;
  for (const KernelDetail& kernel : kernels(hopper)) reasons.push_back(kernel.unfused_because);
  EXPECT_THAT(reasons, Contains(HasSubstr("several of that node's own steps")));
  EXPECT_THAT(reasons, Each(testing::Not(testing::ContainsRegex("read by y|own steps.*own steps"))));
}

TEST_F(Inspect, ARuleIsSwitchedOffForAllNodesOrSome) {
  perceptron();
  Options options = hopper;
  options.disabled_rules = {"fuse-epilogue:sec*"};
  EXPECT_THAT(kernel_of("first", options).onnx_nodes, ElementsAre("first", "biased", "hidden"));
  EXPECT_THAT(kernel_of("narrow", options).onnx_nodes, ElementsAre("narrow"));
  EXPECT_EQ(kernel_of("narrow", options).unfused_because, "the rule fuse-epilogue is switched off");
  options.disabled_rules = {"fuse-epilogue"};
  EXPECT_EQ(kernels(options).size(), 5);
  EXPECT_TRUE(verify(load(options), inputs).passed);
}

TEST_F(Inspect, UnknownNamesAreRefused) {
  perceptron();
  EXPECT_THAT(refusal({.disabled_rules = {"fuse"}}), AllOf(HasSubstr("no rule 'fuse'"), HasSubstr("fuse-epilogue")));
  EXPECT_THAT(refusal({.disabled_rules = {"fuse-epilogue:third"}}), HasSubstr("matches 'third'"));
  EXPECT_THAT(refusal({.keep_fp32 = {"z*"}}), HasSubstr("matches 'z*'"));
  EXPECT_THAT(refusal({.target = "sm_10"}), HasSubstr("sm_90"));
  EXPECT_THAT(refusal(hopper), HasSubstr("cannot be timed"));
}

TEST_F(Inspect, EachNodeOfAMergedShortcutIsUnderOneKernel) {
  const auto conv_and_norm = [&](const std::string& name, const std::string& x) {
    node(name, "Conv", {x, weights(filled({64, 64, 1, 1}, name[1]))});
    node(name + "_norm", "BatchNormalization",
         {name, weights(filled({64}, 1)), weights(filled({64}, 0.5)), weights(filled({64}, 0)),
          weights(filled({64}, 1))});
  };
  input("x", varied({1, 64, 8, 8}));
  conv_and_norm("stem", "x");
  node("stem_relu", "Relu", {"stem_norm"});
  conv_and_norm("main", "stem_relu");
  conv_and_norm("side", "x");
  node("sum", "Add", {"main_norm", "side_norm"});
  node("y", "Relu", {"sum"});
  onnx.output("y");
  const std::vector<KernelDetail> found = kernels(hopper_fp16);
  ASSERT_EQ(found.size(), 2);
  EXPECT_THAT(found[0].onnx_nodes, ElementsAre("stem", "stem_norm", "stem_relu"));
  EXPECT_THAT(found[1].onnx_nodes, ElementsAre("main", "main_norm", "side", "side_norm", "sum", "y"));
}

TEST_F(Inspect, PrintsTheGraphAfterAnyPass) {
  perceptron();
  const Model model = load(on_cpu);
  EXPECT_THAT(print_graph(model, inputs, "import", GraphFormat::text),
              HasSubstr("%1 = matmul(%0, w[64,128]) : float32[32,128]  # first\n%2 = %1 + w[128] : "));
  EXPECT_THAT(print_graph(model, inputs, "pointwise", GraphFormat::text), HasSubstr("%2 = max(%1 + w[128], 0)"));
  EXPECT_THAT(print_graph(model, inputs, "last", GraphFormat::graphviz),
              AllOf(HasSubstr(R"(n1 [label="%1 = max(matmul(%0, w[64,128]) + w[128], 0)\l)"), HasSubstr("n1 -> n2;")));
  EXPECT_THROW(print_graph(model, inputs, "fusion", GraphFormat::text), Error);
}

TEST_F(Inspect, ANameCannotLeaveItsGraphvizLabel) {
  input("x", varied({2}));
  node("\\\"];&\n", "Relu", {"x"});
  onnx.output("\\\"];&\n");
  EXPECT_THAT(print_graph(load(on_cpu), inputs, "last", GraphFormat::graphviz), HasSubstr(R"(\l\\\"];&amp; \l"];)"));
}

TEST_F(Inspect, NoNameReachesAKernelsSource) {
  input("secret x", varied({8, 8}));
  node("secret product", "MatMul", {"secret x", onnx.initializer(varied({8, 8}), "secret w")});
  node("secret y", "Softmax", {"secret product"});
  onnx.output("secret y");
  for (const char* name : {"secret product", "secret y"})
    EXPECT_THAT(kernel_of(name, hopper_fp16).source, AllOf(HasSubstr("_kernel"), testing::Not(HasSubstr("secret"))));
}

TEST_F(Inspect, APlanHasSourcesEdgesAndBlocksThatDoNotCollide) {
  perceptron();
  const PlanDetail plan = inspect(load(hopper_fp16), inputs).plan;
  for (int position = 0; position < std::ssize(plan.kernels); ++position) {
    EXPECT_THAT(plan.kernels[position].source, HasSubstr("_kernel"));
    EXPECT_EQ(plan.kernels[position].producers, position == 0 ? std::vector<int>() : std::vector{position - 1});
  }
  ASSERT_GE(plan.blocks.size(), 4);
  for (const ArenaBlock& a : plan.blocks) {
    EXPECT_LE(a.offset + a.bytes, plan.arena_bytes);
    EXPECT_LT(a.last, std::ssize(plan.kernels));
    for (const ArenaBlock& b : plan.blocks) {
      const bool apart = a.last < b.first || b.last < a.first;
      EXPECT_TRUE(&a == &b || apart || a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
    }
  }
}

// Fused, the random numbers take a tiny kernel and a large one.
TEST_F(Profiling, GivesNoKernelToOneThatIsTooSmallToHaveReplacedIt) {
  input("x", varied({1, 26, 32}));
  node("product", "MatMul", {"x", weights(varied({32, 32}))});
  node("turned", "Transpose", {"product"}, {{"perm", Shape{0, 2, 1}}});
  node("noise", "RandomNormalLike", {"turned"});
  node("scale", "Exp", {"turned"});
  node("y", "Mul", {"noise", "scale"});
  onnx.output("y");
  const Profile found = profile(load(on_cpu), inputs, {.iterations = 1});
  ASSERT_GT(found.replaced_by.size(), 1);
  for (std::size_t i = 0; i < found.replaced_by.size(); ++i)
    EXPECT_GE(2 * found.fused.kernels.at(found.replaced_by[i]).operations, found.unfused.kernels[i].operations) << i;
}

TEST_F(Profiling, GivesEachUnfusedKernelToTheOneThatReplacedIt) {
  perceptron();
  const Profile found = profile(load(on_cpu), inputs, {.iterations = 3});
  EXPECT_THAT(found.replaced_by, ElementsAre(0, 0, 0, 1, 1, 2));
  EXPECT_THAT(found.fused.kernel_milliseconds, AllOf(testing::SizeIs(3), Each(testing::Gt(0))));
  EXPECT_THAT(found.unfused.kernel_milliseconds, AllOf(testing::SizeIs(6), Each(testing::Gt(0))));
  EXPECT_GT(found.fused.milliseconds, 0);
  EXPECT_THAT(found.ceilings.operations_per_second, AllOf(testing::Gt(1e7), testing::Lt(1e15)));
  EXPECT_THAT(found.ceilings.bytes_per_second, AllOf(testing::Gt(1e7), testing::Lt(1e14)));
  EXPECT_LT(found.error, 1e-5);
}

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

  ProgramPtr compile_untuned(std::unique_ptr<Graph>, RewriteOptions, bool) override { return nullptr; }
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

TEST_F(Analysis, SaysInWhichTypeEachProductMultiplies) {
  input("x", filled({32, 64}, 1, uint8));
  node("sums", "MatMulInteger", {"x", weights(filled({64, 32}, 2, int8))});
  node("floats", "Cast", {"sums"}, {{"to", 1}});
  node("y", "MatMul", {"floats", weights(varied({32, 16}))});
  onnx.output("y");
  const auto types = [&](const Options& options) {
    Names list;
    for (const KernelDetail& kernel : kernels(options)) {
      if (!kernel.multiplies.empty()) list.push_back(kernel.multiplies);
    }
    return list;
  };
  EXPECT_THAT(types(on_cpu), ElementsAre("int16 x int8", "float32"));
  EXPECT_THAT(types(hopper_fp16), ElementsAre("uint8 x int8", "float16"));
  EXPECT_THAT(types({.precision = Precision::tf32, .target = "sm_90"}), ElementsAre("uint8 x int8", "tf32"));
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
}  // namespace inferfuse
