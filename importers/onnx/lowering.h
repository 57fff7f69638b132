// Runs a bytecode on values of a graph instead of on tensors, which builds that graph.
#pragma once

#include "importers/onnx/bytecode.h"
#include "importers/onnx/model.h"

namespace inferfuse::importer {

Stage lower_first_stage(const Bytecode& bytecode, SizedTypes inputs, const FedInputs& fed, SizeTrace* trace);
Stage lower_sequel(const Bytecode& bytecode, const Reply& reply, SizeTrace* trace, bool answer_is_sizes);

}  // namespace inferfuse::importer
