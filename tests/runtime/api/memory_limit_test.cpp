// On the CPU, the memory limit bounds all that a model holds.

#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::HasSubstr;

constexpr std::int64_t mebibyte = 1 << 20;
constexpr std::int64_t mebibyte_of_floats = mebibyte / 4;

Model limited(const OnnxBuilder& builder, std::int64_t mebibytes) {
  return model_in(builder.bytes(), {.device = Device::cpu, .memory_limit = mebibytes * mebibyte});
}

std::string outcome(Context& context, const Shape& shape) {
  return failure_of([&] { context.run({{"x", Tensor(DataType::float32, shape)}}); });
}

TEST(MemoryLimit, RefusesOnlyTheShapesThatPassIt) {
  const OnnxBuilder builder("g (float[n] x) => (float[] y) { y = Relu(x) }");
  for (const std::string target : {"", "sm_90"}) {
    Context context(model_in(builder.bytes(), {.device = Device::cpu, .memory_limit = mebibyte, .target = target}));
    EXPECT_THAT(outcome(context, {2 * mebibyte_of_floats}), HasSubstr("would pass the memory limit of 1048576"));
    EXPECT_EQ(outcome(context, {mebibyte_of_floats / 4}), "no error");
  }
}

TEST(MemoryLimit, CountsWeightsOnceForAllShapesAndContexts) {
  OnnxBuilder builder;
  const std::string weights = builder.initializer(Tensor(DataType::float32, {1024, 1024}));
  builder.output(builder.node("MatMul", {builder.input("x", {DataType::float32, {-1, 1024}}), weights}));
  Context cramped(limited(builder, 3));
  EXPECT_THAT(outcome(cramped, {1, 1024}), HasSubstr("memory limit"));
  const Model model = limited(builder, 5);
  std::vector<Context> contexts;
  for (const std::int64_t rows : {1, 2, 9}) EXPECT_EQ(outcome(contexts.emplace_back(model), {rows, 1024}), "no error");
}

TEST(MemoryLimit, CountsTheArenasOfAllContextsThatExist) {
  const Model model = limited(OnnxBuilder("g (float[n,m] x) => (float[] y) { s = Softmax(x)  y = ReduceMax(s) }"), 3);
  std::optional<Context> first(model);
  Context second(model);
  const Shape shape{2 * mebibyte_of_floats / 64, 64};
  EXPECT_EQ(outcome(*first, shape), "no error");
  EXPECT_THAT(outcome(second, shape), HasSubstr("memory limit"));
  first.reset();
  EXPECT_EQ(outcome(second, shape), "no error");
}

TEST(MemoryLimit, LeavesOutOutputsThatTheCallerKeeps) {
  Context context(limited(OnnxBuilder("g (float[n] x) => (float[] y) { y = Relu(x) }"), 2));
  std::vector<NamedTensors> kept(5);
  for (NamedTensors& outputs : kept) outputs = context.run({{"x", Tensor(DataType::float32, {mebibyte_of_floats})}});
  EXPECT_EQ(only(kept.back()).size(), mebibyte_of_floats);
}

TEST(MemoryLimit, CountsCarriedTensors) {
  const OnnxBuilder builder(
      "g (float[n] x, float[m] past) => (float[k] all, float[] y) {"
      "all = Concat<axis = 0>(past, x)  y = ReduceMax(all) }");
  Context context(limited(builder, 8), {{"past", "all"}});
  int runs = 0;
  while (runs < 20 && outcome(context, {mebibyte_of_floats}) == "no error") ++runs;
  EXPECT_THAT(runs, testing::AllOf(testing::Ge(2), testing::Lt(8)));
}

TEST(MemoryLimit, StopsALoopThatCollectsTooMuch) {
  const OnnxBuilder builder(R"(g (float[n] x) => (float[] y) <int64 trips = {100000}> {
      last, all = Loop(trips, , x) <body = b (int64 i, bool go, float[] p) => (bool go, float[] q, float[] q) { q = Neg(p) }>
      y = ReduceMax(all) })");
  Context context(limited(builder, 16));
  EXPECT_THAT(outcome(context, {mebibyte_of_floats}), HasSubstr("memory limit"));
}

TEST(MemoryLimit, MakesRoomByDroppingPlans) {
  // Each length is pinned, and so has a plan of its own.
  const OnnxBuilder builder(
      "g (float[n,n] x) => (float[] y) { e = EyeLike(x)  d = Det(e)  s = Mul(x, d)  y = MatMul(s, e) }");
  for (const std::int64_t limit : {4 * mebibyte, 1024 * mebibyte}) {
    int plans = 0;
    const auto count = [&](LogLevel, std::string_view message) { plans += message.starts_with("a new plan") ? 1 : 0; };
    Context context(model_in(builder.bytes(), {.device = Device::cpu, .memory_limit = limit, .log = count}));
    for (std::int64_t run = 0; run <= 30; ++run) {
      const std::int64_t side = 10 + run % 30;
      EXPECT_EQ(outcome(context, {side, side}), "no error") << side;
    }
    EXPECT_EQ(plans, limit == 4 * mebibyte ? 31 : 30);
  }
}

}  // namespace
}  // namespace inferfuse
