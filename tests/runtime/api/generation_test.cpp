// Generation, step by step with carried caches, must give what one pass over the whole sequence gives.

#include <gmock/gmock.h>

#include <array>
#include <random>
#include <utility>

#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr std::int64_t words = 11, width = 32, longest = 340;

enum class Style : std::uint8_t {
  /// Plain operators, as Optimum writes them. Prompts are padded on the left.
  exported,
  /// GroupQueryAttention, as ONNX Runtime GenAI's builder writes it. Prompts are padded on the right.
  built,
};

constexpr auto exported_start = R"(
  rows = Shape<start = 1>(ids)  all = Shape<start = 1>(mask)  earlier = Sub(all, rows)
  end = Squeeze(all)  begin = Squeeze(earlier)  keys = Range(zero, end, one)  own = Range(begin, end, one)
  column = Unsqueeze(own, second)  causal = LessOrEqual(keys, column)
  flags = Cast<to = 9>(mask)  real = Unsqueeze(flags, middle)  seen = And(causal, real)  bias = Where(seen, none, lowest)
  c = Gather(cosines, places)  cc = Concat<axis = 2>(c, c)  cos = Unsqueeze(cc, second)
  s = Gather(sines, places)  ss = Concat<axis = 2>(s, s)  sin = Unsqueeze(ss, second))";

/// In these, # stands for the layer's number and @ for the next one's.
constexpr auto exported_layer = R"(
  qr# = Reshape(q#, heads)  qh# = Transpose<perm = [0, 2, 1, 3]>(qr#)
  kr# = Reshape(k#, heads)  kh# = Transpose<perm = [0, 2, 1, 3]>(kr#)
  vr# = Reshape(v#, heads)  vh# = Transpose<perm = [0, 2, 1, 3]>(vr#)
  ql#, qu# = Split<axis = 3>(qh#)  qn# = Neg(qu#)  qm# = Concat<axis = 3>(qn#, ql#)
  qa# = Mul(qh#, cos)  qb# = Mul(qm#, sin)  qt# = Add(qa#, qb#)
  kl#, ku# = Split<axis = 3>(kh#)  kn# = Neg(ku#)  km# = Concat<axis = 3>(kn#, kl#)
  ka# = Mul(kh#, cos)  kb# = Mul(km#, sin)  kt# = Add(ka#, kb#)
  present_k# = Concat<axis = 2>(past_k#, kt#)  present_v# = Concat<axis = 2>(past_v#, vh#)
  k5# = Unsqueeze(present_k#, third)  ke# = Expand(k5#, twice)  ks# = Shape<start = 2>(present_k#)
  shape# = Concat<axis = 0>(four_heads, ks#)  kk# = Reshape(ke#, shape#)  kc# = Transpose<perm = [0, 1, 3, 2]>(kk#)
  v5# = Unsqueeze(present_v#, third)  ve# = Expand(v5#, twice)  vv# = Reshape(ve#, shape#)
  raw# = MatMul(qt#, kc#)  scaled# = Mul(raw#, scale)  masked# = Add(scaled#, bias)  weights# = Softmax(masked#)
  mixed# = MatMul(weights#, vv#)  t# = Transpose<perm = [0, 2, 1, 3]>(mixed#)  y# = Reshape(t#, merged))";

constexpr auto built_start = R"(
  counts = ReduceSum<keepdims = 0>(mask, second)  ends = Sub(counts, one)  last = Cast<to = 6>(ends)
  all = Shape<start = 1>(mask)  total = Cast<to = 6>(all))";

constexpr auto built_layer = R"(
  y#, present_k#, present_v# = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
      q#, k#, v#, past_k#, past_v#, last, total, cosines, sines))";

std::string numbered(std::string text, int layer) {
  std::ranges::replace(text, '#', static_cast<char>('0' + layer));
  std::ranges::replace(text, '@', static_cast<char>('1' + layer));
  return text;
}

