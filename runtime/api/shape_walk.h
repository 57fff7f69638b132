#pragma once

#include <functional>

#include "graph/tensors/shape.h"
#include "inferfuse/model.h"

namespace inferfuse {

/// Calls `visit` with the inputs' shapes at each point of the ranges, from the largest to the smallest.
/// Context::warm_up_range says which dimensions move together.
void walk_shapes(const std::vector<TensorInfo>& inputs, const std::vector<ShapeRange>& ranges,
                 const std::function<void(const std::vector<Shape>&)>& visit);

}  // namespace inferfuse
