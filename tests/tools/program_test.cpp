#include "tests/tools/program.h"

#include <array>
#include <cstdio>
#include <numeric>

#include "graph/tensors/element.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse::cli::program_tests {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;
using testing::Pointwise;

TEST_F(Program, ReadsTheSampleDigit) {
  const Outcome outcome = succeed({model, "--input", picture, "--labels", labels});
  EXPECT_THAT(outcome.out, ContainsRegex("top +(1|0\\.9[0-9]*) +seven \\(class 7\\)"));
  EXPECT_THAT(outcome.out, ContainsRegex("25 nodes in, [0-9]+ kernels out"));
  EXPECT_THAT(outcome.out, HasSubstr("probabilities: float32[1,10]"));
}

TEST_F(Program, RunsOnRandomInputsAndSaysSoInTheLog) {
  const Outcome outcome = succeed({model, "--device", "cpu"});
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("device +cpu"), ContainsRegex("precision +fp32"), HasSubstr("0 NaN")));
  EXPECT_THAT(outcome.out, Not(HasSubstr("class")));
  EXPECT_THAT(outcome.log, AllOf(HasSubstr("random inputs"), HasSubstr("using [1,1,8,8]")));
  EXPECT_THAT(outcome.log, Not(HasSubstr("\r"))) << "a progress bar belongs only on a terminal";
}

TEST_F(Program, AnEngineRunsAShapeThatItWasBuiltFor) {
  const std::string engine = folder / "digits.engine";
  succeed({"build", model, "--shape", "3x1x8x8", "--shape", "2x1x8x8", "-o", engine, "--no-tune"});
  EXPECT_THAT(succeed({engine}).out, HasSubstr("probabilities: float32[3,10]"));
  EXPECT_THAT(succeed({engine, "--shape", "1x1x8x8"}).out, HasSubstr("probabilities: float32[1,10]"));
}

TEST_F(Program, FusedAndUnfusedOutputsAgree) {
  const Tensor fused = probabilities({model, "--shape", "image=3x1x8x8"});
  const Tensor unfused = probabilities({model, "--shape", "image=3,1,8,8", "--no-fuse"});
  EXPECT_THAT(fused.shape(), ElementsAre(3, 10));
  const std::vector<double> values = to_doubles(fused);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0), 3, 1e-4);
  EXPECT_THAT(values, Pointwise(DoubleNear(1e-4), to_doubles(unfused)));
}

TEST_F(Program, QuantisesOnAFolderOfSamples) {
  const std::filesystem::path samples = folder / "samples";
  const std::string result = folder / "int8.onnx";
  create_directories(samples / "sevens");
  const std::vector<std::string> words{"quantize", model, "--calibration-dir", samples, "-o", result};
  expect_failure(words, 2, "it has no PNG");
  create_directories(folder / "elsewhere");
  create_directory_symlink(folder / "elsewhere", samples / "linked");
  create_directory_symlink(samples, samples / "sevens" / "back");
  for (const char* name : {"a.png", "sevens/b.PNG", "linked/c"}) std::filesystem::copy_file(picture, samples / name);
  save("samples/._a.npz", "what macOS leaves");
  save("samples/labels.txt", "seven");
  const Outcome outcome = succeed(words);
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("quantised +[1-9] of [0-9] layers"), HasSubstr("too few channels"),
                                 HasSubstr("2 to calibrate on, 1 held out"), HasSubstr("the limit is 0.1")));
  EXPECT_THAT(outcome.log, HasSubstr("left out 1 file"));
  EXPECT_THAT(succeed({result, "--input", picture, "--labels", labels}).out, ContainsRegex("top +[.0-9]+ +seven"));

  expect_failure({"quantize", model, "-o", result}, 2, "--calibration-dir");
  expect_failure({"quantize", model, "--calibration-dir", samples, "-o", samples / "a.png"}, 2, "a.png");
  EXPECT_EQ(read_file(samples / "a.png"), read_file(picture));
  write_npy(samples / "d.NPY", Tensor(DataType::float32, {5}));
  expect_failure(words, 2, "d.NPY: has shape [5]");
  save("samples/e.jpg", "");
  expect_failure(words, 2, "e.jpg: is no PNG or JPEG");
  create_symlink(folder / "gone.png", samples / "b.png");
  expect_failure(words, 2, "b.png: cannot be read");
}

TEST_F(Program, ReadsAFolderAndConvertsWithANote) {
  Tensor upright_stroke(DataType::float64, {1, 1, 8, 8});
  for (int y = 0; y < 8; ++y) std::ranges::fill(upright_stroke.elements<double>().subspan(8 * y + 3, 2), 255);
  write_npy(folder / "image.npy", upright_stroke);
  const Outcome outcome = succeed({"run", model, "--input-dir", folder});
  EXPECT_THAT(outcome.log, HasSubstr("converted from float64 to float32"));
  EXPECT_THAT(outcome.out, ContainsRegex("top +[0-9.]+ +class 1\n"));
}

