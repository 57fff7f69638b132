#pragma once

#include "importers/onnx/bytecode.h"

namespace inferfuse::importer {

/// Sets Instruction::rows_wanted for each NonMaxSuppression. Exporters give it no limit and cut its list afterwards, in
/// another stage, so it would go on suppressing long after it has all that the model reads.
void limit_to_leading_rows(Bytecode& bytecode);

}  // namespace inferfuse::importer
