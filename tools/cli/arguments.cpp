#include "tools/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

struct CommandHelp {
  Command command;
  const char* name;
  const char* description;
  const char* examples;
};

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

constexpr std::string_view exit_statuses =
    "Exit status: 0 done, 1 failed or a comparison failed, 2 bad arguments or a bad file, 3 unsupported model.";

/// Removes the command from the front of `words`, if they name one.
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

/// CLI11's own conversion would read 010 as octal, and wrap a negative number into an unsigned type.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

template <class Integer>
Integer parse_integer(std::string_view text, Integer least, Integer most) {
  const std::optional<Integer> value = parse_number<Integer>(text);
  if (!value || *value < least || *value > most) reject("expected a whole number from {} to {}", least, most);
  return *value;
}

std::vector<double> parse_channel_values(std::string_view text) {
  std::vector<double> values;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    values.push_back(parse_number<double>(text.substr(start, end - start)).value_or(NAN));
    start = end + 1;
  }
  const bool finite = std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
  if (!finite || (values.size() != 1 && values.size() != 3))
    reject("expected one number, or three with commas between");
  return values;
}

void parse_device(std::string_view text, Options& options) {
  constexpr std::string_view numbered = "cuda:";
  if (text == "auto") {
    options.device = Device::automatic;
  } else if (text == "cpu") {
    options.device = Device::cpu;
  } else if (text == "cuda" || text.starts_with(numbered)) {
    options.device = Device::cuda;
    if (text != "cuda") options.device_index = parse_integer(text.substr(numbered.size()), 0, 1023);
  } else {
    reject("expected auto, cpu, cuda or cuda:N");
  }
}

Precision parse_precision(std::string_view text) {
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16}) {
    if (text == name_of(precision)) return precision;
  }
  reject("expected fp32, tf32, fp16 or bf16");
}

KernelSet parse_kernels(std::string_view text) {
  if (text == "auto") return KernelSet::automatic;
  if (text == "own") return KernelSet::own;
  if (text == "portable") return KernelSet::portable;
  if (text != "libraries") reject("expected auto, own, portable or libraries");
  return KernelSet::libraries;
}

QuantizedFormat parse_format(std::string_view text) {
  if (text == "int8") return QuantizedFormat::int8;
  if (text == "fp8") return QuantizedFormat::fp8;
  if (text != "int4") reject("expected int8, fp8 or int4");
  return QuantizedFormat::int4;
}

ChannelOrder parse_channel_order(std::string_view text) {
  if (text != "rgb" && text != "bgr") reject("expected rgb or bgr");
  return text == "rgb" ? ChannelOrder::rgb : ChannelOrder::bgr;
}

/// Adds flags under one heading of the help.
class FlagGroup {
 public:
  FlagGroup(CLI::App& app, std::string heading) : app_(app), heading_(std::move(heading)) {}

  void toggle(const std::string& flag, const std::string& help, bool& target, bool value = true) const {
    app_.add_flag_callback(flag, [&target, value] { target = value; }, help)->group(heading_);
  }

  void value(const std::string& flag, const std::string& placeholder, const std::string& help,
             const std::function<void(const std::string&)>& store) const {
    const auto store_or_explain = [flag, store](const std::string& text) {
      // An empty value is usually a shell variable that was never set.
      if (text.empty()) reject("{} needs a value", flag);
      try {
        store(text);
      } catch (const Error& error) {
        reject("{} {}: {}", flag, text, error.what());
      }
    };
    app_.add_option_function<std::string>(flag, store_or_explain, help)->option_text(placeholder)->group(heading_);
  }

  void repeatable(const std::string& flag, const std::string& placeholder, const std::string& help,
                  std::vector<std::string>& target) const {
    app_.add_option(flag, target, help)->allow_extra_args(false)->option_text(placeholder)->group(heading_);
  }

 private:
  CLI::App& app_;
  std::string heading_;
};

void add_input_flags(const FlagGroup& flags, InputRequest& inputs, Options& options) {
  flags.repeatable("--input", "[NAME=]FILE", "A .npy, .npz, .pb, PNG or JPEG file; repeat for each input",
                   inputs.files);
  flags.value("--input-dir", "DIR", "A folder with NAME.npy for each input",
              [&](const std::string& text) { inputs.folder = text; });
  flags.repeatable("--shape", "[NAME=]1x3x224x224", "Sizes for an input's free dimensions (default: 1)", inputs.shapes);
  flags.value(
      "--seed", "N", "Seed of the random inputs (default: 0) and of the model's random operators",
      [&](const std::string& text) { options.seed = inputs.seed = parse_integer<std::uint64_t>(text, 0, UINT64_MAX); });
}

