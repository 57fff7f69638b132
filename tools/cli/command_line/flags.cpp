#include "tools/cli/command_line/flags.h"

#include <cmath>

#include "tools/cli/command_line/values.h"

namespace inferfuse::cli {
namespace {

/// Adds flags under one heading of the help.
struct FlagGroup {
  std::vector<Flag>& all;
  std::string heading;

  void toggle(const std::string& flag, const std::string& help, bool& target, bool value = true) const {
    all.push_back({heading, flag, {}, help, [&target, value] { target = value; }});
  }

  void value(const std::string& flag, const std::string& placeholder, const std::string& help,
             const Flag::Value& store) const {
    const auto store_or_explain = [flag, store](const std::string& text) {
      // An empty value is usually a shell variable that was never set.
      if (text.empty()) reject("{} needs a value", flag);
      try {
        store(text);
      } catch (const Error& error) {
        reject("{} {}: {}", flag, text, error.what());
      }
    };
    all.push_back({heading, flag, placeholder, help, store_or_explain});
  }

  void repeatable(const std::string& flag, const std::string& placeholder, const std::string& help,
                  std::vector<std::string>& target) const {
    all.push_back({heading, flag, placeholder, help, &target});
  }
};

void add_threads_flag(const FlagGroup& flags, int& threads) {
  flags.value("--threads", "N", "Host threads (default: 0, one per core)",
              [&](const std::string& text) { threads = parse_integer(text, 0, 4096); });
}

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
  flags.value("--scale", "A[,B,C]", "For all channels, or for each (default: 1)",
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
  add_threads_flag(flags, options.threads);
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
  add_threads_flag(flags, options.threads);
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

}  // namespace

std::vector<Flag> flags_of(Arguments& arguments) {
  const Command command = arguments.command;
  std::vector<Flag> all;
  if (command == Command::quantize) {
    add_quantize_flags({all, "Quantising"}, arguments);
  } else {
    add_input_flags({all, "Inputs (seeded random ones if none is given)"}, arguments.inputs, arguments.options);
  }
  add_picture_flags({all, "Pictures (value = (pixel from 0 to 255 - mean) * scale)"}, arguments.inputs.preprocessing);
  if (command != Command::quantize) {
    add_execution_flags({all, "Execution"}, arguments.options, is_timed(command) || command == Command::build);
    add_result_flags({all, "Results"}, arguments);
  }
  return all;
}

}  // namespace inferfuse::cli
