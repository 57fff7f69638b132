#include "tools/cli/commands/loaded.h"

#include <chrono>

#include "tools/cli/commands/destinations.h"
#include "tools/cli/inputs/shapes.h"
#include "tools/cli/log.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/tensor_folder.h"

namespace inferfuse::cli {

Model load_model(const Arguments& arguments) {
  Options options = arguments.options;
  options.log = log_message;
  options.progress = show_progress;
  Model model(arguments.model, std::move(options));
  check_destinations(arguments, model, model.files());
  return model;
}

Loaded load_inputs(const Model& model, const Arguments& arguments) {
  const InputRequest& request = arguments.inputs;
  std::vector<TensorInfo> wanted = model.inputs();
  if (request.is_random()) {
    if (request.shapes.empty()) wanted = with_shapes(wanted, model.built_shapes());
    if (arguments.command == Command::bench || arguments.command == Command::profile)
      require_image_sizes(apply_shape_flags(wanted, request.shapes));
  }
  std::vector<std::filesystem::path> files{arguments.labels};
  const NamedTensors inputs = gather_inputs(wanted, request, model.optional_inputs(), &files);
  check_destinations(arguments, model, files);
  return {model, inputs, overview_of(arguments.model.string(), model, inputs)};
}

FirstRun run_first(Loaded& loaded, const Arguments& arguments, bool specialise) {
  // A bad folder is better found before the compiling and tuning than after.
  if (!arguments.output_folder.empty()) create_output_folder(arguments.output_folder);
  FirstRun first{Context(loaded.model)};
  const auto start = std::chrono::steady_clock::now();

  if (specialise && loaded.on_gpu()) first.context.warm_up_on(loaded.inputs);
  first.outputs = first.context.run(loaded.inputs);
  first.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();

  if (!arguments.output_folder.empty()) write_outputs(arguments.output_folder, loaded.model.outputs(), first.outputs);
  loaded.overview.kernel_count = std::ssize(first.context.kernels());
  return first;
}

}  // namespace inferfuse::cli