/// Two layers of four heads, which share two of keys. `value_gain` scales the values.
std::string decoder(Style style, float value_gain = 1) {
  std::string inputs = "int64[batch, new] ids, int64[batch, total] mask, int64[batch, new] places";
  std::string outputs = "float[] logits";
  std::string body = style == Style::exported ? exported_start : built_start;
  for (const int layer : {0, 1}) {
    // The builder leaves even the width of a head free.
    inputs += numbered(", float[batch, 2, past, 8] past_k#, float[batch, 2, past, width] past_v#", layer);
    outputs += numbered(", float[] present_k#, float[] present_v#", layer);
    body += numbered("\n q# = MatMul(x#, wq#)  k# = MatMul(x#, wk#)  v# = MatMul(x#, wv#)", layer);
    body += numbered(style == Style::exported ? exported_layer : built_layer, layer);
    body += numbered("\n o# = MatMul(y#, wo#)  x@ = Add(x#, o#)", layer);
  }
  OnnxBuilder model("g (" + inputs + ") => (" + outputs + R"()
      <int64 zero = {0}, int64 one = {1}, int64[1] second = {1}, int64[1] third = {2}, int64[2] middle = {1, 2},
       int64[4] heads = {0, 0, -1, 8}, int64[3] merged = {0, 0, 32}, int64[5] twice = {1, 1, 2, 1, 1},
       int64[2] four_heads = {0, 4}, float none = {0}, float lowest = {-3.4e38}, float scale = {0.35}> {
      x0 = Gather(table, ids))" +
                    body + "\n logits = MatMul(x2, head) }");
  std::minstd_rand dice;
  const auto add_weights = [&](const std::string& name, const Shape& shape, float spread) {
    Tensor weights(DataType::float32, shape);
    for (float& weight : weights.elements<float>()) weight = std::uniform_real_distribution(-spread, spread)(dice);
    model.initializer(weights, name);
  };
  add_weights("table", {words, width}, 1);
  add_weights("head", {width, words}, 0.3F);
  for (const char* name : {"cosines", "sines"}) add_weights(name, {longest, 4}, 1);
  for (const int layer : {0, 1}) {
    add_weights(numbered("wq#", layer), {width, width}, 0.5F);
    add_weights(numbered("wk#", layer), {width, width / 2}, 0.5F);
    add_weights(numbered("wv#", layer), {width, width / 2}, 0.3F * value_gain);
    add_weights(numbered("wo#", layer), {width, width}, 0.3F / value_gain);
  }
  return model.bytes();
}

const Carry caches{
    {"past_k0", "present_k0"}, {"past_v0", "present_v0"}, {"past_k1", "present_k1"}, {"past_v1", "present_v1"}};
/// In a row of a step.
constexpr std::int64_t padding = -1;

/// Feeds a decoder, and checks each real token's logits against a pass over that row's tokens alone.
class Generator {
 public:
  Generator(const std::string& file, const Options& options)
      : context(model_in(file, options), caches), whole_(model_in(file, on_cpu)), is_narrow_(options.precision) {}

  Context context;