void add_picture_flags(const FlagGroup& flags, Preprocessing& steps) {
  constexpr int max_side = 1 << 16;
  flags.value("--resize", "N", "Resize the shorter side to N (default: stretch to the model's size)",
              [&](const std::string& text) { steps.resize = parse_integer(text, 1, max_side); });
  flags.value("--crop", "N", "Keep the central N x N pixels (default: the model's size)",
              [&](const std::string& text) { steps.crop = parse_integer(text, 1, max_side); });
  flags.value("--mean", "A[,B,C]", "For all channels, or for each in the model's order (default: 0)",
              [&](const std::string& text) { steps.mean = parse_channel_values(text); });
  flags.value("--scale", "A[,B,C]", "Likewise (default: 1)",
              [&](const std::string& text) { steps.scale = parse_channel_values(text); });
  flags.value("--channel-order", "rgb|bgr", "The order that the model expects (default: rgb)",
              [&](const std::string& text) { steps.channel_order = parse_channel_order(text); });
}

void add_execution_flags(const FlagGroup& flags, Options& options, bool needs_device) {
  flags.value("--device", "auto|cpu|cuda[:N]", "Where to run (default: auto, a GPU if one is usable)",
              [&](const std::string& text) { parse_device(text, options); });
  if (!needs_device) {
    flags.value("--target", "sm_90", "Plan for a GPU that is not here, and play the plan on the host",
                [&](const std::string& text) { options.target = text; });
  }
  flags.value("--precision", "fp32|tf32|fp16|bf16", "How a GPU may narrow float32 work (default: fp32)",
              [&](const std::string& text) { options.precision = parse_precision(text); });
  flags.value("--kernels", "auto|own|portable|libraries",
              "Ours, cuDNN's and cuBLASLt's, or the fastest (default: auto)",
              [&](const std::string& text) { options.kernels = parse_kernels(text); });
  flags.value(
      "--workspace-limit", "BYTES", "The most scratch memory for one GPU kernel (default: 256 MiB)",
      [&](const std::string& text) { options.workspace_limit = parse_integer<std::int64_t>(text, 0, INT64_MAX); });
  flags.value("--threads", "N", "Host threads (default: 0, one per core)",
              [&](const std::string& text) { options.threads = parse_integer(text, 0, 4096); });
  flags.toggle("--no-fuse", "Give each ONNX node a kernel of its own", options.fuse, false);
  flags.repeatable("--disable-rule", "RULE[:NODES]", "Switch off a rewrite, everywhere or for a name or pattern",
                   options.disabled_rules);
  flags.repeatable("--keep-fp32", "NODES", "Keep the nodes of this name or pattern in float32", options.keep_fp32);
  flags.toggle("--no-tune", "Choose kernels by a cost model, without timing them", options.tune, false);
  flags.toggle("--no-fallback", "Refuse a model whose work would partly leave the GPU", options.fallback, false);
}

bool is_timed(Command command) { return command == Command::bench || command == Command::profile; }

void add_inspect_flags(const FlagGroup& flags, Arguments& arguments) {
  flags.value("--graph", "PASS", "Print only the graph after a pass: import, epilogues, last, ...",
              [&](const std::string& text) { arguments.graph_pass = text; });
  flags.toggle("--graphviz", "Print that graph for Graphviz (default pass: last)", arguments.graphviz);
  flags.toggle("--sizes", "Print only the plan's dimensions, its guards, and what pinned a size", arguments.sizes);
  flags.value("--source", "N", "Print only the source of kernel N",
              [&](const std::string& text) { arguments.source_kernel = parse_integer(text, 1, INT32_MAX); });
}

void add_profile_flags(const FlagGroup& flags, Arguments& arguments) {
  flags.toggle("--libraries", "Also time the model on cuDNN and cuBLASLt", arguments.with_libraries);
  flags.value("--html", "FILE", "Also write a self-contained page",
              [&](const std::string& text) { arguments.html_file = text; });
  flags.value("--trace", "FILE", "Also write a trace for Perfetto",
              [&](const std::string& text) { arguments.trace_file = text; });
}

void add_verify_flags(const FlagGroup& flags, Arguments& arguments) {
  flags.value("--expected-dir", "DIR", "Compare with DIR/NAME.npy, not with the reference",
              [&](const std::string& text) { arguments.expected_folder = text; });
  flags.value("--test-data", "DIR", "Take input_N.pb and output_N.pb from an ONNX test_data_set folder",
              [&](const std::string& text) { arguments.test_data_folder = text; });
  flags.value("--tolerance", "X", "The largest difference over the largest value (default: by precision)",
              [&](const std::string& text) {
                arguments.tolerance = parse_number<double>(text).value_or(NAN);
                if (!std::isfinite(*arguments.tolerance) || *arguments.tolerance < 0)
                  reject("expected a number, 0 or more");
              });
}

void add_quantize_flags(const FlagGroup& flags, Arguments& arguments) {
  QuantizeOptions& options = arguments.quantize;
  flags.value("-o,--output", "FILE", "The ONNX file to write",
              [&](const std::string& text) { arguments.quantized_file = text; });
  flags.value("--calibration-dir", "DIR", "Pictures, or one .npz for each sample; int4 needs none",
              [&](const std::string& text) { arguments.calibration_folder = text; });
  flags.value("--format", "int8|fp8|int4", "int4 rounds only weights (default: int8)",
              [&](const std::string& text) { options.format = parse_format(text); });
  flags.value("--max-error", "X", "The limit on the relative error (default: 0.1; int4: 0.3)",
              [&](const std::string& text) {
                options.max_error = parse_number<double>(text).value_or(0);
                if (!(*options.max_error > 0)) reject("expected a number above 0");
              });
  flags.repeatable("--keep-float", "NODES", "Leave the nodes of this name or pattern in float", options.keep_float);
  flags.value("--threads", "N", "Host threads (default: 0, one per core)",
              [&](const std::string& text) { options.threads = parse_integer(text, 0, 4096); });
}

