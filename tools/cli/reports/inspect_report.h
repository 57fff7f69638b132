#pragma once

#include <iosfwd>

#include "inferfuse/analysis.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// What the file holds, the inputs and outputs as declared, and each launch.
void print_inspection(const Overview& overview, const Inspection& inspection, std::ostream& out);

}  // namespace inferfuse::cli
