#pragma once

#include "importers/onnx/bytecode.h"

namespace inferfuse::importer {

/// Sets Instruction::meets_nan for each QuantizeLinear, if one of them has a scale that is not finite. A calibration
/// gives such a scale to a mask of -inf, and from there NaNs reach later quantisers in every run.
void mark_infinite_scales(Bytecode& bytecode);

}  // namespace inferfuse::importer
