#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// DequantizePacked, which decodes the quantised blocks of GGUF files.
Value lower_dequantize_packed(Call& call);

}  // namespace inferfuse::importer