  void step_rows(const std::vector<Shape>& rows, bool enqueues = false) {
    const std::int64_t count = std::ssize(rows[0]);
    histories_.resize(rows.size());
    Shape ids;
    Shape mask;
    Shape places;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      for (const std::int64_t token : rows[row]) {
        places.push_back(std::ssize(real(histories_[row])));
        ids.push_back(std::max<std::int64_t>(token, 0));
        histories_[row].push_back(token);
      }
      for (const std::int64_t token : histories_[row]) mask.push_back(token != padding ? 1 : 0);
    }
    const Tensor logits = run(feed(std::ssize(rows), ids, mask, places), enqueues);
    for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
      std::vector<double> actual;
      for (std::int64_t i = 0; i < count * words; ++i) {
        if (rows[row][i / words] != padding) actual.push_back(logits.elements<float>()[row * count * words + i]);
      }
      const std::vector<double> all = to_doubles(whole_pass(row).at("logits"));
      const Shape shape{std::ssize(actual)};
      const Tensor expected = make_tensor(DataType::float32, shape, {all.end() - shape[0], all.end()});
      EXPECT_TRUE(close(make_tensor(DataType::float32, shape, actual), expected))
          << "row " << row << " after " << histories_[row].size();
    }
  }

  /// One row of so many arbitrary tokens.
  void step(std::int64_t count, bool enqueues = false) {
    Shape tokens(count);
    for (std::int64_t& token : tokens) token = static_cast<std::int64_t>(dice_() % words);
    step_rows(std::vector<Shape>(1, tokens), enqueues);
  }

  void reset() {
    context.reset();
    histories_.clear();
  }

  void reorder(const Shape& rows) {
    context.reorder(rows);
    const std::vector<Shape> old = std::exchange(histories_, {});
    for (const std::int64_t row : rows) histories_.push_back(old[row]);
  }

  NamedTensors whole_pass(std::int64_t row) {
    const Shape ids = real(histories_[row]);
    NamedTensors inputs = feed(1, ids, Shape(ids.size(), 1), all_axes(std::ssize(ids)));
    for (const auto& [name, output] : caches) inputs[name] = Tensor(DataType::float32, {1, 2, 0, 8});
    return whole_.run(inputs);
  }

  testing::AssertionResult close(const Tensor& actual, const Tensor& expected) const {
    return all_close(std::array{actual}, std::array{expected}, is_narrow_ ? 2e-2 : 1e-4);
  }

  static NamedTensors feed(std::int64_t batch, const Shape& ids, const Shape& mask, const Shape& places) {
    const auto rows = [&](const Shape& numbers) {
      return make_integers({batch, std::ssize(numbers) / batch}, numbers);
    };
    return {{"ids", rows(ids)}, {"mask", rows(mask)}, {"places", rows(places)}};
  }

 private:
  static Shape real(Shape tokens) {
    std::erase(tokens, padding);
    return tokens;
  }

  Tensor run(const NamedTensors& inputs, bool enqueues) {
    if (!enqueues) return context.run(inputs).at("logits");
    InputViews views;
    for (const TensorInfo& info : context.inputs()) {
      const Tensor& input = inputs.at(info.name);
      views.push_back({input.type(), input.shape(), input.bytes().data()});
    }
    Tensor logits(DataType::float32, {views[0].shape[0], views[0].shape[1], words});
    context.enqueue(views, {{logits.type(), logits.shape(), logits.bytes().data()}}, nullptr);
    context.wait();
    return logits;
  }

  Context whole_;
  bool is_narrow_;
  std::vector<Shape> histories_;
  std::minstd_rand dice_;
};

void expect_generation_across_growth(Style style, const Options& options) {
  Generator generator(decoder(style), options);
  // The first room is for 320.
  for (const std::int64_t count : {5, 1, 1, 310, 1, 1, 1, 1, 3, 1}) generator.step(count, count != 3);
  EXPECT_TRUE(generator.close(generator.context.carried("past_v1"), generator.whole_pass(0).at("present_v1")));
  generator.reset();
  for (const std::int64_t count : {1, 1, 1, 2}) generator.step(count);
}

void expect_padded_beams(Style style, const Options& options) {
  Generator generator(decoder(style), options);
  generator.step_rows({{1, 2, 3, 4, 5},
                       style == Style::exported ? Shape{padding, padding, 6, 7, 8} : Shape{6, 7, 8, padding, padding}});
  generator.step_rows({{9}, {10}});
  generator.reorder({1, 0, 1});
  generator.step_rows({{0}, {1}, {2}});
  generator.reorder({2, 1, 1});
  generator.step_rows({{3}, {4}, {5}});
}

