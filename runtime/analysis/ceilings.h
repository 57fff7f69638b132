#pragma once

#include "inferfuse/analysis.h"
#include "runtime/backends/backend.h"

namespace inferfuse {

/// Times a large product of matrices of `element`, and a large copy, as the back end itself runs them.
Ceilings measure_ceilings(Backend& backend, Device device, DataType element);

}  // namespace inferfuse
