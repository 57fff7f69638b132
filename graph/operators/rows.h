// For operators that work along some axes. A row is all the elements that differ only in those axes.
#pragma once

#include <functional>
#include <span>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// Throws unless the axes are sorted, distinct and those of `shape`.
void check_row_axes(const Axes& axes, const Sizes& shape);

/// The tensor with `axes` moved innermost, so that its rows lie one after another.
Tensor gather_rows(const Tensor& tensor, const Axes& axes);

/// The tensor after `transform` has changed each of its rows, in double precision.
Tensor transform_rows(const Tensor& tensor, const Axes& axes, const std::function<void(std::span<double>)>& transform);

}  // namespace inferfuse
