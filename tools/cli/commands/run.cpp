#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/labels.h"
#include "tools/cli/log.h"
#include "tools/cli/reject.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

constexpr int timed_iterations = 20;

/// One line too many or too few would put the wrong name on every class after it.
void check_label_count(std::int64_t count, const std::filesystem::path& file, const NamedTensors& outputs) {
  std::vector<std::string> classifiers;
  for (const auto& [name, tensor] : outputs) {
    const std::int64_t classes = class_count(tensor);
    if (classes == count) return;
    if (classes > 0) classifiers.push_back(fmt::format("output '{}' has {} classes", name, classes));
  }
  reject("{}: has {} (one a line), but {}", file.string(), count_of(count, "label"),
         classifiers.empty() ? "no output has the form [batch,classes]" : join(classifiers, " and "));
}

}  // namespace

void run(const Arguments& arguments, std::ostream& out) {
  const std::vector<std::string> labels =
      arguments.labels.empty() ? std::vector<std::string>() : read_labels(arguments.labels);
  Loaded loaded = load(arguments);
  FirstRun first = run_first(loaded, arguments);
  if (!labels.empty()) check_label_count(std::ssize(labels), arguments.labels, first.outputs);
  const bool random = arguments.inputs.is_random();
  if (random && !labels.empty()) note("random inputs have no top classes to label; give one with --input");

  std::optional<Latency> latency;
  // On the CPU a second inference would double the wait.
  if (loaded.on_gpu()) latency = summarise_latency(first.context.time(loaded.inputs, timed_iterations));

  print_overview(loaded.overview, out);
  print_run_times(first.milliseconds, latency, out);
  for (const TensorInfo& info : loaded.overview.outputs) {
    const Tensor& output = first.outputs.at(info.name);
    print_output(info.name, output, out);
    const bool labelled = class_count(output) == std::ssize(labels);
    if (random || (!labelled && is_signal(output, info, loaded.inputs))) continue;
    print_top_classes(output, labelled ? labels : std::span<const std::string>(), out);
  }
}

}  // namespace inferfuse::cli
