#include "tools/cli/reports/text_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "tools/cli/reports/layout.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

constexpr std::int64_t classes_shown = 5;
constexpr std::int64_t batch_items_shown = 4;

}  // namespace

void print_overview(const Overview& overview, std::ostream& out) {
  print_row("model", overview.model, out);
  print_row("device", overview.device, out);
  print_row("precision", name_of(overview.precision), out);
  const std::string nodes = count_of(overview.node_count, "node");
  print_row(
      "graph",
      overview.kernel_count ? fmt::format("{} in, {} out", nodes, count_of(*overview.kernel_count, "kernel")) : nodes,
      out);
  for (const TensorInfo& input : overview.inputs) {
    const std::string shape = to_string(overview.shapes.at(input.name));
    print_row("input", fmt::format("{}: {}{}", input.name, to_string(input.type), shape), out);
  }
}

void print_run_times(double first_run_milliseconds, const std::optional<Latency>& latency, std::ostream& out) {
  print_row("first run", format_duration(first_run_milliseconds) + ", with any compiling and tuning", out);
  if (!latency) return;
  print_row("inference", fmt::format("{}, the median of {}", format_duration(latency->median), latency->iterations),
            out);
}

void print_benchmark(const Benchmark& benchmark, std::ostream& out) {
  const Latency& latency = benchmark.latency;
  print_row("timed", count_of(latency.iterations, "inference"), out);
  print_row("min", format_duration(latency.min), out);
  print_row("median", format_duration(latency.median), out);
  print_row("mean", format_duration(latency.mean), out);
  print_row("p90", format_duration(latency.p90), out);
  print_row("p99", format_duration(latency.p99), out);
  print_row("copies",
            fmt::format("{} to the device, {} to the host", format_duration(benchmark.copies.to_device),
                        format_duration(benchmark.copies.to_host)),
            out);
  print_row("end to end",
            fmt::format("median {}, p99 {}", format_duration(benchmark.end_to_end.median),
                        format_duration(benchmark.end_to_end.p99)),
            out);
  print_row("throughput",
            fmt::format("{:.1f} inferences/s end to end, with {}", benchmark.inferences_per_second,
                        count_of(benchmark.contexts, "context")),
            out);
}

void print_output(std::string_view name, const Tensor& output, std::ostream& out) {
  print_row("output", fmt::format("{}: {}", name, describe(output)), out);
  if (output.size() == 0) return;
  const auto [min, max, mean, nan_count] = summarise_values(output);
  const int digits = is_floating(output.type()) ? 6 : 15;
  print_row("", fmt::format("min {:.{}g}, max {:.{}g}, mean {:.6g}, {} NaN", min, digits, max, digits, mean, nan_count),
            out);
}

void print_top_classes(const Tensor& output, std::span<const std::string> labels, std::ostream& out) {
  const std::int64_t classes = class_count(output);
  if (classes == 0) return;
  const Tensor all_scores = output.cast(DataType::float64);
  const std::int64_t batch = output.size() / classes;
  for (std::int64_t item = 0; item < std::min(batch, batch_items_shown); ++item) {
    const std::span<const double> scores = all_scores.elements<double>().subspan(item * classes, classes);
    std::string heading = batch == 1 ? "top" : fmt::format("top [{}]", item);
    for (const std::int64_t index : top_classes(scores, classes_shown)) {
      const std::string name =
          labels.empty() ? fmt::format("class {}", index) : fmt::format("{} (class {})", labels[index], index);
      print_row(heading, fmt::format("{:<10.4g} {}", scores[index], name), out);
      heading.clear();
    }
  }
  if (batch > batch_items_shown) print_row("", fmt::format("and {} more in the batch", batch - batch_items_shown), out);
}

}  // namespace inferfuse::cli
