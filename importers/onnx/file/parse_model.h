#pragma once

#include <onnx/onnx_pb.h>

#include "importers/onnx/file/file_bytes.h"

namespace inferfuse::importer {

/// Throws, saying what the file is instead if it can tell, unless it is an ONNX model.
onnx::ModelProto parse_model(const FileBytes& file);

}  // namespace inferfuse::importer
