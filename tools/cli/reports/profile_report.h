#pragma once

#include <iosfwd>

#include "inferfuse/analysis.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// The totals side by side, and a line for each fused kernel, worst first.
void print_profile(const Overview& overview, const Profile& profile, std::ostream& out);
/// One HTML page that needs no other file. It draws itself from the profile's JSON, which it holds.
void print_profile_page(const Overview& overview, const Profile& profile, std::ostream& out);

}  // namespace inferfuse::cli
