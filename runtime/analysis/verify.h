#pragma once

#include "inferfuse/analysis.h"
#include "runtime/analysis/subject.h"

namespace inferfuse {

/// As the public function, for any back end.
Verification verify(const Subject& subject, const NamedTensors& expected, std::optional<double> tolerance);

}  // namespace inferfuse
