// The direct interface to the kernels, with its plans played on the host.

#include <gmock/gmock.h>

#include "tests/fixtures/gpu/layer_call.h"
#include "tests/fixtures/gpu/layer_dice.h"

namespace inferfuse {
namespace {

using enum DataType;
using enum LayerDescriptor::Product;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr Dims nhwc{0, 2, 3, 1};
const Options hopper{.target = "sm_90"};

constexpr LayerDescriptor stem{.input = {float16, {32, 3, 224, 224}},
                               .weights = {float16, {64, 3, 7, 7}},
                               .output = {float16},
                               .bias = TensorDescriptor{float32, {64}},
                               .strides = {2, 2},
                               .pads = {3, 3, 3, 3}};
static_assert(stem.output_shape() == Dims{32, 64, 112, 112});
static_assert(stem.operations() == 2.0 * 32 * 112 * 112 * 64 * 3 * 7 * 7);
static_assert(stem.bytes() == 2 * (32 * 3 * 224 * 224 + 64 * 3 * 7 * 7 + 32 * 64 * 112 * 112) + 4 * 64);

constexpr LayerDescriptor volume{.input = {int8, {1, 8, 9, 10, 11}},
                                 .weights = {int8, {6, 4, 3, 1, 2}},
                                 .strides = {1, 2, 3},
                                 .dilations = {2, 1, 1},
                                 .pads = {0, 1, 0, 2, 0, 1},
                                 .groups = 2};
static_assert(volume.output_shape() == Dims{1, 6, 7, 6, 4});
static_assert(volume.operations() == 2 * 6 * 7 * 6 * 4 * 24);

constexpr LayerDescriptor doubling{.product = transposed_convolution,
                                   .input = {float32, {1, 4, 5}},
                                   .weights = {float32, {4, 3, 3}},
                                   .strides = {2},
                                   .pads = {1, 1},
                                   .output_padding = {1},
                                   .groups = 2};
static_assert(doubling.output_shape() == Dims{1, 6, 10});
static_assert(doubling.operations() == 2 * 4 * 5 * 3 * 3);

static_assert(LayerDescriptor{.input = {float32, {1, 1, 7}},
                              .weights = {float32, {1, 1, 4}},
                              .strides = {2},
                              .auto_pad = LayerDescriptor::AutoPad::same_lower}
                  .output_shape() == Dims{1, 1, 4});

constexpr LayerDescriptor classifier{inner_product, {float32, {2, 8, 3, 3}}, {float32, {10, 8, 3, 3}}};
static_assert(classifier.output_shape() == Dims{2, 10});
static_assert(classifier.operations() == 2 * 2 * 10 * 72);

constexpr LayerDescriptor batched{gemm, {float32, {2, 1, 4, 5}}, {float32, {3, 5, 6}, {0, 1, 5}}};
static_assert(batched.output_shape() == Dims{2, 3, 4, 6});
static_assert(batched.operations() == 2 * 2 * 3 * 4 * 6 * 5);
static_assert(batched.bytes() == 4 * (40 + 30 + 144));

static_assert(TensorDescriptor{float32, {2, 3, 4, 5}}.ordered(nhwc).strides == Dims{60, 1, 15, 3});

/// The implementation of each launch, or "copy".
std::vector<std::string> launches(const Layer& layer) {
  std::vector<std::string> names;
  for (const KernelInfo& kernel : layer.kernels())
    names.push_back(kernel.operation == "copy" ? "copy" : kernel.implementation);
  return names;
}

/// The layer for the descriptor, once it has been seen to give the right answer.
Layer checked(const LayerDescriptor& descriptor, bool constant_weights = true, const Options& options = hopper) {
  LayerProblem problem = LayerDice(1).problem(descriptor);
  problem.constant_weights = constant_weights;
  Layer layer(descriptor, problem.constants(), options);
  const LayerCall call(problem, layer.workspace_bytes());
  layer.enqueue(call.pointers, nullptr);
  EXPECT_TRUE(call.is_done());
  return layer;
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return (error.kind() == ErrorKind::unsupported ? "unsupported: " : "") + std::string(error.what());
  }
  return "no error";
}

LayerDescriptor residual_block() {
  const TensorDescriptor image = TensorDescriptor{float16, {1, 32, 6, 6}}.ordered(nhwc);
  return {.input = image,
          .weights = TensorDescriptor{float16, {32, 32, 3, 3}}.ordered(nhwc),
          .output = image,
          .bias = TensorDescriptor{float32, {32}},
          .residual = image,
          .alpha = 2,
          .beta = -1,
          .gamma = 0.5,
          .activation = {LayerDescriptor::Activation::Kind::relu},
          .pads = {1, 1, 1, 1}};
}

TEST(LayerOnHost, RandomLayersMatchPlainLoops) {
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    LayerDice dice(seed);
    const DataType type = dice.one_of({float32, float32, float16, bfloat16, int8});
    const LayerProblem problem = dice.problem(dice.layer(type, 3e5), type != float32 || dice.one_in(2));
    SCOPED_TRACE(problem.description());
    Layer layer(problem.layer, problem.constants(), {.target = dice.one_of({"sm_80", "sm_90"})});
    const LayerCall call(problem, layer.workspace_bytes());
    layer.enqueue(call.pointers, nullptr);
    EXPECT_TRUE(call.is_done(problem.is_exact ? 0 : 1e-6));
  }
}

