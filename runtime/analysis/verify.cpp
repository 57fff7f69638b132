#include "runtime/analysis/verify.h"

#include <algorithm>
#include <cmath>

#include "graph/support/fail.h"
#include "runtime/analysis/diagnose.h"
#include "runtime/analysis/difference.h"
#include "runtime/analysis/reference.h"

namespace inferfuse {
namespace {

double tolerance_of(Precision precision) {
  return precision == Precision::fp32 ? 2e-4 : precision == Precision::bf16 ? 1e-1 : 2e-2;
}

/// A model that computes in 16 bits of its own is held to those.
double tolerance_of(const Graph& graph) {
  double tolerance = 0;
  for (const Node& node : graph.nodes()) {
    const DataType element = node.output().element();
    if (node.op() && element == DataType::float16) tolerance = std::max(tolerance, tolerance_of(Precision::fp16));
    if (node.op() && element == DataType::bfloat16) tolerance = std::max(tolerance, tolerance_of(Precision::bf16));
  }
  return tolerance;
}

NamedTensors reference_outputs(const Subject& subject) {
  const std::vector<Tensor> tensors = subject.run_stages([](StageWork stage) -> GraphRunner {
    return [graph = std::shared_ptr(std::move(stage.graph)), is_last = stage.is_last](Tensors inputs) {
      std::vector<Tensor> results = evaluate_in_float32(*graph, inputs);
      // The next stage is lowered for the model's own types.
      for (std::size_t i = 0; !is_last && i < results.size(); ++i)
        results[i] = results[i].cast(graph->outputs()[i].element());
      return results;
    };
  });
  NamedTensors outputs;
  for (std::size_t i = 0; i < tensors.size(); ++i) outputs[subject.onnx.outputs()[i].name] = tensors[i];
  return outputs;
}

OutputCheck check_output(const std::string& name, const Tensor& actual, const Tensor& expected, double limit) {
  const auto [absolute, relative, non_finite] = difference(actual, expected);
  OutputCheck check{name, absolute, relative};
  if (actual.shape() != expected.shape()) {
    check.fault = fmt::format("its shape is {}, not {}", to_string(actual.shape()), to_string(expected.shape()));
  } else if (non_finite > 0) {
    check.fault = fmt::format("{} of its {} elements differ by a NaN or an infinity", non_finite, actual.size());
  } else if (relative > limit) {
    check.fault = limit > 0 ? fmt::format("its error is above {:g}", limit) : "it must be equal, and is not";
  }
  return check;
}

}  // namespace

Verification verify(const Subject& subject, const NamedTensors& expected, std::optional<double> tolerance) {
  const std::vector<DeclaredTensor>& declared = subject.onnx.outputs();
  if (tolerance && !(*tolerance >= 0)) invalid("the tolerance is {}, and must be 0 or more", *tolerance);
  for (const auto& [name, tensor] : expected) {
    if (std::ranges::count(declared, name, &DeclaredTensor::name) == 0) invalid("the model has no output '{}'", name);
  }

  double usual_tolerance = tolerance_of(subject.options.precision.value_or(Precision::fp32));
  const std::vector<Tensor> outputs = subject.run_stages([&](StageWork stage) {
    usual_tolerance = std::max(usual_tolerance, tolerance_of(*stage.graph));
    return subject.runner(subject.backend.compile(std::move(stage.graph), stage.inputs, subject.rewrites));
  });

  Verification result{.passed = true, .tolerance = tolerance.value_or(usual_tolerance)};
  const NamedTensors wanted = expected.empty() ? reference_outputs(subject) : expected;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const auto found = wanted.find(declared[i].name);
    if (found == wanted.end()) continue;
    const double limit = is_floating(outputs[i].type()) || tolerance ? result.tolerance : 0;
    result.outputs.push_back(check_output(found->first, outputs[i], found->second, limit));
    if (!result.outputs.back().fault.empty()) result.passed = false;
  }
  if (!result.passed) {
    log(subject.options, LogLevel::info, "the outputs differ; checking each rewrite and each kernel");
    // The usual tolerance allows for the rounding of a whole model, and this for that of one step.
    result.divergence = diagnose(subject, result.tolerance, usual_tolerance / 10);
    const bool is_excused = result.divergence && result.divergence->cause == Divergence::Cause::quantisation;
    const auto is_finite = [](const OutputCheck& output) { return std::isfinite(output.difference); };
    // Right steps say nothing of a caller's own outputs or limit.
    result.passed = is_excused && expected.empty() && !tolerance && std::ranges::all_of(result.outputs, is_finite);
    if (result.passed) std::ranges::for_each(result.outputs, [](OutputCheck& output) { output.fault.clear(); });
  }
  return result;
}

Verification verify(const Model& model, const NamedTensors& inputs, const NamedTensors& expected,
                    std::optional<double> tolerance) {
  return verify(Subject::of(model, inputs), expected, tolerance);
}

}  // namespace inferfuse
