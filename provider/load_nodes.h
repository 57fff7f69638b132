// Some nodes of ONNX Runtime's graph as an ONNX model of their own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "inferfuse/model.h"
#include "provider/plugin.h"

namespace inferfuse::provider {

/// By name. A free dimension is negative.
using DeclaredShapes = std::map<std::string, Shape>;

/// Loads `nodes` as a model with these outputs. Its inputs are whatever else they read, constants aside, and those that
/// `shapes` lacks may have any shape.
Model load_nodes(Ort::ConstGraph graph, const Nodes& nodes, const std::vector<std::string>& outputs,
                 const DeclaredShapes& shapes, const Options& options);

/// Throws if inferfuse lacks the node's operator, or one of its attributes or types. It reads no weights.
void check_support(Ort::ConstGraph graph, Ort::ConstNode node);

}  // namespace inferfuse::provider
