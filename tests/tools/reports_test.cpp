#include <cmath>
#include <sstream>

#include "graph/tensors/element.h"
#include "tests/tools/support.h"
#include "tools/cli/labels.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/reports/gains.h"
#include "tools/cli/reports/inspect_report.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/profile_report.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/reports/verify_report.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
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

TEST(Statistics, AudioIsNoListOfClasses) {
  const Tensor output(float32, {1, 1000});
  const TensorInfo fixed = declare("y", float32, {"batch", "1000"});
  EXPECT_FALSE(is_signal(output, fixed, {{"image", Tensor(float32, {1, 3, 8, 1000})}}));
  EXPECT_TRUE(is_signal(output, fixed, {{"noisy", output}}));
  EXPECT_TRUE(is_signal(output, declare("y", float32, {"batch", "samples"}), {}));
  EXPECT_FALSE(is_signal(Tensor(float32, {1, 10}), declare("y", float32, {"batch", "classes"}), {}));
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

/// Two fused kernels from four, on a device that reaches 1 TFLOP/s and 100 GB/s. Every text in it is `name`.
Profile small_profile(const std::string& name) {
  const auto kernel = [&](double operations, std::int64_t bytes) {
    return KernelDetail{{name, name, {name, name}}, name, name, {}, operations, bytes, name};
  };
  return {.fused = {{{kernel(2e9, 1'000'000), kernel(1e6, 50'000'000)}, {{0, 256, 0, 1}}, 256}, 5.6, {2.5, 2}},
          .unfused = {{std::vector(4, kernel(1e6, 1000))}, 12, {4, 1, 3, 0.5}},
          .replaced_by = {0, 0, 1, -1},
          .ceilings = {1e12, 1e11}};
}

TEST(ProfileReport, DerivesRatesAsOnPaperAndPutsTheWorstFirst) {
  const std::vector<KernelGain> gains = worst_first(kernel_gains(small_profile("n")));
  // The second kernel could move its 50 MB in 0.5 ms and takes 2; the first could compute in 2 ms and takes 2.5.
  EXPECT_EQ(gains.at(0).position, 1);
  EXPECT_DOUBLE_EQ(gains[0].gigabytes_per_second, 25);
  EXPECT_DOUBLE_EQ(gains[0].roofline_share, 0.25);
  EXPECT_FALSE(gains[0].is_compute_bound);
  EXPECT_THAT(gains.at(1).replaced, ElementsAre(0, 1));
  EXPECT_DOUBLE_EQ(gains[1].gain, 2);
  EXPECT_DOUBLE_EQ(gains[1].tflops, 0.8);
  EXPECT_DOUBLE_EQ(gains[1].roofline_share, 0.8);
  EXPECT_TRUE(gains[1].is_compute_bound);
}

TEST(ProfileReport, FitsAHundredColumnsAndAccountsForEveryKernel) {
  Profile profile = small_profile(std::string(300, 'n'));
  profile.fused.kernel_milliseconds[0] = -0.001;
  std::stringstream out;
  print_profile({}, profile, out);
  EXPECT_THAT(out.str(), AllOf(testing::ContainsRegex(" 500.0 +1 +no longer needed"), Not(HasSubstr("nan"))));
  for (std::string line; std::getline(out, line);) EXPECT_LE(line.size(), 100) << line;
}

TEST(ProfileReport, SetsTheLibrariesBesideEachKernel) {
  Profile profile = small_profile(std::string(300, 'n'));
  profile.libraries = {{std::vector(3, profile.fused.kernels[0])}, 8.4, {3, 0.25, 5}};
  profile.libraries_replaced_by = {0, 0, 1};
  std::stringstream out;
  print_profile({}, profile, out);
  EXPECT_THAT(out.str(), AllOf(testing::ContainsRegex("latency .* 2.14x .* 1.50x\n"), HasSubstr("2.00x   3250.0")));
  for (std::string line; std::getline(out, line);) EXPECT_LE(line.size(), 100) << line;
  std::ostringstream json;
  print_profile_json({}, profile, json);
  EXPECT_THAT(json.str(), AllOf(HasSubstr(R"("libraries": {)"), HasSubstr(R"("libraries_ms": 3.25)")));
}

TEST(ProfileReport, NamesAKernelAfterItsLargestWork) {
  Profile profile = small_profile("norm");
  profile.unfused.kernels[1] = {{"matmul+pointwise", "", {"product"}}, "", "", {}, 2e9};
  std::ostringstream out;
  print_profile({}, profile, out);
  EXPECT_THAT(out.str(), HasSubstr("matmul    product +1\n"));
}

TEST(ProfileReport, NoNameBecomesMarkup) {
  std::ostringstream out;
  print_profile_page({.model = "</script><img>"}, small_profile("</script><img>"), out);
  EXPECT_THAT(out.str(), AllOf(HasSubstr(R"(\u003c/script>\u003cimg>)"), Not(HasSubstr("<img"))));
}

TEST(Reports, NoNameReachesTheTerminalRaw) {
  const std::string name = "x\x1b\xff";
  const Overview overview{
      .model = name,
      .inputs = {declare(name, float32, {name})},
      .outputs = {declare(name, float32, {name})},
      .shapes = {{name, {1}}},
  };
  const Profile profile = small_profile(name);
  const Inspection inspection{{{name, 1}}, {{name, 1}}, 0, 0, profile.fused};
  Verification verification{.outputs = {{name, 1, 1, name}},
                            .divergence = Divergence{{}, 0, {name, name, {name}}, 1, {name}, name, name}};
  std::ostringstream out;
  print_overview(overview, out);
  print_inspection(overview, inspection, out);
  for (const auto print : {print_profile, print_profile_json, print_profile_page, print_trace})
    print(overview, profile, out);
  for (const auto cause : {Divergence::Cause::rewrite, Divergence::Cause::overflow}) {
    verification.divergence->cause = cause;
    print_verification({.precision = Precision::fp16}, verification, name, out);
    print_verify_json(overview, verification, out);
  }
  print_output(name, Tensor(), out);
  print_top_classes(Tensor(float32, {2}), std::vector{name, name}, out);
  print_inspect_json(overview, inspection, out);
  EXPECT_THAT(out.str(), AllOf(HasSubstr(R"(x\x1b\xff)"), HasSubstr(R"(x\u001b\ufffd)")));
  EXPECT_THAT(out.str(), AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\xff"))));
}

TEST(JsonReport, ShapesKeepTheirSymbols) {
  std::ostringstream out;
  print_inspect_json({.inputs = {declare("x", int64, {"batch", "3", ""})}, .outputs = {{.name = "y"}}}, {}, out);
  std::string text = out.str();
  std::erase_if(text, [](char character) { return character == ' ' || character == '\n'; });
  EXPECT_THAT(text, HasSubstr(R"("inputs":[{"name":"x","type":"int64","shape":["batch",3,null]}],)"
                              R"("outputs":[{"name":"y","type":"float32","shape":null}],)"));
}

TEST(ProgressBar, FillsAndThenDisappears) {
  EXPECT_EQ(progress_line("tuning", 1, 3), std::string(erase_line) + "tuning [##########--------------------] 1/3");
  EXPECT_EQ(progress_line("tuning", 3, 3), erase_line);
  EXPECT_EQ(progress_line("tuning", 0, 0), erase_line);
}

}  // namespace
}  // namespace inferfuse::cli
