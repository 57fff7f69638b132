// The tensors that a caller passes to a run. Each check throws an error that names the tensor.
#pragma once

#include "graph/tensors/shape.h"
#include "inferfuse/model.h"

namespace inferfuse {

/// The given inputs in the model's order.
std::vector<Tensor> check_inputs(const std::vector<TensorInfo>& declared, const NamedTensors& given);
/// The types of the given inputs.
std::vector<TensorType> check_inputs(const std::vector<TensorInfo>& declared, const InputViews& given);
/// The types of inputs of the given shapes or, if none is given, of the declared ones.
std::vector<TensorType> check_shapes(const std::vector<TensorInfo>& declared, const std::vector<Shape>& given);

/// Checks that the outputs can hold `results`, and overlap nothing.
void check_outputs(const std::vector<TensorInfo>& declared, const std::vector<TensorType>& results,
                   const InputViews& inputs, const OutputViews& outputs);

/// A checked view of host memory as a tensor. It shares the elements, unless they are misaligned.
Tensor borrow(const TensorView<const void>& view);

}  // namespace inferfuse
