#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

Value lower_gemm(Call& call);

}  // namespace inferfuse::importer
