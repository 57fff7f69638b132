// Runs a bytecode on values of a graph instead of on tensors, which builds that graph.
#pragma once

#include "importers/onnx/bytecode.h"
#include "importers/onnx/model.h"

namespace inferfuse::importer {

Stage lower_first_stage(const Bytecode& bytecode, SizedTypes inputs, const FedInputs& fed, SizeTrace* trace);
Stage lower_next_stage(const Bytecode& bytecode, const Continuation& continuation, const Tensor& answer,
                       SizeTrace* trace, std::size_t answer_sizes);

}  // namespace inferfuse::importer
