// Results for programs to read: one JSON object each. docs/cli.md lists the keys.
#pragma once

#include <iosfwd>

#include "tools/cli/reports/overview.h"
#include "tools/cli/reports/statistics.h"

namespace inferfuse::cli {

void print_bench_json(const Overview& overview, const Latency& latency, std::ostream& out);
void print_inspect_json(const Overview& overview, std::ostream& out);

}  // namespace inferfuse::cli
