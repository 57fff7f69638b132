#pragma once

#include <iosfwd>
#include <string_view>

#include "inferfuse/analysis.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// Each output's error and, if one is wrong, where it went wrong and what to try. `folder` holds the expected outputs,
/// and is empty if the reference gave them.
void print_verification(const Overview& overview, const Verification& verification, std::string_view folder,
                        std::ostream& out);

std::string_view name_of(Divergence::Cause cause);

}  // namespace inferfuse::cli
