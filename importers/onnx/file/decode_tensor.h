#pragma once

#include <onnx/onnx_pb.h>

#include "graph/ir/constant.h"
#include "importers/onnx/file/external_data.h"
#include "inferfuse/tensor.h"

namespace inferfuse::importer {

/// Takes the elements out of `proto`, so that weights are not held twice. Without `external`, refuses external data.
Tensor decode_tensor(onnx::TensorProto& proto, ExternalData* external);
/// Likewise, but a tensor of a narrow type gives the bytes in which it is packed.
Tensor decode_stored(onnx::TensorProto& proto, ExternalData* external);
/// The values that the result of decode_stored stands for.
Constant values_of(const onnx::TensorProto& proto, const Constant& stored);
/// The dense form.
Tensor decode_tensor(onnx::SparseTensorProto& proto, ExternalData* external);

}  // namespace inferfuse::importer
