#include "tools/cli/reports/json_report.h"

#include <nlohmann/json.hpp>
#include <ostream>

#include "tools/cli/reports/gains.h"
#include "tools/cli/reports/verify_report.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

using Json = nlohmann::ordered_json;

Json overview_json(const Overview& overview) {
  Json report = {{"model", overview.model},
                 {"device", overview.device},
                 {"precision", name_of(overview.precision)},
                 {"input_shapes", overview.shapes},
                 {"node_count", overview.node_count}};
  if (overview.kernel_count) report["kernel_count"] = *overview.kernel_count;
  return report;
}

Json shape_json(const TensorInfo& info) {
  if (!info.shape) return nullptr;
  Json shape = Json::array();
  for (const auto& [size, symbol] : *info.shape)
    shape.push_back(size ? Json(*size) : symbol.empty() ? Json() : Json(symbol));
  return shape;
}

Json declared_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& info : tensors) {
    list.push_back({{"name", info.name}, {"type", to_string(info.type)}, {"shape", shape_json(info)}});
  }
  return list;
}

Json latency_json(const Latency& latency) {
  return {{"min", latency.min},
          {"median", latency.median},
          {"mean", latency.mean},
          {"p90", latency.p90},
          {"p99", latency.p99}};
}

Json kernel_json(const KernelInfo& kernel) {
  return {
      {"operation", kernel.operation}, {"implementation", kernel.implementation}, {"onnx_nodes", kernel.onnx_nodes}};
}

Json plan_json(const PlanDetail& plan) {
  Json kernels = Json::array();
  for (const KernelDetail& kernel : plan.kernels) {
    Json& entry = kernels.emplace_back(kernel_json(kernel));
    entry.update({{"formula", kernel.formula},
                  {"layout", kernel.layout},
                  {"stream", kernel.stream},
                  {"producers", kernel.producers},
                  {"operations", kernel.operations},
                  {"bytes", kernel.bytes}});
    if (!kernel.multiplies.empty()) entry["multiplies"] = kernel.multiplies;
    if (!kernel.unfused_because.empty()) entry["unfused_because"] = kernel.unfused_because;
  }
  return {{"arena_bytes", plan.arena_bytes}, {"workspace_bytes", plan.workspace_bytes}, {"kernels", kernels}};
}

Json timed_plan_json(const TimedPlan& plan) {
  const Totals totals = totals_of(plan);
  Json side = {{"latency_ms", plan.milliseconds},
               {"kernel_sum_ms", totals.kernel_milliseconds},
               {"bytes", totals.bytes},
               {"peak_bytes", totals.peak_bytes}};
  side.update(plan_json(plan));
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) side["kernels"][i]["ms"] = plan.kernel_milliseconds[i];
  Json& blocks = side["blocks"] = Json::array();
  for (const auto& [offset, bytes, first, last] : plan.blocks)
    blocks.push_back({{"offset", offset}, {"bytes", bytes}, {"first", first}, {"last", last}});
  return side;
}

/// One process of the trace: the kernels end to end, and the bytes of the arena that are in use.
void add_trace_events(const TimedPlan& plan, const std::string& name, int process, Json& events) {
  events.push_back({{"ph", "M"}, {"name", "process_name"}, {"pid", process}, {"args", {{"name", name}}}});
  std::vector<std::int64_t> in_use(plan.kernels.size());
  for (const ArenaBlock& block : plan.blocks) {
    for (int position = block.first; position <= block.last; ++position) in_use[position] += block.bytes;
  }
  // Whole nanoseconds, since Perfetto drops a slice that rounding makes overlap the next.
  std::int64_t start = 0;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const KernelDetail& kernel = plan.kernels[i];
    const auto duration = static_cast<std::int64_t>(std::max(1e6 * plan.kernel_milliseconds[i], 1.0));
    const double microseconds = static_cast<double>(start) / 1000;
    Json details = kernel_json(kernel);
    details["formula"] = kernel.formula;
    events.push_back({{"ph", "X"},
                      {"name", kernel.onnx_nodes.empty() ? kernel.operation : join(kernel.onnx_nodes, ", ")},
                      {"pid", process},
                      {"tid", process},
                      {"ts", microseconds},
                      {"dur", static_cast<double>(duration - 1) / 1000},
                      {"args", details}});
    events.push_back(
        {{"ph", "C"}, {"name", "arena"}, {"pid", process}, {"ts", microseconds}, {"args", {{"bytes", in_use[i]}}}});
    start += duration;
  }
}

