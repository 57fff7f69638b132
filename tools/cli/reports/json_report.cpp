#include "tools/cli/reports/json_report.h"

#include <nlohmann/json.hpp>
#include <ostream>

#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

using Json = nlohmann::ordered_json;

Json overview_json(const Overview& overview) {
  return {{"model", overview.model},
          {"device", overview.device},
          {"precision", name_of(overview.precision)},
          {"input_shapes", overview.shapes},
          {"node_count", overview.node_count},
          {"kernel_count", overview.kernels.size()}};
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

/// Escaping all but ASCII keeps control characters from the terminal. A model's names need not be valid UTF-8.
void print(const Json& report, std::ostream& out) {
  out << report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace

void print_bench_json(const Overview& overview, const Latency& latency, std::ostream& out) {
  Json report = overview_json(overview);
  report["iterations"] = latency.iterations;
  report["latency_ms"] = {{"min", latency.min},
                          {"median", latency.median},
                          {"mean", latency.mean},
                          {"p90", latency.p90},
                          {"p99", latency.p99}};
  print(report, out);
}

void print_inspect_json(const Overview& overview, std::ostream& out) {
  Json report = overview_json(overview);
  report["inputs"] = declared_json(overview.inputs);
  report["outputs"] = declared_json(overview.outputs);
  Json& kernels = report["kernels"] = Json::array();
  for (const KernelInfo& kernel : overview.kernels) {
    kernels.push_back({{"operation", kernel.operation},
                       {"implementation", kernel.implementation},
                       {"onnx_nodes", kernel.onnx_nodes}});
  }
  print(report, out);
}

}  // namespace inferfuse::cli
