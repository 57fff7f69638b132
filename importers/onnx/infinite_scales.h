#pragma once

#include "importers/onnx/bytecode.h"

namespace inferfuse::importer {

/// Sets Instruction::meets_nan for each QuantizeLinear whose scale is not finite, and for the first ones after a
/// DequantizeLinear with such a scale. A calibration gives one to a mask of -inf, which then makes NaNs in every run.
void mark_infinite_scales(Bytecode& bytecode);

}  // namespace inferfuse::importer
