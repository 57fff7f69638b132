#include "tools/cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "tools/cli/command_line/command_help.h"
#include "tools/cli/command_line/flags.h"
#include "tools/cli/reject.h"

namespace inferfuse::cli {
namespace {

constexpr std::string_view exit_statuses =
    "Exit status: 0 done, 1 failed or a comparison failed, 2 bad arguments or a bad file, 3 unsupported model.";

CLI::Option* add_flag(CLI::App& app, const Flag& flag) {
  if (const auto* toggle = std::get_if<Flag::Toggle>(&flag.store))
    return app.add_flag_callback(flag.names, *toggle, flag.help);
  if (const auto* value = std::get_if<Flag::Value>(&flag.store))
    return app.add_option_function<std::string>(flag.names, *value, flag.help)->option_text(flag.placeholder);
  return app.add_option(flag.names, *std::get<Flag::Repeatable>(flag.store), flag.help)
      ->allow_extra_args(false)
      ->option_text(flag.placeholder);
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
  for (const Flag& flag : flags_of(arguments)) add_flag(app, flag)->group(flag.heading);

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
