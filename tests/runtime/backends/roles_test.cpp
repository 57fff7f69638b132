// What needs float32 by its role keeps it in fp16 and bf16, and its neighbours stay narrow.

#include <numbers>

#include "tests/runtime/backends/precision_support.h"

namespace inferfuse {
namespace {

using Name = Network::Name;

/// `first + step * position`, in row-major order.
Tensor ramp(const Shape& shape, double first, double step, DataType type = DataType::float32) {
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = first + step * static_cast<double>(i);
  return make_tensor(type, shape, values);
}

class Roles : public testing::TestWithParam<Precision> {
 protected:
  double error() const { return net.error_on(net.load(narrowed(GetParam()))); }
  /// How the kernel that does the named node's work stores its results.
  std::string layout_of(const Name& node) const {
    for (const KernelDetail& kernel : net.kernels(net.load(narrowed(GetParam())))) {
      if (kernel.operation != "copy" && std::ranges::count(kernel.onnx_nodes, node) > 0) return kernel.layout;
    }
    return {};
  }
  Name columns(const Name& x, std::int64_t first, std::int64_t end) {
    return net.node("Slice", {x, net.integers({first}), net.integers({end}), net.integers({-1})});
  }

  Network net;
};

TEST_P(Roles, AnglesKeepTheirDigitsAndWhatTheyRotateStaysNarrow) {
  const Name positions = net.node("Cast", {net.take(ramp({6, 1}, 30001, 7, DataType::int64))}, {{"to", 1}});
  const Name half = net.node("MatMul", {positions, net.initializer(ramp({1, 8}, 1, -0.11))});
  const Name angles = net.node("Concat", {half, half}, {{"axis", 1}});
  const Name queries = net.dense(net.take({4, 6, 32}), 32, 16);
  const Name turned =
      net.node("Concat", {net.then("Neg", columns(queries, 8, 16)), columns(queries, 0, 8)}, {{"axis", 2}});
  const Name rotated = net.node(
      "Add", {net.node("Mul", {queries, net.then("Cos", angles)}), net.node("Mul", {turned, net.then("Sin", angles)})});
  net.output(net.dense(rotated, 16, 8));
  EXPECT_LT(error(), 2e-2);
  EXPECT_THAT(layout_of(queries), testing::HasSubstr("float16"));
  EXPECT_THAT(layout_of(rotated), testing::HasSubstr("float16"));
}

TEST_P(Roles, ASampleLandsOnItsPixelInAWideImage) {
  constexpr std::int64_t width = 2000;
  const Name image = net.take({1, 1, 1, width});
  const Name flow = net.conv(net.conv(image, {16, 1, 1, 1}), {2, 16, 1, 1}, 1.0 / width);
  const Name base = net.node("Mul", {net.initializer(ramp({1, 1, 1, width}, -0.99, 1.98 / width)),
                                     net.initializer(ramp({1, 2, 1, 1}, 1, -1))});
  const Name grid = net.node("Transpose", {net.node("Add", {flow, base})}, {{"perm", Shape{0, 2, 3, 1}}});
  net.output(net.node("GridSample", {image, grid}));
  EXPECT_LT(error(), 2e-2);
}

TEST_P(Roles, ASmallBoxKeepsItsSizeFarFromTheOrigin) {
  const Name sides = net.dense(net.take({50, 32}), 32, 4);
  const Name anchors = net.initializer(ramp({50, 2}, 1000.5, 8));
  const Name near = net.node("Sub", {anchors, columns(sides, 0, 2)});
  const Name far = net.node("Add", {anchors, columns(sides, 2, 4)});
  const Name corners = net.node("Concat", {near, far}, {{"axis", 1}});
  net.output(net.node("Sub", {columns(corners, 2, 4), columns(corners, 0, 2)}));
  EXPECT_LT(error(), 2e-2);
  EXPECT_THAT(layout_of(sides), testing::HasSubstr("float16"));
}

TEST_P(Roles, AQuietBandShowsBesideALoudOne) {
  Tensor tones(DataType::float32, {1, 256, 1});
  for (int i = 0; i < 256; ++i)
    tones.elements<float>()[i] = static_cast<float>(1e-2 * std::sin(std::numbers::pi / 4 * i) + 1e-5 * std::sin(i * i));
  const Name frames =
      net.node("STFT", {net.take(tones), net.number(32, DataType::int64), "", net.number(32, DataType::int64)});
  const Name power = net.node("ReduceSumSquare", {frames}, {{"axes", Shape{3}}, {"keepdims", 0}});
  Tensor bands(DataType::float32, {17, 8});
  for (int bin = 0; bin < 16; ++bin) bands.elements<float>()[bin * 8 + bin / 2] = 0.5;
  net.output(net.then("Log", net.node("MatMul", {power, net.initializer(bands)})));
  EXPECT_LT(error(), 1e-3);
}

TEST_P(Roles, AQuietBinKeepsItsPhaseBesideALoudOne) {
  Tensor signal(DataType::float32, {1, 20, 1});
  for (int i = 0; i < 20; ++i)
    signal.elements<float>()[i] = static_cast<float>(std::cos(0.7 * std::numbers::pi * i + 0.3) + (i == 3 ? 4e-3 : 0));
  const Name length = net.number(20, DataType::int64);
  const Name bins = net.node("STFT", {net.take(signal), length, "", length});
  const Name some = net.node("Slice", {bins, net.integers({1}), net.integers({5}), net.integers({2})});
  net.output(net.then("Atan", net.node("Div", {columns(some, 1, 2), columns(some, 0, 1)})));
  EXPECT_LT(error(), 2e-3);
}

TEST_P(Roles, AFewAnglesAmongManyColumnsKeepTheirDigits) {
  const Name all = net.node("MatMul", {net.take(ramp({16, 1}, 2000.3, 1)), net.initializer(ramp({1, 64}, 1, -0.01))});
  net.output(net.then("Sin", columns(all, 0, 4)));
  EXPECT_LT(error(), 2e-2);
}

TEST_P(Roles, ASplinesPointsKeepTheirDigits) {
  constexpr std::int64_t width = 1280;
  constexpr std::int64_t controls = 23;
  const Name moves =
      net.node("Reshape", {net.dense(net.take({1, 16}), 16, 2 * controls, 1e-5), net.integers({controls, 2})});
  const Name points = net.node("Add", {moves, net.initializer(net.draw(DataType::float32, {controls, 2}))});
  const Name places = net.node("MatMul", {net.weights({width, controls}, controls, 0.5), points});
  net.output(net.node("GridSample",
                      {net.take({1, 1, 2, width}), net.node("Reshape", {places, net.integers({1, 1, width, 2})})}));
  EXPECT_LT(error(), 2e-2);
}

TEST_P(Roles, AnglesKeepTheirDigitsOnTheirWayToALaterStage) {
  const NamedTensors inputs{{"p", ramp({16, 1}, 2000.3, 1)}};
  for (const std::string later :
       {"rows = Squeeze(p)  far = Greater(rows, limit)  some = Compress<axis = 0>(a, far)  y = Sin(some)",
        R"(top = ReduceMax<keepdims = 0>(p)  far = Greater(top, limit)
              y = If(far) <then_branch = t () => (float[] u) { u = Sin(a) }, else_branch = e () => (float[] v) { v = Abs(a) }>)",
        R"(last, y = Loop(trips, , a) <body = b (int64 i, bool go, float[] s) => (bool go, float[] t, float[] u) {
                t = Identity(s)  u = Cos(s) }>)",
        R"(last, all = Loop(trips, , p) <body = b (int64 i, bool go, float[] s) => (bool go, float[] t, float[] u) {
                t = Identity(s)  u = MatMul(s, rates) }>  y = Sin(all))"}) {
    const OnnxBuilder model(
        "g (float[16,1] p) => (float[] y) <float[1,4] rates = {1, 0.77, 0.51, 0.33}, "
        "float limit = {2003}, int64 trips = {130}> { a = MatMul(p, rates) " +
        later + "}");
    const auto result = [&](const Options& options) {
      return only(Context(model_in(model.bytes(), options)).run(inputs));
    };
    EXPECT_LT(difference(result(narrowed(GetParam())), result(on_cpu)).relative, 2e-2) << later;
  }
}

TEST_P(Roles, ASineAsAnActivationWidensNoLayer) {
  const Name hidden = net.dense(net.dense(net.take({8, 192}), 192, 192), 192, 192);
  net.output(net.dense(net.node("Add", {hidden, net.then("Sin", hidden)}), 192, 8));
  EXPECT_THAT(layout_of(hidden), testing::HasSubstr("float16"));
}

INSTANTIATE_TEST_SUITE_P(In16Bits, Roles, testing::Values(Precision::fp16, Precision::bf16));

}  // namespace
}  // namespace inferfuse