TEST_F(Program, BenchPrintsOneObject) {
  const Outcome outcome = succeed({"bench", model, "--iterations", "3", "--json"});
  EXPECT_THAT(outcome.out, MatchesRegex(R"(\{.*"iterations": 3,.*"latency_ms": \{.*\}.\}.)"));
  for (const std::string key : {"min", "median", "mean", "p90", "p99"}) {
    EXPECT_THAT(outcome.out, ContainsRegex('"' + key + "\": [0.]*[1-9]"));
  }
  EXPECT_THAT(succeed({"bench", model, "--iterations", "2"}).out, ContainsRegex("2 inferences.*median +[0-9.]+ ms"));
}

TEST_F(Program, InspectShowsSymbolsAndWhatEachKernelFused) {
  EXPECT_THAT(succeed({"inspect", model}).out,
              AllOf(HasSubstr("image: float32[batch,1,8,8]"), ContainsRegex("/Conv, [^\n]*/Relu")));
  EXPECT_THAT(succeed({"inspect", model, "--no-fuse"}).out, Not(ContainsRegex("/Conv, [^\n]*/Relu")));
  EXPECT_THAT(succeed({"inspect", model, "--json"}).out, ContainsRegex(R"("onnx_nodes": \[[^]]*"/Softmax")"));
}

TEST_F(Program, BenchTimesConcurrentContextsEndToEnd) {
  EXPECT_THAT(succeed({"bench", model, "--contexts", "3", "--json"}).out,
              AllOf(HasSubstr(R"("contexts": 3)"), ContainsRegex(R"("inferences_per_second": [1-9])"),
                    HasSubstr("host_to_device_ms"), HasSubstr("device_to_host_ms"), HasSubstr("end_to_end_ms")));
}

TEST_F(Program, InspectPlansForAGpuThatIsNotThere) {
  EXPECT_THAT(succeed({"inspect", model, "--target", "sm_90", "--precision", "fp16"}).out,
              AllOf(ContainsRegex("device +sm_90"), ContainsRegex("formula +max\\(conv\\("), HasSubstr("float16[")));
  EXPECT_THAT(succeed({"inspect", model, "--target", "sm_80", "--source", "1"}).out, HasSubstr("__global__"));
  EXPECT_THAT(succeed({"inspect", model, "--graphviz"}).out, testing::StartsWith("digraph"));
  expect_failure({"inspect", model, "--source", "999"}, 2, "there are only");
  expect_failure({"inspect", model, "--disable-rule", "fuse-epilogue:/Absent"}, 2, "'/Absent'");
}

/// The sample model with markup for its last node's name. A name of the same length keeps the file valid.
std::string model_with_markup() {
  std::string bytes = read_file(model);
  return bytes.replace(bytes.rfind("\x1a\x08/Softmax") + 2, 8, "<hr id=>");
}

TEST_F(Program, ProfileWritesATableAndATrace) {
  const std::string trace = folder / "trace.json";
  EXPECT_THAT(succeed({"profile", save("marked.onnx", model_with_markup()), "--trace", trace}).out,
              AllOf(ContainsRegex("launches +[0-9]+ +[0-9]+ +[1-9]\\.[0-9]+x"), HasSubstr("TFLOP/s")));
  EXPECT_THAT(read_file(trace), AllOf(HasSubstr(R"("ph": "X")"), HasSubstr(R"("name": "<hr id=>")")));
  expect_failure({"profile", model, "--html", folder / "absent" / "page.html"}, 2, "cannot be written");
  expect_failure({"profile", model, "--html", folder}, 2, "Is a directory");
}