TEST(LayerOnHost, ChannelsLastIsOneLaunchWithItsWholeEpilogue) {
  for (const bool constant_weights : {true, false}) {
    const Layer layer = checked(residual_block(), constant_weights);
    EXPECT_THAT(launches(layer), ElementsAre(StartsWith(constant_weights ? "halo" : "tensor_core")));
    EXPECT_EQ(layer.workspace_bytes(), 0);
  }
  EXPECT_THAT(launches(checked(residual_block(), true, {.kernels = KernelSet::portable, .target = "sm_90"})),
              ElementsAre(StartsWith("mma")));
}

TEST(LayerOnHost, ViewsIntoWiderTensorsNeedNoCopy) {
  LayerDescriptor block = residual_block();
  block.input.strides = {4096, 1, 512, 64};
  block.output.strides = {1, 37, 6, 1};
  block.output.alignment = 2;
  block.residual->strides = {0, 1, 0, 33};
  EXPECT_THAT(launches(checked(block)), ElementsAre(StartsWith("halo")));
}

TEST(LayerOnHost, AnInputThatKernelsCannotUseGoesThroughTheWorkspace) {
  LayerDescriptor block = residual_block();
  block.input.alignment = 8;
  const Layer layer = checked(block);
  EXPECT_THAT(launches(layer), ElementsAre("copy", StartsWith("halo")));
  EXPECT_EQ(layer.workspace_bytes(), 2 * 32 * 6 * 6);
  EXPECT_THAT(refusal_of([&] { checked(block, true, {.workspace_limit = 2000, .target = "sm_90"}); }),
              HasSubstr("needs 2304 bytes of workspace"));
}

TEST(LayerOnHost, InnerProductsMoveNoActivation) {
  const auto expect_one_launch = [](const Dims& shape, const Dims& source, const Dims& weights) {
    const LayerDescriptor layer{inner_product, TensorDescriptor{float16, shape}.ordered(source),
                                TensorDescriptor{float16, shape}.ordered(weights)};
    EXPECT_THAT(launches(checked(layer)), ElementsAre(Not("copy")));
  };
  for (const Dims& weights : {Dims{0, 1}, Dims{1, 0}}) expect_one_launch({5, 24}, {0, 1}, weights);
  for (const Dims& source : {Dims{0, 1, 2}, Dims{0, 2, 1}}) {
    for (const Dims& weights : {Dims{0, 1, 2}, Dims{0, 2, 1}, Dims{2, 1, 0}})
      expect_one_launch({5, 12, 2}, source, weights);
  }
  expect_one_launch({5, 8, 3, 2}, nhwc, {0, 1, 2, 3});
  expect_one_launch({5, 8, 3, 2, 2}, {0, 2, 3, 4, 1}, {2, 3, 4, 1, 0});
}

