// Runs a program on values of a graph instead of on tensors, which builds that graph.
#pragma once

#include "importers/onnx/model.h"
#include "importers/onnx/program.h"

namespace inferfuse::importer {

Stage lower_first_stage(const Program& program, TensorTypes inputs);
Stage lower_next_stage(const Program& program, const Continuation& continuation, const Tensor& answer);

}  // namespace inferfuse::importer
