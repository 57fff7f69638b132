#pragma once

#include "inferfuse/model.h"
#include "tools/cli/arguments.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// What every command starts from: the model and the user's inputs.
struct Loaded {
  Model model;
  NamedTensors inputs;
  Overview overview;

  bool on_gpu() const { return overview.device.starts_with("cuda"); }
  /// How many inferences to time if the user does not say.
  int usual_iterations() const { return on_gpu() ? 200 : 10; }
};

Model load_model(const Arguments& arguments);
Loaded load_inputs(const Model& model, const Arguments& arguments);
inline Loaded load(const Arguments& arguments) { return load_inputs(load_model(arguments), arguments); }

struct FirstRun {
  Context context;
  NamedTensors outputs;
  /// Includes compiling and tuning.
  double milliseconds = 0;
};

/// Runs the model, notes its kernel count in the overview, and writes the outputs if --output-dir asks for them.
/// With `specialise`, shapes that the model leaves open get tuned kernels too.
FirstRun run_first(Loaded& loaded, const Arguments& arguments, bool specialise = false);

/// For the commands that need no run of their own.
inline void write_outputs_if_asked(Loaded& loaded, const Arguments& arguments) {
  if (!arguments.output_folder.empty()) run_first(loaded, arguments);
}

}  // namespace inferfuse::cli
