#pragma once

#include "importers/onnx/file/editor.h"
#include "importers/onnx/file/traverse.h"

namespace inferfuse::importer {

/// See OnnxEditor::raise_opset. ONNX's own converter will not do: that of some supported systems ends at version 17,
/// and drops functions.
void raise_opset(onnx::ModelProto& model, std::int64_t version, const Ranks& ranks, FreshNames& names);

}  // namespace inferfuse::importer
