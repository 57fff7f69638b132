#include "inferfuse/quantize.h"

#include <algorithm>
#include <map>
#include <ostream>

#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/destinations.h"
#include "tools/cli/inputs/input_files.h"
#include "tools/cli/inputs/sample_files.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/reject.h"
#include "tools/cli/reports/layout.h"
#include "tools/cli/signals.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

namespace fs = std::filesystem;

Samples samples_in(const std::vector<fs::path>& files, const Arguments& arguments) {
  const Preprocessing& preprocessing = arguments.inputs.preprocessing;
  if (preprocessing != Preprocessing() && std::ranges::none_of(files, is_picture))
    reject("--resize, --crop, --mean, --scale and --channel-order apply to pictures, but no sample is a PNG or JPEG");
  if (files.empty()) return {};
  const Model model(arguments.model, {.device = Device::cpu});
  check_destinations(arguments, model, files);
  return {files.size(),
          [files, preprocessing, needed = model.inputs(), optional = model.optional_inputs()](std::size_t index) {
            InputFiles reader(needed, optional, preprocessing);
            return reader.read_sample(files[index]);
          },
          [files](std::size_t index) { return files[index].string(); }};
}

void print_report(const QuantizeReport& report, const fs::path& file, std::ostream& out) {
  const auto quantized = std::ssize(report.quantized_layers);
  print_row("wrote", file.string(), out);
  print_row("size", fmt::format("{}, from {}", format_bytes(report.bytes), format_bytes(report.original_bytes)), out);
  print_row("quantised",
            fmt::format("{} of {}", quantized, count_of(quantized + std::ssize(report.float_layers), "layer")), out);
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [node, reason] : report.float_layers) by_reason[reason].push_back(node);
  for (const auto& [reason, nodes] : by_reason) print_wrapped("in float", reason + ": " + join(nodes, ", "), out);
  if (!report.error) {
    print_row("error", "not measured; --calibration-dir gives the samples for that", out);
    return;
  }
  print_row("samples",
            fmt::format("{} to calibrate on, {} held out", report.calibration_samples, report.held_out_samples), out);
  print_row("error",
            fmt::format("{:.3g} in '{}', and the limit is {}", *report.error, report.worst_output, report.max_error),
            out);
}

}  // namespace

void quantize(const Arguments& arguments, std::ostream& out) {
  const std::vector<fs::path> files =
      arguments.calibration_folder.empty() ? std::vector<fs::path>() : find_samples(arguments.calibration_folder);
  const Samples samples = samples_in(files, arguments);
  QuantizeOptions options = arguments.quantize;
  options.progress = show_progress;
  const Writing writing;
  print_report(inferfuse::quantize(arguments.model, arguments.quantized_file, samples, options),
               arguments.quantized_file, out);
}

}  // namespace inferfuse::cli
