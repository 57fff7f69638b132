#pragma once

#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {

/// What a run in float32 shows of the tensors that would be narrowed to float16.
struct Survey {
  /// The nodes that read a tensor that is too large, or nearly so. Empty if none is too large.
  Origins to_widen;
  float largest = 0;
  /// Whether one of those tensors holds an infinity even in float32.
  bool has_infinity = false;
};

/// Runs `wide`, a program that narrows nothing, launch by launch. `kept` are the nodes that the narrow program keeps in
/// float32.
Survey survey(Executor& executor, const std::shared_ptr<const CudaProgram>& wide, Tensors inputs, const Origins& kept);

}  // namespace inferfuse::cuda