/// After a few even steps a context expects another. Each interruption breaks that in its own way.
void expect_steady_steps_and_interruptions(Style style, const Options& options) {
  Generator generator(decoder(style), options);
  const auto go_on = [&](const std::vector<Shape>& rows = {{1}}) {
    for (int step = 0; step < 5; ++step) generator.step_rows(rows, true);
  };
  // These cross the end of the first room.
  generator.step(316);
  go_on();
  go_on();
  generator.step(2);
  go_on();
  EXPECT_THROW(generator.context.run(Generator::feed(1, {words}, Shape(334, 1), {333})), Error);
  go_on();
  generator.reset();
  go_on({{1}, {2}});
  generator.context.set_carried("past_k0", generator.context.carried("past_k0"));
  go_on({{2}, {3}});
  generator.reorder({1, 0});
  go_on({{3}, {4}});
}

void expect_repair(Style style, const Options& options) {
  LogBook log;
  Generator generator(decoder(style, 1e5), log.with(options));
  for (const std::int64_t count : {3, 1, 1}) generator.step(count, true);
  EXPECT_THAT(log.lines, Contains(HasSubstr("now work in float32")));
}

/// The product's own kernel writes a token's keys, at a position that it must check.
void expect_refusal_beyond_cache(const Options& options) {
  Generator generator(decoder(Style::built), options);
  generator.step(4);
  generator.step(1);
  for (const KernelInfo& kernel : generator.context.kernels()) EXPECT_NE(kernel.operation, "update");
  EXPECT_THROW(generator.context.run(Generator::feed(1, {1}, {1, 1, 1, 1, 1, 2}, {5})), Error);
  generator.step(1);
}

class Generation : public testing::TestWithParam<Style> {};

TEST_P(Generation, MatchesOnePassAcrossGrowthAndAfterReset) {
  for (const Options& options : {on_cpu, played_in_fp16}) expect_generation_across_growth(GetParam(), options);
}

TEST_P(Generation, MatchesOnePassWithPaddingAndReorderedRows) {
  for (const Options& options : {on_cpu, played_in_fp16, Options{.device = Device::cpu, .fuse = false}})
    expect_padded_beams(GetParam(), options);
}

TEST_P(Generation, MatchesOnePassWhenEvenStepsAreInterrupted) {
  for (const Options& options : {on_cpu, played_in_fp16}) expect_steady_steps_and_interruptions(GetParam(), options);
}

TEST_P(Generation, WidensACacheThatOverflows) { expect_repair(GetParam(), played_in_fp16); }

TEST_P(Generation, NeedsOnePlanOnTheCpuForAllLengths) {
  int plans = 0;
  Options options = on_cpu;
  options.log = [&](LogLevel, std::string_view message) { plans += message.starts_with("a new plan") ? 1 : 0; };
  Generator generator(decoder(GetParam()), options);
  generator.step(3);
  for (int step = 0; step < 40; ++step) generator.step(1);
  EXPECT_EQ(plans, 2) << "one is for the prompt";
}

TEST_P(Generation, GoesOnFromACacheThatWasSetAndAfterAFailedRun) {
  Generator generator(decoder(GetParam()), on_cpu);
  generator.step(4);
  const NamedTensors saved = generator.whole_pass(0);
  generator.context.reset();
  for (const auto& [input, output] : caches) generator.context.set_carried(input, saved.at(output));
  generator.step(1);
  EXPECT_THROW(generator.context.run(Generator::feed(1, {words}, Shape(6, 1), {5})), Error);
  generator.step(1);
}

TEST(Carry, RefusesAPositionBeyondTheCache) { expect_refusal_beyond_cache(played_in_fp16); }

INSTANTIATE_TEST_SUITE_P(Decoders, Generation, testing::Values(Style::exported, Style::built));

TEST(CarryOnGpu, GenerationMatchesOnePass) {
  if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  const Options options{.device = Device::cuda, .precision = Precision::fp16, .tune = false, .fallback = false};
  for (const Style style : {Style::exported, Style::built}) {
    expect_generation_across_growth(style, options);
    expect_padded_beams(style, options);
    expect_steady_steps_and_interruptions(style, options);
    expect_repair(style, options);
  }
  expect_refusal_beyond_cache(options);
}

}  // namespace
}  // namespace inferfuse