void add_result_flags(const FlagGroup& flags, Arguments& arguments) {
  if (arguments.command == Command::build) {
    flags.value("-o,--output", "FILE", "The engine file to write",
                [&](const std::string& text) { arguments.engine_file = text; });
  } else if (arguments.command == Command::run) {
    flags.value("--labels", "FILE", "Class names, one a line",
                [&](const std::string& text) { arguments.labels = text; });
  } else {
    flags.toggle("--json", "Print one JSON object", arguments.json);
  }
  if (is_timed(arguments.command)) {
    flags.value("--iterations", "N", "Inferences to time (default: 200 on a GPU, 10 on the CPU)",
                [&](const std::string& text) { arguments.iterations = parse_integer(text, 1, 1'000'000); });
  }
  if (arguments.command == Command::bench) {
    flags.value("--contexts", "N", "Threads that run the model at once, for the throughput (default: 1)",
                [&](const std::string& text) { arguments.contexts = parse_integer(text, 1, 256); });
  }
  if (arguments.command == Command::inspect) add_inspect_flags(flags, arguments);
  if (arguments.command == Command::profile) add_profile_flags(flags, arguments);
  if (arguments.command == Command::verify) add_verify_flags(flags, arguments);
  flags.value("--output-dir", "DIR", "Write each output to DIR/NAME.npy",
              [&](const std::string& text) { arguments.output_folder = text; });
  flags.toggle("--verbose", "Log debug messages to standard error", arguments.verbose);
}

void reject_contradictions(const Arguments& arguments) {
  if (!arguments.options.target.empty() && arguments.options.device != Device::automatic)
    reject("--target takes the place of --device; give only one");
  if (arguments.command == Command::build && arguments.engine_file.empty())
    reject("say where to write the engine, with -o FILE");
  if (arguments.command == Command::quantize && arguments.quantized_file.empty())
    reject("say where to write the quantised model, with -o FILE");
  if (arguments.command == Command::quantize && arguments.calibration_folder.empty() &&
      arguments.quantize.format != QuantizedFormat::int4)
    reject("this format needs typical inputs; give a folder of them with --calibration-dir DIR");
  const bool prints_graph = !arguments.graph_pass.empty() || arguments.graphviz;
  if (int{prints_graph} + int{arguments.source_kernel.has_value()} + int{arguments.sizes} + int{arguments.json} > 1)
    reject("give only one of --graph, --source, --sizes and --json");
  if (arguments.command == Command::profile && !arguments.options.fuse)
    reject("profile runs the model both fused and unfused; leave out --no-fuse");
  if (!arguments.test_data_folder.empty() && !(arguments.inputs.is_random() && arguments.expected_folder.empty()))
    reject("--test-data gives the inputs and the outputs; leave out --input, --input-dir and --expected-dir");
  if (!arguments.expected_folder.empty() && arguments.inputs.is_random())
    reject("--expected-dir needs the inputs that gave those outputs; add --input or --input-dir");
}

}  // namespace

std::optional<Arguments> parse_arguments(std::vector<std::string> words, std::ostream& out) {
  if (words.empty()) reject("no model given; try infer-cli MODEL.onnx, or infer-cli --help");
  const CommandHelp& help = take_command(words);
  Arguments arguments{.command = help.command};
  std::string model;

  const std::string program = help.command == Command::run ? "infer-cli" : fmt::format("infer-cli {}", help.name);
  CLI::App app(help.description, program);
  app.get_formatter()->column_width(36);
  app.footer(fmt::format("Examples:\n{}\n\n{}", help.examples, exit_statuses));
  app.set_version_flag("--version", "infer-cli " + std::string(version()), "Print the version and exit");
  app.add_option("MODEL", model, "An .onnx file or an engine file")->required()->option_text(" ");
  if (help.command == Command::quantize) {
    add_quantize_flags({app, "Quantising"}, arguments);
  } else {
    add_input_flags({app, "Inputs (seeded random ones if none is given)"}, arguments.inputs, arguments.options);
  }
  add_picture_flags({app, "Pictures (value = (pixel from 0 to 255 - mean) * scale)"}, arguments.inputs.preprocessing);
  if (help.command != Command::quantize) {
    add_execution_flags({app, "Execution"}, arguments.options,
                        is_timed(help.command) || help.command == Command::build);
    add_result_flags({app, "Results"}, arguments);
  }

  try {
    std::ranges::reverse(words);  // CLI11 takes the words from the back.
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request, out, out);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    reject("{}; see {} --help", error.what(), program);
  }
  arguments.model = model;
  reject_contradictions(arguments);
  return arguments;
}

}  // namespace inferfuse::cli
