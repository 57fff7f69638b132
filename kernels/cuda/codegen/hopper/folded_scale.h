#pragma once

#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda {

/// After a quantised product, round(max(x * a + b + y * c, 0) / s) and the like become round(max(x * a' + b' + y * c',
/// 0)), with the scale in the constants. Any other epilogue is returned as it is.
Epilogue with_folded_scale(const Epilogue& epilogue);

/// In an epilogue that rounds, (x - a) * b + c becomes x * b + c'. That rounds away as much of x as a is large, so it
/// suits only a precision of 16 bits. Any other epilogue is returned as it is.
Epilogue with_folded_zero_point(const Epilogue& epilogue);

}  // namespace inferfuse::cuda
