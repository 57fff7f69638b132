// What every part of the plugin for ONNX Runtime needs.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <exception>
#include <vector>

#include "inferfuse/error.h"

namespace inferfuse::provider {

/// That of ONNX Runtime 1.23. The headers may be newer, but nothing newer may be called.
constexpr std::uint32_t api_version = 23;

/// In an order that can be run.
using Nodes = std::vector<Ort::ConstNode>;

inline bool is_tensor(Ort::ConstValueInfo value) {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  return type != nullptr && type.GetONNXType() == ONNX_TYPE_TENSOR;
}

/// What the node reads, in its subgraphs too.
inline std::vector<Ort::ConstValueInfo> operands_of(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> operands = node.GetImplicitInputs();
  for (const Ort::ConstValueInfo& input : node.GetInputs()) {
    if (input != nullptr) operands.push_back(input);
  }
  return operands;
}

/// Calls `body` on behalf of ONNX Runtime, which takes a status in place of an exception.
template <class Body>
OrtStatus* status_of(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    // ONNX Runtime's Python package answers ORT_EP_FAIL by moving the whole session to its own kernels.
    const OrtErrorCode code = error.kind() == ErrorKind::invalid       ? ORT_INVALID_ARGUMENT
                              : error.kind() == ErrorKind::unsupported ? ORT_NOT_IMPLEMENTED
                                                                       : ORT_FAIL;
    return Ort::GetApi().CreateStatus(code, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace inferfuse::provider