TEST(LayerOnHost, BroadcastBatchesAreNotSpeltOut) {
  const LayerDescriptor layer{gemm, {float16, {3, 8, 16}}, {float16, {3, 16, 8}, {0, 1, 16}}};
  EXPECT_THAT(launches(checked(layer, false)), ElementsAre(StartsWith("tensor_core")));
}

TEST(LayerOnHost, IntegersAreMultipliedAndRequantisedInOneLaunch) {
  LayerDescriptor layer{
      gemm, {uint8, {20, 64}}, {int8, {64, 16}, {1, 64}}, {.type = int8, .scale = 64, .zero_point = 3}};
  layer.bias = {.type = int32, .shape = {16}, .scale = 0.5};
  EXPECT_THAT(launches(checked(layer, false)), ElementsAre(StartsWith("tensor_core")));
  layer.input.zero_point = 100;
  EXPECT_THAT(launches(checked(layer)), ElementsAre(StartsWith("tensor_core")));
}

TEST(LayerOnHost, ATransposedConvolutionCropsThroughItsPadding) {
  LayerDescriptor block = residual_block();
  block.product = transposed_convolution;
  EXPECT_THAT(launches(checked(block)), ElementsAre(StartsWith("halo")));
  block.strides = {2, 2};
  block.output_padding = {1, 1};
  block.residual = block.output = TensorDescriptor{float16, {1, 32, 12, 12}}.ordered(nhwc);
  // The four phases have one, two, two and four taps, and one launch interleaves them.
  EXPECT_EQ(launches(checked(block)).size(), 5);
}

TEST(LayerOnHost, TheDepthIsSplitAsAskedWithinTheWorkspaceLimit) {
  using enum LayerDescriptor::Split::Kind;
  LayerDescriptor deep{gemm, {float16, {16, 1000}}, {float16, {1000, 32}}};
  deep.split = {none};
  EXPECT_THAT(launches(checked(deep)), ElementsAre(Not(HasSubstr("split"))));
  deep.split = {cluster, 2};
  EXPECT_THAT(launches(checked(deep)), ElementsAre(HasSubstr("split 2")));
  EXPECT_THAT(refusal_of([&] { checked(deep, true, {.target = "sm_80"}); }), StartsWith("unsupported: only Hopper"));

  // 384, 384 and 232.
  deep.split = {workspace, 4, 192};
  const Layer partitioned = checked(deep);
  EXPECT_THAT(launches(partitioned), ElementsAre(HasSubstr("parts 3")));
  EXPECT_GE(partitioned.workspace_bytes(), 3 * 16 * 32 * 4);
  EXPECT_EQ(checked(deep, true, {.workspace_limit = 3 * 16 * 32 * 4 - 1, .target = "sm_90"}).workspace_bytes(), 0);
}

TEST(LayerOnHost, ATermWhoseFactorIsZeroNeedsNoPointer) {
  LayerDescriptor block = residual_block();
  block.gamma = 0;
  const LayerProblem problem = LayerDice(1).problem(block);
  LayerCall call(problem, 0);
  call.pointers.residual = nullptr;
  Layer(block, problem.constants(), hopper).enqueue(call.pointers, nullptr);
  EXPECT_TRUE(call.is_done());
}

