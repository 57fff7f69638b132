#pragma once

#include "graph/rewriting/rewrite.h"
#include "importers/onnx/model.h"
#include "inferfuse/model.h"

namespace inferfuse {

/// The rewrites that the user's options ask for, traced to the debug log. Throws if the options name a rule or a node
/// that does not exist.
RewriteOptions rewrite_options(const Options& options, const OnnxModel& onnx);

/// The names of the ONNX nodes behind some origins, with commas between.
std::string node_list(const OnnxModel& onnx, const Origins& origins);

}  // namespace inferfuse
