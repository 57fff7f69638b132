#include "tools/cli/reports/inspect_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "tools/cli/reports/layout.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

/// "Conv 53, Relu 49", the largest number first.
std::string ranked(const std::map<std::string, std::int64_t>& numbers) {
  std::multimap<std::int64_t, std::string, std::greater<>> by_number;
  for (const auto& [name, number] : numbers) by_number.emplace(number, name);
  std::string text;
  for (const auto& [number, name] : by_number) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, number);
  return text;
}

void print_declared(std::string_view heading, std::span<const TensorInfo> tensors, std::ostream& out) {
  out << '\n' << heading << '\n';
  for (const TensorInfo& info : tensors) out << printable(fmt::format("  {}: {}", info.name, describe(info))) << '\n';
}

void print_kernel(int number, const KernelDetail& kernel, bool names_stream, std::ostream& out) {
  out << '\n' << printable(fmt::format("{:<4} {}  ({})", number, kernel.operation, kernel.implementation)) << '\n';
  if (!kernel.onnx_nodes.empty()) print_wrapped("  nodes", join(kernel.onnx_nodes, ", "), out);
  print_wrapped("  formula", kernel.formula, out);
  if (!kernel.multiplies.empty()) print_wrapped("  product", kernel.multiplies, out);
  print_wrapped("  result", kernel.layout, out);
  if (names_stream) print_wrapped("  stream", std::to_string(kernel.stream), out);
  if (!kernel.unfused_because.empty()) print_wrapped("  unfused", kernel.unfused_because, out);
}

}  // namespace

void print_inspection(const Overview& overview, const Inspection& inspection, std::ostream& out) {
  const PlanDetail& plan = inspection.plan;
  print_wrapped("opsets", ranked(inspection.opsets), out);
  print_wrapped("operators", ranked(inspection.operators), out);
  print_row("weights",
            fmt::format("{}, {}", count_of(inspection.weight_count, "value"), format_bytes(inspection.weight_bytes)),
            out);
  print_row("memory",
            fmt::format("arena {}, workspace {}", format_bytes(plan.arena_bytes), format_bytes(plan.workspace_bytes)),
            out);
  print_declared("declared inputs", overview.inputs, out);
  print_declared("declared outputs", overview.outputs, out);
  int streams = 1;
  for (const KernelDetail& kernel : plan.kernels) streams = std::max(streams, kernel.stream + 1);
  out << "\nkernels, in the order of their launch on " << (streams > 1 ? count_of(streams, "stream") : "one stream")
      << '\n';
  int number = 0;
  for (const KernelDetail& kernel : plan.kernels) print_kernel(++number, kernel, streams > 1, out);
}

}  // namespace inferfuse::cli