TEST(LayerOnHost, RefusesMalformedDescriptors) {
  const auto refusal = [](void (*change)(LayerDescriptor&), const LayerConstants& constants = {}) {
    LayerDescriptor block = residual_block();
    change(block);
    return refusal_of([&] { const Layer layer(block, constants, hopper); });
  };
  using Block = LayerDescriptor&;
  EXPECT_THAT(refusal([](Block b) { b.strides = {1, 0}; }), HasSubstr("positive stride"));
  EXPECT_THAT(refusal([](Block b) { b.pads = {1, 1}; }), HasSubstr("two pads"));
  EXPECT_THAT(refusal([](Block b) { b.groups = 2; }), HasSubstr("do not match the input's channels"));
  EXPECT_THAT(refusal([](Block b) { b.dilations = {9, 1}; }), HasSubstr("no output"));
  EXPECT_THAT(refusal([](Block b) { b.input.shape = {0, 32, 6, 6}; }), HasSubstr("sizes must be"));
  EXPECT_THAT(refusal([](Block b) { b.input.strides = {1, 2}; }), HasSubstr("input: [1,32,6,6] needs a stride"));
  EXPECT_THAT(refusal([](Block b) { b.input.strides = {1, 1, 1LL << 60, 32}; }), HasSubstr("64-bit indices"));
  EXPECT_THAT(refusal([](Block b) { b.input.alignment = 24; }), HasSubstr("power of two"));
  EXPECT_THAT(refusal([](Block b) { b.input.type = float64; }), StartsWith("unsupported: the layer's input"));
  EXPECT_THAT(refusal([](Block b) { b.weights.type = float32; }), HasSubstr("not float16 and float32"));
  EXPECT_THAT(refusal([](Block b) { b.output.shape = {1, 32, 4, 4}; }), HasSubstr("must be [1,32,6,6]"));
  EXPECT_THAT(refusal([](Block b) { b.output.strides = {0, 1, 32, 32}; }), HasSubstr("clear the axes"));
  EXPECT_THAT(refusal([](Block b) { b.output.strides = {0, 0, 6, 1}; }), HasSubstr("clear the axes"));
  EXPECT_THAT(refusal([](Block b) { b.output = {.type = int8, .zero_point = 128}; }), HasSubstr("is no int8"));
  EXPECT_THAT(refusal([](Block b) { b.output = {.type = int8, .scale = 0}; }), HasSubstr("scale must be positive"));
  EXPECT_THAT(refusal([](Block b) { b.bias->shape = {6}; }), HasSubstr("the layer's bias"));
  EXPECT_THAT(refusal([](Block b) { b.residual = {float16, {2, 32, 6, 6}}; }), HasSubstr("residual: cannot broadcast"));
  EXPECT_THAT(refusal([](Block b) { b.split.multiple = 0; }), HasSubstr("cannot be split"));
  EXPECT_THAT(refusal([](Block) {}, {Tensor(float16, {100})}), HasSubstr("must have 9216 elements of float16"));
  EXPECT_THAT(refusal([](Block) {}, {.scales = {1, 2}}), HasSubstr("32 output channels, and 2 scales"));
  EXPECT_THAT(refusal_of([] { const Layer layer(residual_block(), {}, {.device = Device::cpu}); }),
              HasSubstr("only on a GPU"));
}

TEST(LayerOnHost, RefusesBadPointers) {
  LayerDescriptor block = residual_block();
  block.input.strides = {};
  const LayerProblem problem = LayerDice(1).problem(block);
  Layer layer(block, problem.constants(), hopper);
  const LayerCall call(problem, layer.workspace_bytes());
  const auto refusal = [&](void (*change)(LayerPointers&)) {
    LayerPointers pointers = call.pointers;
    change(pointers);
    return refusal_of([&] { layer.enqueue(pointers, nullptr); });
  };
  using Pointers = LayerPointers&;
  EXPECT_EQ(refusal([](Pointers p) { p.residual = nullptr; }), "the layer's residual is null");
  EXPECT_EQ(refusal([](Pointers p) { p.workspace = nullptr; }), "the layer's workspace is null");
  EXPECT_THAT(refusal([](Pointers p) { p.input = static_cast<const char*>(p.input) + 8; }), HasSubstr("to 16 bytes"));
  EXPECT_THAT(refusal([](Pointers p) { p.input = p.output; }), HasSubstr("output may not be its input"));
  EXPECT_EQ(refusal([](Pointers p) { p.residual = p.output; }), "no error");
}

TEST(LayerOnHost, ActivationsHaveOnnxsDefaults) {
  using enum LayerDescriptor::Activation::Kind;
  for (const auto kind : {clip, leaky_relu, elu, hard_sigmoid}) {
    LayerDescriptor descriptor = residual_block();
    descriptor.activation = {kind};
    const LayerProblem problem = LayerDice(1).problem(descriptor);
    Layer layer(descriptor, problem.constants(), hopper);
    const LayerCall call(problem, layer.workspace_bytes());
    layer.enqueue(call.pointers, nullptr);
    EXPECT_TRUE(call.is_done(2e-3));
  }
}

}  // namespace
}  // namespace inferfuse
