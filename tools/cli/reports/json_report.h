// Results for programs to read: one JSON object each. docs/cli.md lists the keys.
#pragma once

#include <iosfwd>

#include "inferfuse/analysis.h"
#include "tools/cli/reports/overview.h"
#include "tools/cli/reports/statistics.h"

namespace inferfuse::cli {

void print_bench_json(const Overview& overview, const Benchmark& benchmark, std::ostream& out);
void print_inspect_json(const Overview& overview, const Inspection& inspection, std::ostream& out);
void print_profile_json(const Overview& overview, const Profile& profile, std::ostream& out);
void print_verify_json(const Overview& overview, const Verification& verification, std::ostream& out);
/// A profile in the Trace Event format, which Perfetto opens.
void print_trace(const Overview& overview, const Profile& profile, std::ostream& out);

}  // namespace inferfuse::cli
