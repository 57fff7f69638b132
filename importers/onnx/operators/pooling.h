#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// The mean of each window of `x`, which has the shape of the node's first input, as QLinearAveragePool takes it:
/// unlike AveragePool's, its `count_include_pad` also counts the positions that `ceil_mode` adds.
Value qlinear_average_pool(const Call& call, Value x);

}  // namespace inferfuse::importer