TEST_F(Program, ABrowserDrawsTheProfilePage) {
  // Acts as a user would, and tells the console what it finds.
  const std::string visit = R"(<script>
    const count = selector => document.querySelectorAll(selector).length;
    const [after, before] = [fused.kernels.length, unfused.kernels.length];
    const expect = (what, holds) => holds || console.log(`wrong: ${what}`);
    expect("rows", count("#kernels tr[data-kernel]") === after);
    expect("time bars", count("#timeline rect") === after + before);
    expect("graph", count("#graph rect") === after + before && count("#graph .edge") >= after + before - 2);
    expect("roofline", count("#roofline circle") > 0);
    expect("arena", count("#arena rect") === fused.blocks.length + unfused.blocks.length);
    expect("numbers", [...document.querySelectorAll("main, #totals")].every(
      part => !/NaN|undefined|Infinity/.test(part.innerHTML)));
    expect("width", document.documentElement.scrollWidth <= innerWidth);
    const marked = fused.kernels.findIndex(kernel => kernel.onnx_nodes.includes("<hr id=>"));
    for (const position of [0, marked]) {
      document.querySelector(`#kernels [data-kernel="${position}"] td`).click();
      expect("choice", byId("chosen").textContent.startsWith(`Kernel ${position + 1}:`));
    }
    expect("names", byId("details").textContent.includes("<hr id=>") && count("hr") === 0);
    console.log("visit complete");
  </script>)";
  const std::string page = folder / "profile.html";
  succeed({"profile", save("marked.onnx", model_with_markup()), "--html", page});
  save("profile.html", read_file(page) + visit);
  for (const std::string width : {"1400", "500"}) {
    const Outcome browser =
        call({"--no-sandbox", "--disable-background-networking", "--enable-logging=stderr", "--dump-dom",
              "--window-size=" + width + ",900", "--user-data-dir=" + (folder / "browser").string(), "file://" + page},
             "chromium-headless-shell");
    if (browser.status == 127) GTEST_SKIP() << "chromium-headless-shell is not installed";
    // Exceptions, bad attributes and blocked requests all go to the console too.
    EXPECT_THAT(browser.log, AllOf(HasSubstr("visit complete"), Not(ContainsRegex("CONSOLE.*CONSOLE"))));
  }
}

TEST_F(Program, VerifyComparesWithTheReferenceOrWithFiles) {
  EXPECT_THAT(succeed({"verify", model, "--output-dir", folder / "other"}).out, ContainsRegex("verdict +passed"));
  succeed({model, "--input", picture, "--output-dir", folder / "right"});
  EXPECT_THAT(succeed({"verify", model, "--input", picture, "--expected-dir", folder / "right", "--json"}).out,
              HasSubstr(R"("passed": true)"));
  const Outcome wrong = call({"verify", model, "--input", picture, "--expected-dir", folder / "other"});
  EXPECT_EQ(wrong.status, 1);
  EXPECT_THAT(wrong.out, AllOf(ContainsRegex("verdict +failed"), HasSubstr("suspect the files")));
  expect_failure({"verify", model, "--input", picture, "--expected-dir", folder}, 2, "probabilities.npy");
}

TEST_F(Program, VerifyReadsATestDataSet) {
  // A TensorProto of floats: its dimensions, its type, and its raw data with a length of two bytes.
  const auto proto = [](const Tensor& tensor) {
    std::string bytes;
    for (const std::int64_t size : tensor.shape()) bytes += {'\x08', static_cast<char>(size)};
    const std::size_t length = tensor.bytes().size();
    bytes += {'\x10', '\x01', '\x4a', static_cast<char>(length % 128 + 128), static_cast<char>(length / 128)};
    return bytes.append(reinterpret_cast<const char*>(tensor.bytes().data()), length);
  };
  save("input_0.pb", proto(Tensor(DataType::float32, {1, 1, 8, 8})));
  save("output_0.pb", proto(probabilities({model, "--input", folder / "input_0.pb"})));
  EXPECT_THAT(succeed({"verify", model, "--test-data", folder}).out, ContainsRegex("verdict +passed"));
  save("output_0.pb", proto(Tensor(DataType::float32, {1, 10})));
  EXPECT_EQ(call({"verify", model, "--test-data", folder}).status, 1);
}

