#include "tools/cli/command_line/command_help.h"

#include <array>

#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

constexpr auto commands = std::to_array<CommandHelp>({
    {Command::run, "run",
     R"(Runs an ONNX model as fused kernels, on a GPU if there is one.

Commands (infer-cli COMMAND --help tells more):
  run       Run the model once and summarise its outputs; the default
  bench     Time many inferences
  inspect   List the inputs, the outputs and the kernels
  profile   Set the fused model beside the unfused one, kernel by kernel
  verify    Check the outputs, and find the kernel where they go wrong
  build     Write an engine file, which starts without compiling or tuning
  quantize  Write the model with 8-bit or 4-bit weights, and measure its error
)",
     R"(  infer-cli model.onnx
  infer-cli model.onnx --input ids=ids.npy --input mask=mask.npy --output-dir out
  infer-cli models/digits.onnx --input models/digit_sample.png --labels models/digits_labels.txt
  infer-cli resnet50.onnx --input cat.jpg --labels labels.txt --resize 256 --crop 224 \
      --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429
  infer-cli bench model.onnx --precision fp16 --shape image=32x3x224x224)"},
    {Command::bench, "bench", "Times whole inferences: on the device, and from host memory to host memory.\n",
     R"(  infer-cli bench model.onnx --precision fp16 --shape image=32x3x224x224
  infer-cli bench model.onnx --no-fuse --iterations 1000 --json)"},
    {Command::inspect, "inspect", "Lists a model's inputs and outputs, and the kernels that one inference launches.\n",
     R"(  infer-cli inspect model.onnx
  infer-cli inspect model.onnx --device cuda --precision fp16 --json
  infer-cli inspect model.onnx --target sm_90 --precision fp16 --source 3
  infer-cli inspect model.onnx --graph epilogues --graphviz | dot -Tsvg > graph.svg)"},
    {Command::profile, "profile", "Times a model fused and unfused, and sets the two side by side.\n",
     R"(  infer-cli profile model.onnx --precision fp16
  infer-cli profile model.onnx --html profile.html --trace trace.json)"},
    {Command::verify, "verify",
     "Compares the outputs with the float32 reference or with files, and finds where they go wrong.\n",
     R"(  infer-cli verify model.onnx --precision fp16 --input-dir in
  infer-cli verify model.onnx --test-data test_data_set_0
  infer-cli verify model.onnx --target sm_90 --precision fp16 --keep-fp32 '/head/*')"},
    {Command::build, "build", "Compiles and tunes a model, and writes it with its kernels to an engine file.\n",
     R"(  infer-cli build model.onnx --precision fp16 -o model.engine
  infer-cli build model.onnx --shape image=1x3x224x224 --shape image=32x3x224x224 -o model.engine
  infer-cli build model.onnx --shape ids=1..32x8..512:8 -o model.engine)"},
    {Command::quantize, "quantize",
     "Writes an ONNX model with fewer bits, and leaves its most sensitive layers in float.\n",
     R"(  infer-cli quantize encoder.onnx --calibration-dir samples -o encoder-int8.onnx
  infer-cli quantize resnet50.onnx --calibration-dir photos -o resnet50-int8.onnx \
      --resize 256 --crop 224 --mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429
  infer-cli quantize decoder.onnx --format int4 -o decoder-int4.onnx)"},
});

}  // namespace

const CommandHelp& take_command(std::vector<std::string>& words) {
  const std::string& first = words.front();
  std::vector<std::string> names;
  for (const CommandHelp& command : commands) {
    if (first == command.name) {
      words.erase(words.begin());
      return command;
    }
    names.emplace_back(command.name);
  }
  std::error_code ignored;
  if (first.find_first_of("-./") == std::string::npos && !std::filesystem::exists(first, ignored)) {
    reject("'{}' is neither a file nor a command ({}); the nearest command is '{}'", first, join(names, ", "),
           nearest_name(first, names));
  }
  return commands.front();
}

}  // namespace inferfuse::cli
