#include <gmock/gmock.h>

#include <random>

#include "graph/tensors/size_trace.h"
#include "inferfuse/error.h"

namespace inferfuse {
namespace {

using Integers = std::vector<std::int64_t>;
using testing::ElementsAre;

struct Traced {
  std::shared_ptr<SizeTrace> trace = std::make_shared<SizeTrace>(Integers{3, 100}, true);
  Size batch = trace->argument(0, "batch");
  Size length = trace->argument(1, "length");

  bool admits(std::int64_t b, std::int64_t n) const { return trace->evaluate(Integers{b, n}).has_value(); }
};

TEST(Size, CancelsWhatItsFormShows) {
  const Traced t;
  EXPECT_TRUE((t.batch * t.length * 768 / (t.length * 64 * t.batch)).is(12));
  EXPECT_TRUE(((t.length + 2 - 3) / 1 + 1).is(t.length));
  EXPECT_TRUE((t.batch + t.length - t.batch).is(t.length));
  EXPECT_TRUE((round_up(t.length, 8) % 8).is(0));
  EXPECT_TRUE(ceil_div(ceil_div(t.length, 2), 4).is(ceil_div(t.length, 8)));
  EXPECT_EQ(to_string(768 * t.length * t.batch + 1), "768*batch*length+1");
  EXPECT_EQ((t.length * 24 + 16).known_divisor(), 8);
}

TEST(Size, AComparisonGuardsItsAnswerAlone) {
  const Traced t;
  EXPECT_TRUE(t.batch * t.length > 256);
  EXPECT_TRUE(t.batch * t.length <= 512);
  EXPECT_FALSE(t.length == 64);
  EXPECT_THAT(t.trace->guards(), ElementsAre("2 <= batch", "2 <= length, not 64", "257 <= batch*length <= 512"));
  EXPECT_TRUE(t.admits(8, 63));
  EXPECT_TRUE(t.admits(4, 65));
  EXPECT_FALSE(t.admits(8, 64));
  EXPECT_FALSE(t.admits(2, 128));
  EXPECT_FALSE(t.admits(1, 300));
  EXPECT_TRUE(t.trace->pins().empty());
}

TEST(Size, APinNotesItsPlace) {
  const Traced t;
  EXPECT_EQ((2 * t.length).pin(), 200);
  t.trace->blame("a test");
  ASSERT_EQ(t.trace->pins().size(), 1);
  EXPECT_EQ(t.trace->pins()[0].size, "length");
  EXPECT_EQ(t.trace->pins()[0].cause, "a test");
  EXPECT_THAT(t.trace->pins()[0].place.file_name(), testing::EndsWith("size_test.cpp"));
  EXPECT_TRUE(t.admits(9, 100));
  EXPECT_FALSE(t.admits(3, 101));
}

TEST(Size, ASealedTraceLearnsNothing) {
  const Traced t;
  t.trace->seal();
  EXPECT_TRUE(t.length > 1);
  EXPECT_THROW(static_cast<void>(t.length > 2), Error);
  EXPECT_THROW(t.length.pin(), Error);
}

TEST(Size, ArgumentsOfOneNameAndValueAreOne) {
  const auto trace = std::make_shared<SizeTrace>(Integers{5, 5, 6, 1}, true);
  const Size first = trace->argument(0, "n");
  EXPECT_TRUE(trace->argument(1, "n").is(first));
  EXPECT_EQ(to_string(trace->argument(2, "n")), "#2");
  EXPECT_TRUE(trace->argument(3, "m").is(1));
  EXPECT_TRUE(trace->evaluate(Integers{7, 7, 7, 1}));
  EXPECT_FALSE(trace->evaluate(Integers{7, 8, 7, 1}));
  EXPECT_FALSE(trace->evaluate(Integers{7, 7, 7, 2}));
}

/// A program that branches on its numbers. It gives every number that it has made.
Sizes random_program(unsigned seed, Sizes sizes) {
  std::minstd_rand dice(seed + 1);
  const Integers constants{0, 1, -1, 2, 3, -5, 8, 64, 768, std::int64_t{1} << 45, INT64_MAX, INT64_MIN};
  const auto pick = [&]() -> Size {
    return dice() % 3 == 0 ? constants[dice() % (seed % 4 == 0 ? constants.size() : 9)] : sizes[dice() % sizes.size()];
  };
  for (int step = 0; step < 14; ++step) {
    const Size a = pick();
    const Size b = pick();
    const std::array<std::function<Size()>, 10> operations{
        [&] { return a + b; },
        [&] { return a - b; },
        [&] { return a * b; },
        [&] { return b == 0 ? a : a / b; },
        [&] { return b == 0 ? a : a % b; },
        [&] { return smaller(a, b); },
        [&] { return larger(a, b); },
        [&] { return a < b ? a + 1 : b; },
        [&] { return Sizes{a, b} == Sizes{b, sizes[0]} ? 7 : a; },
        [&] { return SizeTrace::call("xor", {a, b}, [](auto numbers) { return numbers[0] ^ numbers[1]; }); }};
    sizes.push_back(operations.at(dice() % operations.size())());
  }
  return sizes;
}

TEST(Size, WhereGuardsHoldATraceGivesWhatPlainNumbersGive) {
  std::minstd_rand dice(1);
  const auto draw = [&] {
    Integers numbers(3);
    for (std::int64_t& number : numbers) number = static_cast<std::int64_t>(dice() % (dice() % 2 == 0 ? 12 : 300)) - 2;
    return numbers;
  };
  int reuses = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    const Integers first = draw();
    const auto trace = std::make_shared<SizeTrace>(first, true);
    const Sizes traced = random_program(seed, {trace->argument(0), trace->argument(1), trace->argument(2)});
    trace->seal();
    for (int turn = 0; turn < 20; ++turn) {
      const Integers arguments = turn == 0 ? first : draw();
      const std::optional<SizeValues> values = trace->evaluate(arguments);
      ASSERT_TRUE(values || turn > 0) << "seed " << seed;
      if (!values) continue;
      const Integers expected = random_program(seed, arguments).pin();
      ASSERT_EQ((*values)(traced), expected) << "seed " << seed;
      if (++reuses % 8 != 0) continue;

      const auto later = std::make_shared<SizeTrace>(arguments, true);
      Sizes adopted;
      for (const Size& size : traced) adopted.push_back(later->adopt(size));
      ASSERT_EQ(later->evaluate(arguments).value()(adopted), expected) << "seed " << seed;
    }
  }
  EXPECT_GT(reuses, 8000);
}

}  // namespace
}  // namespace inferfuse
