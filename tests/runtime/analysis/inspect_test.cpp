// Inspecting and profiling.

#include "tests/runtime/analysis/analysis_support.h"

namespace inferfuse::analysis_tests {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Inspect = Analysis;
using Profiling = Analysis;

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
  // Smaller work would share a launch.
  input("x", varied({5000, 8}));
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

TEST_F(Inspect, SaysInWhichTypeEachProductMultiplies) {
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
  EXPECT_THAT(types(on_cpu), ElementsAre("uint8 x int8", "float32"));
  EXPECT_THAT(types(hopper_fp16), ElementsAre("uint8 x int8", "float16"));
  EXPECT_THAT(types({.precision = Precision::tf32, .target = "sm_90"}), ElementsAre("uint8 x int8", "tf32"));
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

}  // namespace
}  // namespace inferfuse::analysis_tests
