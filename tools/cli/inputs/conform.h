#pragma once

#include <string_view>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// `tensor` in the input's type. Floats may round to a narrower float; any other change of a value is an error, and
/// so is a shape that does not fit. Messages call the tensor `source`.
Tensor conform(const Tensor& tensor, const TensorInfo& input, std::string_view source);

}  // namespace inferfuse::cli
