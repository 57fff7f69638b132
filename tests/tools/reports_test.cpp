#include <cmath>
#include <sstream>

#include "graph/element.h"
#include "tests/tools/support.h"
#include "tools/cli/labels.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using enum DataType;

using Labels = FolderTest;

TEST_F(Labels, AreReadAsEditorsSaveThem) {
  for (const std::string& text : {"a b\né\n"s, "a b\né"s,
                                  "\xef\xbb\xbf"
                                  "a b\r\né\r\n"s,
                                  "a b\ré\r"s, " a b\t\né\n\n \n"s,
                                  "\xff\xfe"
                                  "a\0 \0b\0\r\0\n\0\xe9\0"s,
                                  "\xfe\xff\0a\0 \0b\0\n\0\xe9"s}) {
    EXPECT_THAT(read_labels(save("labels.txt", text)), ElementsAre("a b", "é"));
  }
}

TEST_F(Labels, ABlankLineKeepsItsPlace) {
  EXPECT_THAT(read_labels(save("l.txt", "a\n\nb\n")), ElementsAre("a", "", "b"));
}

TEST_F(Labels, OtherFilesAreRefused) {
  EXPECT_THAT(rejection([&] { read_labels(save("l.txt", "\n")); }), HasSubstr("no labels"));
  EXPECT_THAT(rejection([&] { read_labels(save("l.txt", "a\0b\0"s)); }), HasSubstr("not UTF-8"));
  EXPECT_THAT(rejection([&] { read_labels(save("l.txt", "\xff\xfex")); }), HasSubstr("malformed UTF-16"));
  EXPECT_THAT(rejection([&] { read_labels(folder); }), HasSubstr("Is a directory"));
}

TEST(Printable, EscapesAllThatSteersATerminal) {
  EXPECT_EQ(printable("café 猫 🐈"), "café 猫 🐈");
  EXPECT_EQ(printable("\x1b[2J\r\n\x7f"), R"(\x1b[2J\x0d\x0a\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");
  EXPECT_EQ(printable("\x9b \xc0\x9b \xe7\x8c"), R"(\x9b \xc0\x9b \xe7\x8c)");
  EXPECT_EQ(printable_lines("a\x1b\nb"), "a\\x1b\nb");
}

TEST(Statistics, LatencyPercentilesInterpolate) {
  const Latency latency = summarise_latency({40, 10, 130, 20});
  EXPECT_EQ(latency.iterations, 4);
  EXPECT_EQ(latency.min, 10);
  EXPECT_EQ(latency.median, 30);
  EXPECT_EQ(latency.mean, 50);
  EXPECT_NEAR(latency.p90, 103, 1e-9);
  EXPECT_NEAR(latency.p99, 127.3, 1e-9);
  EXPECT_EQ(summarise_latency({5}).p99, 5);
}

TEST(Statistics, OnlyVectorsOfFloatsAreClassScores) {
  for (const Shape& shape : {Shape{7}, Shape{2, 7}, Shape{2, 7, 1, 1}, Shape{1, 1, 1, 7}}) {
    EXPECT_EQ(class_count(Tensor(float16, shape)), 7) << to_string(shape);
  }
  for (const Shape& shape : {Shape{}, Shape{7, 1}, Shape{1, 7, 2}, Shape{0, 7}}) {
    EXPECT_EQ(class_count(Tensor(float32, shape)), 0) << to_string(shape);
  }
  EXPECT_EQ(class_count(Tensor(int64, {1, 7})), 0);
}

TEST(TextReport, SummariesCountNaNsApart) {
  std::ostringstream out;
  print_output("y", make_tensor(float32, {4}, {NAN, 1, -2, 7}), out);
  EXPECT_EQ(out.str(), "output     y: float32[4]\n           min -2, max 7, mean 2, 1 NaN\n");
}

TEST(TextReport, TopClassesAreRankedForEachBatchItem) {
  std::ostringstream out;
  print_top_classes(make_tensor(float32, {2, 2}, {0.25, 0.75, -1, NAN}), std::vector{"cat"s, "dog"s}, out);
  EXPECT_EQ(out.str(),
            "top [0]    0.75       dog (class 1)\n"
            "           0.25       cat (class 0)\n"
            "top [1]    -1         cat (class 0)\n");
}

TEST(Reports, NoNameReachesTheTerminalRaw) {
  const std::string name = "x\x1b\xff";
  const Overview overview{.model = name,
                          .inputs = {declare(name, float32, {name})},
                          .outputs = {declare(name, float32, {name})},
                          .shapes = {{name, {1}}},
                          .kernels = {{name, name, {name}}}};
  std::ostringstream out;
  print_overview(overview, out);
  print_structure(overview, out);
  print_output(name, Tensor(), out);
  print_top_classes(Tensor(float32, {2}), std::vector{name, name}, out);
  print_inspect_json(overview, out);
  EXPECT_THAT(out.str(), AllOf(HasSubstr(R"(x\x1b\xff)"), HasSubstr(R"(x\u001b\ufffd)")));
  EXPECT_THAT(out.str(), AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\xff"))));
}

TEST(JsonReport, ShapesKeepTheirSymbols) {
  std::ostringstream out;
  print_inspect_json({.inputs = {declare("x", int64, {"batch", "3", ""})}, .outputs = {{.name = "y"}}}, out);
  std::string text = out.str();
  std::erase_if(text, [](char character) { return character == ' ' || character == '\n'; });
  EXPECT_THAT(text, EndsWith(R"("inputs":[{"name":"x","type":"int64","shape":["batch",3,null]}],)"
                             R"("outputs":[{"name":"y","type":"float32","shape":null}],"kernels":[]})"));
}

TEST(ProgressBar, FillsAndThenDisappears) {
  EXPECT_EQ(progress_line("tuning", 1, 3), std::string(erase_line) + "tuning [##########--------------------] 1/3");
  EXPECT_EQ(progress_line("tuning", 3, 3), erase_line);
  EXPECT_EQ(progress_line("tuning", 0, 0), erase_line);
}

}  // namespace
}  // namespace inferfuse::cli
