// Results for people to read. Every name from a model or a file is made printable.
#pragma once

#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tools/cli/reports/overview.h"
#include "tools/cli/reports/statistics.h"

namespace inferfuse::cli {

/// The model, the device, the precision, nodes in and kernels out, and the inputs as they were run.
void print_overview(const Overview& overview, std::ostream& out);

void print_run_times(double first_run_milliseconds, const std::optional<Latency>& latency, std::ostream& out);
void print_benchmark(const Benchmark& benchmark, std::ostream& out);

/// An output's type, shape and summary.
void print_output(std::string_view name, const Tensor& output, std::ostream& out);
/// Prints nothing unless `output` looks like a classifier's. `labels` is empty, or names every class.
void print_top_classes(const Tensor& output, std::span<const std::string> labels, std::ostream& out);

}  // namespace inferfuse::cli