/// Escaping all but ASCII keeps control characters from the terminal. A model's names need not be valid UTF-8.
void print(const Json& report, std::ostream& out) {
  out << report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace

void print_bench_json(const Overview& overview, const Benchmark& benchmark, std::ostream& out) {
  Json report = overview_json(overview);
  report["iterations"] = benchmark.latency.iterations;
  report["latency_ms"] = latency_json(benchmark.latency);
  report["host_to_device_ms"] = benchmark.copies.to_device;
  report["device_to_host_ms"] = benchmark.copies.to_host;
  report["contexts"] = benchmark.contexts;
  report["inferences_per_second"] = benchmark.inferences_per_second;
  report["end_to_end_ms"] = latency_json(benchmark.end_to_end);
  print(report, out);
}

void print_inspect_json(const Overview& overview, const Inspection& inspection, std::ostream& out) {
  Json report = overview_json(overview);
  report["opsets"] = inspection.opsets;
  report["operators"] = inspection.operators;
  report["weight_count"] = inspection.weight_count;
  report["weight_bytes"] = inspection.weight_bytes;
  report["inputs"] = declared_json(overview.inputs);
  report["outputs"] = declared_json(overview.outputs);
  report.update(plan_json(inspection.plan));
  print(report, out);
}

void print_profile_json(const Overview& overview, const Profile& profile, std::ostream& out) {
  Json report = overview_json(overview);
  report["ceilings"] = {{"tflops", profile.ceilings.operations_per_second / 1e12},
                        {"gb_per_s", profile.ceilings.bytes_per_second / 1e9}};
  report["difference"] = profile.difference;
  report["error"] = profile.error;
  report["kernel_sum_note"] = explain_remainder(overview);
  report["fused"] = timed_plan_json(profile.fused);
  report["unfused"] = timed_plan_json(profile.unfused);
  if (profile.libraries) report["libraries"] = timed_plan_json(*profile.libraries);
  for (const KernelGain& gain : kernel_gains(profile)) {
    report["fused"]["kernels"][gain.position].update({{"replaced", gain.replaced},
                                                      {"replaced_ms", gain.replaced_milliseconds},
                                                      {"gain", gain.gain},
                                                      {"tflops", gain.tflops},
                                                      {"gb_per_s", gain.gigabytes_per_second},
                                                      {"roofline_ms", gain.roofline_milliseconds},
                                                      {"roofline_share", gain.roofline_share},
                                                      {"bound", gain.is_compute_bound ? "compute" : "memory"}});
    if (profile.libraries) report["fused"]["kernels"][gain.position]["libraries_ms"] = gain.libraries_milliseconds;
  }
  print(report, out);
}

void print_verify_json(const Overview& overview, const Verification& verification, std::ostream& out) {
  Json report = overview_json(overview);
  report["passed"] = verification.passed;
  report["tolerance"] = verification.tolerance;
  Json& outputs = report["outputs"] = Json::array();
  for (const auto& [name, difference, error, fault] : verification.outputs)
    outputs.push_back({{"name", name}, {"difference", difference}, {"error", error}, {"fault", fault}});
  Json& divergence = report["divergence"];
  if (const std::optional<Divergence>& found = verification.divergence) {
    divergence = {{"cause", name_of(found->cause)}, {"error", found->error}, {"nodes", found->nodes}};
    if (found->position >= 0)
      divergence.update({{"position", found->position}, {"kernel", kernel_json(found->kernel)}});
    if (found->cause == Divergence::Cause::rewrite) divergence["rule"] = found->rule;
    if (found->cause == Divergence::Cause::overflow || found->cause == Divergence::Cause::underflow)
      divergence.update({{"tensor", found->tensor}, {"magnitude", found->magnitude}});
  }
  print(report, out);
}

void print_trace(const Overview& overview, const Profile& profile, std::ostream& out) {
  Json events = Json::array();
  add_trace_events(profile.fused, "fused", 1, events);
  add_trace_events(profile.unfused, "unfused", 2, events);
  if (profile.libraries) add_trace_events(*profile.libraries, "libraries", 3, events);
  print({{"traceEvents", events}, {"displayTimeUnit", "ns"}, {"otherData", overview_json(overview)}}, out);
}

}  // namespace inferfuse::cli
