#include "tools/cli/arguments.h"

#include <sstream>

#include "tests/tools/support.h"

namespace inferfuse::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

Arguments parse(std::vector<std::string> words) {
  std::ostringstream out;
  return parse_arguments(std::move(words), out).value();
}

std::string parse_error(const std::vector<std::string>& words) {
  return rejection([&] { parse(words); });
}

TEST(Arguments, RunIsTheDefaultCommand) {
  for (const Arguments& arguments : {parse({"m.onnx"}), parse({"run", "m.onnx"})}) {
    EXPECT_EQ(arguments.command, Command::run);
    EXPECT_EQ(arguments.model, "m.onnx");
    EXPECT_EQ(arguments.options.device, Device::automatic);
    EXPECT_TRUE(arguments.options.fuse && arguments.options.tune && arguments.options.fallback);
    EXPECT_TRUE(arguments.inputs.is_random());
  }
}

TEST(Arguments, EveryCommandTakesTheCommonFlags) {
  for (const char* command : {"run", "bench", "inspect"}) {
    const Arguments arguments = parse(
        {command, "--input", "a=x,y.npy", "m.onnx",    "--input=b.npy", "--input-dir",   "in",       "--output-dir",
         "out",   "--shape", "a=1,2",     "--device",  "cuda:3",        "--precision",   "bf16",     "--threads",
         "010",   "--seed",  "7",         "--no-fuse", "--no-tune",     "--no-fallback", "--verbose"});
    EXPECT_EQ(arguments.model, "m.onnx");
    EXPECT_THAT(arguments.inputs.files, ElementsAre("a=x,y.npy", "b.npy"));
    EXPECT_THAT(arguments.inputs.shapes, ElementsAre("a=1,2"));
    EXPECT_EQ(arguments.inputs.folder, "in");
    EXPECT_EQ(arguments.inputs.seed, 7);
    EXPECT_EQ(arguments.output_folder, "out");
    EXPECT_EQ(arguments.options.device, Device::cuda);
    EXPECT_EQ(arguments.options.device_index, 3);
    EXPECT_EQ(arguments.options.precision, Precision::bf16);
    EXPECT_EQ(arguments.options.threads, 10);
    EXPECT_FALSE(arguments.options.fuse || arguments.options.tune || arguments.options.fallback);
    EXPECT_TRUE(arguments.verbose);
  }
}

TEST(Arguments, ReadsTheChoiceOfKernels) {
  const Arguments arguments =
      parse({"profile", "m.onnx", "--kernels", "portable", "--workspace-limit", "0", "--libraries"});
  EXPECT_EQ(arguments.options.kernels, KernelSet::portable);
  EXPECT_EQ(arguments.options.workspace_limit, 0);
  EXPECT_TRUE(arguments.with_libraries);
  EXPECT_THAT(parse_error({"m.onnx", "--kernels", "theirs"}), HasSubstr("expected auto, own, portable or libraries"));
  EXPECT_THAT(parse_error({"m.onnx", "--workspace-limit", "-1"}), HasSubstr("--workspace-limit -1"));
}

TEST(Arguments, ReadsPictureFlags) {
  EXPECT_EQ(parse({"m.onnx", "--resize", "256", "--crop", "224", "--mean", "-1,2.5,3", "--scale", "1e-2",
                   "--channel-order", "bgr"})
                .inputs.preprocessing,
            (Preprocessing{256, 224, {-1, 2.5, 3}, {0.01}, ChannelOrder::bgr}));
}

TEST(Arguments, NamesWhatIsWrong) {
  EXPECT_THAT(parse_error({}), HasSubstr("no model"));
  EXPECT_THAT(parse_error({"bench"}), HasSubstr("MODEL is required"));
  EXPECT_THAT(parse_error({"bnech", "m.onnx"}), HasSubstr("nearest command is 'bench'"));
  EXPECT_THAT(parse_error({"m.onnx", "--json"}), HasSubstr("--json"));
  EXPECT_THAT(parse_error({"m.onnx", "--device", "gpu"}), HasSubstr("--device gpu: expected auto, cpu, cuda"));
  EXPECT_THAT(parse_error({"m.onnx", "--device", "cuda:-1"}), HasSubstr("--device cuda:-1"));
  EXPECT_THAT(parse_error({"m.onnx", "--precision", "int8"}), HasSubstr("expected fp32"));
  EXPECT_THAT(parse_error({"m.onnx", "--seed", "-1"}), HasSubstr("--seed -1"));
  EXPECT_THAT(parse_error({"m.onnx", "--mean", "1,2"}), HasSubstr("one number, or three"));
  EXPECT_THAT(parse_error({"m.onnx", "--scale", "1/255"}), HasSubstr("--scale 1/255"));
  EXPECT_THAT(parse_error({"m.onnx", "--input-dir", ""}), HasSubstr("--input-dir"));
  EXPECT_THAT(parse_error({"bench", "m.onnx", "--iterations", "0"}), HasSubstr("--iterations 0"));
  EXPECT_THAT(parse_error({"bench", "m.onnx", "--target", "sm_90"}), HasSubstr("--target"));
  EXPECT_THAT(parse_error({"m.onnx", "--target", "sm_90", "--device", "cpu"}), HasSubstr("give only one"));
  EXPECT_THAT(parse_error({"inspect", "m.onnx", "--graphviz", "--json"}), HasSubstr("only one of"));
  EXPECT_THAT(parse_error({"profile", "m.onnx", "--no-fuse"}), HasSubstr("both fused and unfused"));
  EXPECT_THAT(parse_error({"verify", "m.onnx", "--tolerance", "nan"}), HasSubstr("--tolerance nan"));
  EXPECT_THAT(parse_error({"verify", "m.onnx", "--expected-dir", "out"}), HasSubstr("needs the inputs"));
  EXPECT_THAT(parse_error({"verify", "m.onnx", "--test-data", "set", "--input", "x.npy"}), HasSubstr("leave out"));
}

TEST(Arguments, HelpListsCommandsFlagsAndExamples) {
  std::ostringstream out;
  EXPECT_FALSE(parse_arguments({"--help"}, out));
  EXPECT_THAT(out.str(), AllOf(HasSubstr("inspect"), HasSubstr("--no-fuse"), HasSubstr("Examples:")));
}

}  // namespace
}  // namespace inferfuse::cli
