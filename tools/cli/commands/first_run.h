#pragma once

#include "inferfuse/model.h"
#include "tools/cli/arguments.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// What every command starts from: the model, run once on the user's inputs.
struct FirstRun {
  Context context;
  NamedTensors inputs;
  NamedTensors outputs;
  Overview overview;
  /// Includes compiling and tuning.
  double milliseconds = 0;

  bool on_cpu() const { return overview.device == "cpu"; }
};

/// Loads the model and its inputs, runs it, and writes the outputs if --output-dir asks for them.
FirstRun run_first(const Arguments& arguments);

}  // namespace inferfuse::cli
