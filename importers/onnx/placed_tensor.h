#pragma once

#include <memory>
#include <variant>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// A tensor on its way from one stage to another. It lies on the host, or in a device's memory.
class PlacedTensor {
 public:
  struct OnDevice {
    TensorType type;
    std::shared_ptr<std::byte> memory;
  };

  PlacedTensor(Tensor tensor) : place_(std::move(tensor)) {}
  PlacedTensor(OnDevice tensor) : place_(std::move(tensor)) {}

  /// One of these two is null.
  const Tensor* on_host() const { return std::get_if<Tensor>(&place_); }
  const OnDevice* on_device() const { return std::get_if<OnDevice>(&place_); }

  DataType type() const { return on_host() != nullptr ? on_host()->type() : on_device()->type.element; }
  const Shape& shape() const { return on_host() != nullptr ? on_host()->shape() : on_device()->type.shape; }

 private:
  std::variant<Tensor, OnDevice> place_;
};

using PlacedTensors = std::vector<PlacedTensor>;

inline PlacedTensors placed(Tensors tensors) { return {tensors.begin(), tensors.end()}; }

inline std::vector<TensorType> types_of(std::span<const PlacedTensor> tensors) {
  std::vector<TensorType> types;
  types.reserve(tensors.size());
  for (const PlacedTensor& tensor : tensors) types.push_back({tensor.type(), tensor.shape()});
  return types;
}

}  // namespace inferfuse
