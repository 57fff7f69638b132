// Loops whose bodies are planned once must give what their unrolled forms do.
#include "importers/onnx/run_stages.h"
#include "tests/runtime/api/embed_support.h"
#include "tests/runtime/api/far_device.h"
#include "tests/runtime/backends/precision_support.h"

namespace inferfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Each takes `x`, a float[rows,4], and `n`, and gives `y` and `z`.
const std::vector<std::string> loops{
    // The state is swapped, and a capture is handed through.
    R"(w = Neg(x)
       y, v, z = Loop(n, , x, w) <body = b (int64 i, bool go, float[] p, float[] q) => (bool go, float[] r, float[] p, float[] w) {
         f = Cast<to = 1>(i)  s = Add(q, f)  r = Mul(s, half) }>)",
    // It may stop early, and takes a branch that depends on data.
    R"(y, z = Loop(n, yes, x) <body = b (int64 i, bool go, float[] p) => (bool more, float[] q, float[] top) {
         top = ReduceMax<keepdims = 0>(p)  more = Greater(top, half)  is_large = Greater(top, nine)
         q = If(is_large) <then_branch = t () => (float[] u) { u = Sub(p, nine) },
                           else_branch = e () => (float[] v) { v = Mul(p, half) }> }>)",
    // The state grows, and the trip's number is a size.
    R"(y, z = Loop(n, , x) <body = b (int64 i, bool go, float[] p) => (bool go, float[] q, float[] total) {
         from = Unsqueeze(i, first)  to = Add(from, next)  row = Slice(p, from, to)  shrunk = Mul(row, half)
         q = Concat<axis = 0>(p, shrunk)  total = ReduceSum(q, first) }>)",
    // A backward scan, and a loop of as many trips as have gone before, in a loop.
    R"(y, z = Loop(n, , x) <body = b (int64 i, bool go, float[] p) => (bool go, float[] q, float[] last) {
         seed = ReduceMax<axes = [0], keepdims = 0>(p)
         last, all = Scan(seed, p) <num_scan_inputs = 1, scan_input_directions = [1],
           body = s (float[] t, float[] e) => (float[] u, float[] u) { m = Mul(t, half)  u = Sub(e, m) }>
         q = Loop(i, , all) <body = c (int64 j, bool on, float[] g) => (bool on, float[] h) { h = Mul(g, half) }> }>)"};

/// With `trips`, the count is a constant.
std::string model_of(const std::string& nodes, std::optional<int> trips = std::nullopt) {
  return OnnxBuilder(std::string("g (float[rows,4] x") + (trips ? "" : ", int64 n") + ") => (float[] y, float[] z) <" +
                     (trips ? "int64 n = {" + std::to_string(*trips) + "}, " : "") +
                     "float half = {0.5}, float nine = {9}, int64[1] first = {0}, int64[1] next = {1}> {"
                     "yes = Less(half, nine)\n" +
                     nodes + "}")
      .bytes();
}

TEST(Loops, GiveTheSameWhereTheirTensorsStayOnADevice) {
  std::minstd_rand dice;
  for (const std::string& nodes : loops) {
    const Model model = model_in(model_of(nodes), on_cpu);
    const auto inputs_for = [&](std::int64_t trips) {
      NamedTensors inputs = sample_for(model, dice(), 1 + dice() % 40);
      inputs["n"] = make_integers({}, {trips});
      return inputs;
    };
    Context near(model);
    move_to_far_device(model, inputs_for(0));
    Context far(model);
    for (const int trips : {3, 0, 1, 7, 2}) {
      const NamedTensors inputs = inputs_for(trips);
      const NamedTensors outputs = far.run(inputs);
      for (const auto& [name, expected] : near.run(inputs)) EXPECT_TRUE(same_bits(outputs.at(name), expected)) << nodes;
    }
  }
}

TEST(Loops, GiveWhatTheirUnrolledFormsDo) {
  std::minstd_rand dice;
  for (const std::string& nodes : loops) {
    for (const Options& options : {Options{.device = Device::cpu}, narrowed(Precision::fp32)}) {
      const Model rolled = model_in(model_of(nodes), options);
      Context context(rolled);
      for (const int trips : {3, 0, 1, 5}) {
        NamedTensors inputs = sample_for(rolled, dice(), 1 + dice() % 4);
        const std::vector<Tensor> expected =
            lower_and_run(OnnxModel(TemporaryModel(model_of(nodes, trips)).path()), {inputs["x"]}, by_reference);
        inputs["n"] = make_integers({}, {trips});
        NamedTensors outputs = context.run(inputs);
        for (const auto& [name, wanted] : {std::pair{"y", expected[0]}, {"z", expected[1]}}) {
          EXPECT_EQ(outputs[name].shape(), wanted.shape()) << nodes;
          EXPECT_THAT(to_doubles(outputs[name]), testing::Pointwise(testing::DoubleNear(1e-4), to_doubles(wanted)))
              << nodes;
        }
      }
    }
  }
}

constexpr auto counting_up =
    R"(y, z = Loop(n, yes, x) <body = b (int64 i, bool go, float[] p) => (bool more, float[] q, float[] q) {
  q = Add(p, half)  top = ReduceMax<keepdims = 0>(q)  limit = Constant<value_float = 150.>()  more = Less(top, limit) }>)";

