// Stages, control flow and functions.

#include "tests/importers/onnx_harness.h"

namespace inferfuse::onnx_test {
namespace {

using testing::ElementsAre;

TEST(OnnxLowering, ShapeArithmeticFoldsForEachInputShape) {
  const OnnxBuilder model(R"(g (float[N,2,3] x) => (float[] y) <int64[1] first = {0}, int64[1] rest = {-1}> {
    s = Shape(x)
    n = Gather(s, first)
    target = Concat<axis=0>(n, rest)
    y = Reshape(x, target)
  })");
  for (const int batch : {1, 5}) {
    const Outcome outcome = run(model, {counting({batch, 2, 3})});
    EXPECT_EQ(outcome.stages, 1);
    EXPECT_TRUE(same(outcome.outputs[0], counting({batch, 6})));
  }
}

TEST(OnnxLowering, AStageHandsOnOnlyLiveValuesThatAreNoConstants) {
  const OnnxModel model(OnnxBuilder(R"(g (float[6] x, int64[2] s) => (float[] y, float[] z) {
    one = Constant<value_float=1.0>()
    a = Neg(x)
    b = Abs(a)
    c = Reshape(b, s)
    y = Add(c, one)
    z = Reshape(b, s)
  })")
                            .save()
                            .path());
  const Stage first = model.lower(types_of(std::vector{counting({6}), integers({2, 3})}));
  ASSERT_EQ(first.graph->outputs().size(), 2);
  EXPECT_EQ(first.graph->outputs()[1], first.graph->inputs()[1]);
  for (const Shape& shape : {Shape{2, 3}, Shape{6, 1}}) {
    const Stage second = model.resume({first.next->rest.from.get(), integers(shape)});
    EXPECT_EQ(second.next, nullptr) << "the second Reshape asked again";
    EXPECT_TRUE(same(evaluate(*second.graph, std::vector{counting({6})})[0], floats(shape, {2, 3, 4, 5, 6, 7})));
  }
  EXPECT_THROW(model.resume({first.next->rest.from.get(), integers({6})}), Error);
}

TEST(OnnxLowering, ANodeMayAskSeveralTimes) {
  const OnnxBuilder model("g (float[5] x, int64[1] a, int64[1] b) => (float[] y) { y = Slice(x, a, b) }");
  const Outcome outcome = run(model, {counting({5}), integers({1}), integers({-1})});
  EXPECT_EQ(outcome.stages, 3);
  EXPECT_TRUE(same(outcome.outputs[0], floats({3}, {2, 3, 4})));
}

TEST(OnnxLowering, OriginsArePositionsInTheFileEvenIfItIsUnsorted) {
  const OnnxModel model(OnnxBuilder("g (float[2] x) => (float[2] y) { y = Neg(t) t = Exp(x) }").save().path());
  const Stage stage = model.lower(types_of(std::vector{counting({2})}));
  std::vector<std::string> names;
  for (const Node& node : stage.graph->nodes()) {
    for (const int origin : node.origins()) names.push_back(model.node_name(origin));
  }
  EXPECT_THAT(names, ElementsAre("Exp#1", "Neg#0"));
}

TEST(OnnxLowering, IfLowersOnlyTheBranchTaken) {
  const OnnxBuilder model(R"(g (bool c, float[2] x) => (float[] y) {
    y = If(c) <then_branch = a () => (float[] t) { t = Neg(late) },
               else_branch = b () => (float[] e) { e = Concat<axis=0>(x, x) }>
    late = Add(x, x)
  })");
  EXPECT_TRUE(same(run(model, {boolean(true), counting({2})}).outputs[0], floats({2}, {-2, -4})));
  EXPECT_TRUE(same(run(model, {boolean(false), counting({2})}).outputs[0], floats({4}, {1, 2, 1, 2})));
}

TEST(OnnxLowering, ASubgraphMayListItsInitializersAsInputs) {
  const OnnxBuilder model(R"(g (bool c) => (float y) {
    y = If(c) <then_branch = a (float w = {3}) => (float w) {}, else_branch = b () => (float w) <float w = {4}> {}>
  })");
  EXPECT_TRUE(same(run(model, {boolean(true)}).outputs[0], floats({}, {3})));
  EXPECT_TRUE(same(run(model, {boolean(false)}).outputs[0], floats({}, {4})));
}

TEST(OnnxLowering, ALoopStopsOnItsConditionOrItsCount) {
  const OnnxBuilder model(R"(g (int64 n, bool c, float x, float limit) => (float y, float[] all) {
    step = Abs(x)
    y, all = Loop(n, c, x) <body = b (int64 i, bool go, float v) => (bool more, float next, float seen) {
      next = Add(v, step)
      seen = Neg(v)
      more = Less(next, limit)
    }>
  })");
  const auto collected = [&](std::int64_t trips, bool start) {
    return run(model, {integer(trips), boolean(start), floats({}, {2}), floats({}, {7})}).outputs;
  };
  EXPECT_TRUE(same(collected(9, true)[0], floats({}, {8})));
  EXPECT_TRUE(same(collected(9, true)[1], floats({3}, {-2, -4, -6})));
  EXPECT_TRUE(same(collected(2, true)[1], floats({2}, {-2, -4})));
  EXPECT_TRUE(same(collected(9, false)[0], floats({}, {2})));
  EXPECT_TRUE(same(collected(0, true)[1], floats({0}, {})));
}

