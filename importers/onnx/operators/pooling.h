#pragma once

#include "importers/onnx/call.h"

namespace inferfuse::importer {

/// The mean of each window of `x`, which has the shape of the node's first input, by the node's attributes.
Value average_pool(const Call& call, Value x);

}  // namespace inferfuse::importer