TEST_F(Program, VerifyPassesAndTellsOfARepairedOverflow) {
  write_npy(folder / "image.npy", make_tensor(DataType::float32, {1, 1, 8, 8}, std::vector<double>(64, 1e9)));
  const Outcome outcome = call({"verify", model, "--input-dir", folder, "--target", "sm_90", "--precision", "fp16"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.log, HasSubstr("now work in float32"));
}

TEST_F(Program, PrintsHelpAndVersion) {
  EXPECT_THAT(succeed({"bench", "--help"}).out, HasSubstr("--iterations"));
  EXPECT_THAT(succeed({"--version"}).out, MatchesRegex("infer-cli [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST_F(Program, BadArgumentsAndFilesAreStatusTwo) {
  expect_failure({model, "--fast"}, 2, "--fast");
  expect_failure({"absent.onnx"}, 2, "absent.onnx");
  expect_failure({save("cut.onnx", read_file(model, 5000))}, 2, "cut.onnx");
  expect_failure({model, "--input", save("cut.png", read_file(picture, 100))}, 2, "cut.png: is a damaged PNG");
  expect_failure({model, "--input", "\x1b[2J=x.npy"}, 2, R"(no input '\x1b[2J')");
  expect_failure({model, "--input", picture, "--labels", save("few.txt", "a\nb\n")}, 2, "has 2 labels");
}

TEST_F(Program, AnUnknownOperatorIsStatusThree) {
  // Swaps the last node's name for a domain of the same length, and appends an import of that domain.
  std::string bytes = read_file(model);
  const std::string node_name = "\x1a\x08/Softmax";
  bytes.replace(bytes.rfind(node_name), node_name.size(), "\x3a\x08test.ops");
  bytes += "\x42\x0c\x0a\x08test.ops\x10\x01";
  expect_failure({save("custom.onnx", bytes)}, 3, "Softmax");
}

TEST_F(Program, BuildsAnEngineThatOtherCommandsTake) {
  const std::string engine = folder / "digits.engine";
  EXPECT_THAT(succeed({"build", model, "--no-tune", "--precision", "fp16", "--shape", "2x1x8x8", "--shape", "3x1x8x8",
                       "-o", engine})
                  .out,
              AllOf(HasSubstr("[2,1,8,8]"), HasSubstr("[3,1,8,8]"), HasSubstr("wrote ")));
  EXPECT_THAT(succeed({"inspect", engine, "--target", "sm_90"}).out, HasSubstr("fp16"));
  EXPECT_THAT(succeed({"inspect", engine, "--target", "sm_90", "--precision", "fp32"}).out, HasSubstr("fp32"));
  expect_failure({save("cut.engine", read_file(engine, 1000))}, 2, "cut short or damaged");

  expect_failure({"build", model}, 2, "-o FILE");
  expect_failure({"build", model, "-o", folder}, 2, "is a folder");
  expect_failure({"build", model, "-o", folder / "absent/x"}, 2, "there is no folder");
  expect_failure({"build", engine, "-o", engine}, 2, "the model itself");
}

TEST_F(Program, ANameStartsNoLineOfTheLogOrOfAReport) {
  OnnxBuilder builder;
  builder.merge(R"(graph {
    input { name: "x\nforged" type { tensor_type { elem_type: 1 shape { dim { dim_param: "n\nforged" } } } } }
    node { name: "r\nforged" op_type: "Relu" input: "x\nforged" output: "y\nforged" } })");
  builder.output("y\nforged");
  const std::string file = save("m\nforged.onnx", builder.bytes());
  const std::vector<std::vector<std::string>> commands{{},
                                                       {"bench"},
                                                       {"inspect"},
                                                       {"inspect", "--sizes"},
                                                       {"inspect", "--graph", "last"},
                                                       {"profile"},
                                                       {"verify"},
                                                       {"build", "-o", folder / "e\nforged"},
                                                       {"--input", "missing\nforged"}};
  for (std::vector<std::string> words : commands) {
    words.insert(words.end(), {file, "--device", "cpu", "--verbose"});
    const Outcome outcome = call(words);
    EXPECT_THAT(outcome.out + outcome.log, AllOf(HasSubstr(R"(\x0aforged)"), Not(HasSubstr("\nforged"))));
  }
}

TEST_F(Program, NamesThePicturesThatItDoesNotRead) {
  using namespace std::string_literals;
  for (const auto& [name, start] : {std::pair{"WebP", "RIFF\x24\0\0\0WEBPVP8 "s},
                                    {"BMP", "BM\xf6\0\0\0\0\0\0\0\x36\0"s},
                                    {"TIFF", "II*\0\x08\0\0\0"s},
                                    {"TIFF", "MM\0*\0\0\0\x08"s},
                                    {"GIF", "GIF89a\x08\0"s}})
    expect_failure({model, "--input", save("picture", start)}, 2, name + "; convert it to PNG or JPEG"s);
}

TEST_F(Program, BuildsForARangeAndShowsGuards) {
  const std::string engine = folder / "digits.engine";
  EXPECT_THAT(succeed({"build", model, "--no-tune", "--shape", "2..20:6x1x8x8", "-o", engine}).out,
              HasSubstr("prepared"));
  expect_failure({"build", model, "--shape", "9..2x1x8x8", "-o", engine}, 2, "no range");
  expect_failure({"build", model, "--shape", "2x1..3x8x8", "-o", engine}, 2, "does not fit");
  expect_failure({"build", model, "--shape", "2..x1x8x8", "-o", engine}, 2, "not a shape");
  EXPECT_THAT(
      succeed({"inspect", model, "--target", "sm_90", "--shape", "5x1x8x8", "--sizes"}).out,
      AllOf(HasSubstr("stage 1"), HasSubstr("guard"), testing::Not(HasSubstr("[5,")), testing::Not(HasSubstr("pins"))));
}

}  // namespace
}  // namespace inferfuse::cli::program_tests
