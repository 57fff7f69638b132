#pragma once

#include <functional>

#include "graph/tensors/size_trace.h"
#include "importers/onnx/model.h"

namespace inferfuse {

using Lower = std::function<Stage(SizeTrace& trace)>;

struct TracedStage {
  Stage stage;
  /// It is still open.
  std::shared_ptr<SizeTrace> trace;
};

/// Lowers a stage for a request with these arguments, and as many others as it can if they `are_free`.
TracedStage lower_traced(const Shape& arguments, bool are_free, const Lower& lower);

/// Such as "length, by node 'lstm' (recurrent.cpp:128)".
std::string to_string(const Pin& pin);
/// The guards and the pins, on one line.
std::string describe(const SizeTrace& trace);

}  // namespace inferfuse