TEST(OnnxLowering, NestedLoopsKeepWhatTheyCaptureAcrossStages) {
  const OnnxBuilder model(R"(g (float x, float limit) => (float y) <int64 two = {2}, int64 many = {99}> {
    yes = Less(x, limit)
    unit = Sign(x)
    y = Loop(two, yes, x) <body = outer (int64 i, bool go, float v) => (bool go, float doubled) {
      step = Mul(unit, unit)
      w = Loop(many, yes, v) <body = inner (int64 j, bool again, float u) => (bool more, float next) {
        next = Add(u, step)
        more = Less(next, limit)
      }>
      doubled = Add(w, w)
    }>
  })");
  // 1 counts up to 4 and doubles; 8 takes one step and doubles.
  EXPECT_TRUE(same(run(model, {floats({}, {1}), floats({}, {4})}).outputs[0], floats({}, {18})));
}

TEST(OnnxLowering, ACountedLoopUnrollsAndMaySwapItsState) {
  const OnnxBuilder model(R"(g (float a, float b) => (float c, float d) <int64 n = {3}> {
    c, d = Loop(n, , a, b) <body = b (int64 i, bool go, float p, float q) => (bool go, float q, float p) {}>
  })");
  const Outcome outcome = run(model, {floats({}, {1}), floats({}, {2})});
  EXPECT_EQ(outcome.stages, 1);
  EXPECT_TRUE(same(outcome.outputs[0], floats({}, {2})));
  EXPECT_TRUE(same(outcome.outputs[1], floats({}, {1})));
}

TEST(OnnxLowering, ScanHonoursAxesAndDirections) {
  const OnnxBuilder model(R"(g (float[2] s, float[2,3] x) => (float[] last, float[] all) {
    last, all = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
      scan_output_directions=[1], body = b (float[2] t, float[2] e) => (float[2] u, float[2] u) { u = Add(t, e) }>
  })");
  EXPECT_TRUE(
      same(run(model, {floats({2}, {0, 0}), counting({2, 3})}).outputs[1], floats({2, 3}, {6, 5, 3, 15, 11, 6})));
}

TEST(OnnxLowering, FunctionsPassOnAttributesAndMissingInputs) {
  const OnnxBuilder model(R"(g (float[2] x) => (float[] a, float[] b) {
    a = local.Outer<slope=0.5>(x)
    b = local.Outer(x)
  }
  <domain: "local", opset_import: ["": 17]>
  Outer <slope> (x, low) => (y) { t = local.Inner<k: float = @slope>(x) y = Clip(t, low) }
  <domain: "local", opset_import: ["": 17]>
  Inner <k> (x) => (y) { y = LeakyRelu<alpha: float = @k>(x) })");
  const Outcome outcome = run(model, {floats({2}, {-100, 1})});
  EXPECT_TRUE(same(outcome.outputs[0], floats({2}, {-50, 1})));
  EXPECT_TRUE(same(outcome.outputs[1], floats({2}, {-1, 1})));
}

/// A length-delimited protobuf field of under 128 bytes.
std::string field(int number, const std::string& bytes) {
  const auto tag = static_cast<unsigned>(number << 3 | 2);
  const std::string head = tag < 128 ? std::string{static_cast<char>(tag)}
                                     : std::string{static_cast<char>(tag | 128U), static_cast<char>(tag >> 7)};
  return head + static_cast<char>(bytes.size()) + bytes;
}

// Written as bytes, because the system's ONNX may not know these fields.
TEST(OnnxLowering, FunctionsHaveOverloadsAndDefaults) {
  const auto node = [](const std::string& type, const std::string& output) {
    return field(1, "x") + field(2, output) + field(4, type);
  };
  const std::string signature = field(1, "F") + field(4, "x") + field(5, "y") + field(10, "local");
  const std::string is_float = "\xa0\x01\x01";
  const std::string alpha = field(5, field(1, "alpha") + is_float + field(21, "k"));
  const std::string half = field(11, field(1, "k") + is_float + std::string("\x15\0\0\0\x3f", 5));
  const TemporaryModel file(
      OnnxBuilder("g (float[1] x) => (float[] a, float[] b) { a = local.F(x) }").bytes() +
      field(7, field(1, node("F", "b") + field(7, "local") + field(8, "leaky"))) +
      field(25, signature + field(7, node("Neg", "y"))) +
      field(25, signature + field(13, "leaky") + half + field(7, node("LeakyRelu", "y") + alpha)));
  const Outcome outcome = run(OnnxModel(file.path()), {floats({1}, {-4})});
  EXPECT_TRUE(same(outcome.outputs[0], floats({1}, {4})));
  EXPECT_TRUE(same(outcome.outputs[1], floats({1}, {-2})));
}

TEST(OnnxLowering, LongChainsNeedNoDeepRecursion) {
  OnnxBuilder model;
  std::string value = model.input("x", {DataType::float32, {1}});
  for (int count = 0; count < 100'001; ++count) value = model.node("Neg", {value});
  model.output(value);
  EXPECT_TRUE(same(run(model, {floats({1}, {3})}).outputs[0], floats({1}, {-3})));
}

}  // namespace
}  // namespace inferfuse::onnx_test