TEST(Loops, PlanTheirBodiesOnceForAnyNumberOfTrips) {
  int plans = 0;
  const Model model =
      model_in(model_of(counting_up), {.device = Device::cpu, .log = [&](LogLevel, std::string_view line) {
                                         plans += line.starts_with("a new plan") ? 1 : 0;
                                       }});
  Context context(model);
  for (const int count : {2, 40, 1000}) {
    NamedTensors outputs = context.run({{"x", Tensor(DataType::float32, {3, 4})}, {"n", make_integers({}, {count})}});
    const int trips = std::min(count, 300);
    ASSERT_THAT(outputs["z"].shape(), ElementsAre(trips, 3, 4));
    for (int trip = 0; trip < trips; ++trip) ASSERT_EQ(outputs["z"].elements<float>()[12 * trip], 0.5 * (trip + 1));
    EXPECT_EQ(plans, 3);
    EXPECT_LT(context.kernels().size(), 12);
  }
}

/// Trip i appends the first i + 1 rows of `x` to one list, as columns, and their negated sum to another.
std::string appending(const std::string& after = "") {
  return R"(none = SequenceEmpty()
    columns, last, sums = Loop(n, yes, none, x, none) <body = b (int64 i, bool go, float[] c, float[] p, float[] s)
        => (bool go, float[] d, float[] p, float[] t) {
      from = Unsqueeze(i, first)  to = Add(from, next)  rows = Slice(p, first, to)  turned = Transpose(rows)
      total = ReduceSum<keepdims = 0>(rows, first)  negated = Neg(total)
      d = SequenceInsert(c, turned)  t = SequenceInsert(s, negated) }>
    y = ConcatFromSequence<axis = -1>(columns)  z = ConcatFromSequence<axis = 1, new_axis = 1>(sums) )" +
         after;
}

TEST(Loops, CollectTheListsThatTheyOnlyAppendTo) {
  const Tensor x = make_tensor(DataType::float32, {2, 4}, {1, 2, 3, 4, 10, 20, 30, 40});
  // Another use of each list keeps it a sequence.
  for (const std::string& nodes : {appending(), appending("a = SequenceLength(columns)  b = SequenceLength(sums)")}) {
    for (const bool is_unrolled : {false, true}) {
      const Model model = model_in(is_unrolled ? model_of(nodes, 2) : model_of(nodes), {.device = Device::cpu});
      NamedTensors inputs{{"x", x}};
      if (!is_unrolled) inputs["n"] = make_integers({}, {2});
      NamedTensors outputs = Context(model).run(inputs);
      EXPECT_THAT(outputs["y"].shape(), ElementsAre(4, 3));
      EXPECT_THAT(to_doubles(outputs["y"]), ElementsAre(1, 1, 10, 2, 2, 20, 3, 3, 30, 4, 4, 40));
      EXPECT_THAT(outputs["z"].shape(), ElementsAre(4, 2));
      EXPECT_THAT(to_doubles(outputs["z"]), ElementsAre(-1, -11, -2, -22, -3, -33, -4, -44));
    }
  }
  const Model model = model_in(model_of(appending()), {.device = Device::cpu});
  EXPECT_THAT(print_sizes(model, {{"x", x}, {"n", make_integers({}, {2})}}), HasSubstr("in a loop"));
}

TEST(Loops, JoinUnrolledTripsToTheRest) {
  const Model model = model_in(model_of(counting_up, 7), {.device = Device::cpu});
  const Tensor z = Context(model).run({{"x", Tensor(DataType::float32, {1, 4})}})["z"];
  ASSERT_THAT(z.shape(), ElementsAre(7, 1, 4));
  for (int trip = 0; trip < 7; ++trip) EXPECT_EQ(z.elements<float>()[4 * trip], 0.5 * (trip + 1));
}

TEST(Loops, ShowTheNamesOfTheirOwnNodesOnce) {
  const Model model = model_in(model_of(counting_up), {.device = Device::cpu});
  const NamedTensors inputs{{"x", Tensor(DataType::float32, {3, 4})}, {"n", make_integers({}, {200})}};
  std::vector<std::string> names;
  for (const KernelDetail& kernel : inspect(model, inputs).plan.kernels)
    std::ranges::copy(kernel.onnx_nodes, std::back_inserter(names));
  EXPECT_EQ(std::ranges::count(names, "ReduceMax#1"), 1) << testing::PrintToString(names);
  EXPECT_THAT(print_sizes(model, inputs), HasSubstr("stage 2, in a loop"));
  EXPECT_TRUE(verify(model, inputs).passed);
}

TEST(Loops, RefuseToCollectValuesOfChangingShape) {
  const Model model = model_in(model_of(R"(y, z = Loop(n, , x) <body = b (int64 i, bool go, float[] p)
                                             => (bool go, float[] q, float[] q) { q = Concat<axis = 0>(p, x) }>)"),
                               {.device = Device::cpu});
  EXPECT_THAT(failure_of([&] {
                Context(model).run({{"x", Tensor(DataType::float32, {1, 4})}, {"n", make_integers({}, {2})}});
              }),
              HasSubstr("(Loop): it collects float32[2,4] and then float32[3,4]"));
}

}  // namespace
}  // namespace inferfuse
