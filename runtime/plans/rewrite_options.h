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

/// The nodes that have one of these names, or match it as a shell pattern. Throws if a pattern matches none.
Origins nodes_matching(const OnnxModel& onnx, const std::vector<std::string>& patterns);

}  // namespace inferfuse
