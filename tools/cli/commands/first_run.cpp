#include "tools/cli/commands/first_run.h"

#include <chrono>

#include "tools/cli/log.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/tensor_folder.h"

namespace inferfuse::cli {

FirstRun run_first(const Arguments& arguments) {
  Options options = arguments.options;
  options.log = log_message;
  options.progress = show_progress;
  const Model model(arguments.model, std::move(options));
  FirstRun first{.context = Context(model), .inputs = gather_inputs(model.inputs(), arguments.inputs)};
  // A bad folder is better found before the compiling and tuning than after.
  if (!arguments.output_folder.empty()) create_output_folder(arguments.output_folder);

  const auto start = std::chrono::steady_clock::now();
  first.outputs = first.context.run(first.inputs);
  first.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();

  if (!arguments.output_folder.empty()) write_outputs(arguments.output_folder, model.outputs(), first.outputs);
  first.overview = {.model = arguments.model.string(),
                    .device = model.device_name(),
                    .precision = model.precision(),
                    .node_count = model.node_count(),
                    .inputs = model.inputs(),
                    .outputs = model.outputs(),
                    .kernels = first.context.kernels()};
  for (const auto& [name, tensor] : first.inputs) first.overview.shapes[name] = tensor.shape();
  return first;
}

}  // namespace inferfuse::cli
