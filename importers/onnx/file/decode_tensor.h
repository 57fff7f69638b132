#pragma once

#include <onnx/onnx_pb.h>

#include "importers/onnx/file/external_data.h"
#include "inferfuse/tensor.h"

namespace inferfuse::importer {

/// Takes the elements out of `proto`, so that weights are not held twice. Without `external`, refuses external data.
Tensor decode_tensor(onnx::TensorProto& proto, ExternalData* external);
/// The dense form.
Tensor decode_tensor(onnx::SparseTensorProto& proto, ExternalData* external);

}  // namespace inferfuse::importer
