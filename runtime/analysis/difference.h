#pragma once

#include "inferfuse/tensor.h"

namespace inferfuse {

struct Difference {
  /// The largest one. Infinite if the shapes differ, or if a NaN or an infinity does not match.
  double absolute = 0;
  /// That over the largest finite expected magnitude.
  double relative = 0;
  /// The NaNs and infinities, on either side, that the other side lacks.
  std::int64_t non_finite = 0;
};

/// The element types may differ.
Difference difference(const Tensor& actual, const Tensor& expected);

/// Of the finite elements.
double largest_magnitude(const Tensor& tensor);

}  // namespace inferfuse
