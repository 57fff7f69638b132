#include "runtime/analysis/verify.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "graph/support/fail.h"
#include "runtime/analysis/close_calls.h"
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

NamedTensors by_name(const Subject& subject, Tensors tensors) {
  NamedTensors outputs;
  for (std::size_t i = 0; i < tensors.size(); ++i) outputs[subject.onnx.outputs()[i].name] = tensors[i];
  return outputs;
}

/// What the device chooses in each run of a stage: see close_calls.h.
using Choices = std::vector<std::vector<Tensor>>;

Choices device_choices(const Subject& subject) {
  Choices choices;
  subject.run_stages([&](StageWork stage) -> GraphRunner {
    Values outputs = stage.graph->outputs();
    const std::ptrdiff_t count = std::ssize(outputs);
    std::ranges::copy(find_choices(*stage.graph), std::back_inserter(outputs));
    stage.graph->set_outputs(outputs);
    const ProgramPtr program = subject.backend.compile(std::move(stage.graph), stage.inputs, subject.rewrites);
    return [&choices, count, run = subject.runner(program)](Tensors inputs) {
      std::vector<Tensor> results = run(inputs);
      choices.emplace_back(results.begin() + count, results.end());
      results.resize(count);
      return results;
    };
  });
  return choices;
}

NamedTensors reference_outputs(const Subject& subject, const Choices& choices = {}, double tolerance = 0) {
  std::size_t runs = 0;
  const std::vector<Tensor> tensors = subject.run_stages([&](StageWork stage) -> GraphRunner {
    return [&, graph = std::shared_ptr(std::move(stage.graph)), is_last = stage.is_last](Tensors inputs) {
      const std::unique_ptr<Graph> following =
          runs < choices.size() ? follow_close_calls(*graph, choices[runs++], tolerance) : nullptr;
      std::vector<Tensor> results = evaluate_in_float32(following ? *following : *graph, inputs);
      // The next stage is lowered for the model's own types.
      for (std::size_t i = 0; !is_last && i < results.size(); ++i)
        results[i] = results[i].cast(graph->outputs()[i].element());
      return results;
    };
  });
  return by_name(subject, tensors);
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

/// Checks those of the outputs that `wanted` has.
Verification compare(const NamedTensors& outputs, const NamedTensors& wanted, const Subject& subject, double tolerance,
                     bool integers_may_differ) {
  Verification result{.passed = true, .tolerance = tolerance};
  for (const DeclaredTensor& declared : subject.onnx.outputs()) {
    const auto found = wanted.find(declared.name);
    if (found == wanted.end()) continue;
    const Tensor& actual = outputs.at(declared.name);
    const double limit = is_floating(actual.type()) || integers_may_differ ? tolerance : 0;
    result.outputs.push_back(check_output(declared.name, actual, found->second, limit));
    if (!result.outputs.back().fault.empty()) result.passed = false;
  }
  return result;
}

}  // namespace

Verification verify(const Subject& subject, const NamedTensors& expected, std::optional<double> tolerance) {
  const std::vector<DeclaredTensor>& declared = subject.onnx.outputs();
  if (tolerance && !(*tolerance >= 0)) invalid("the tolerance is {}, and must be 0 or more", *tolerance);
  for (const auto& [name, tensor] : expected) {
    if (std::ranges::count(declared, name, &DeclaredTensor::name) == 0) invalid("the model has no output '{}'", name);
  }

  double usual_tolerance = tolerance_of(subject.options.precision.value_or(Precision::fp32));
  bool makes_choices = false;
  const NamedTensors outputs = by_name(subject, subject.run_stages([&](StageWork stage) {
    usual_tolerance = std::max(usual_tolerance, tolerance_of(*stage.graph));
    makes_choices |= !find_choices(*stage.graph).empty();
    return subject.runner(subject.backend.compile(std::move(stage.graph), stage.inputs, subject.rewrites));
  }));

  const double limit = tolerance.value_or(usual_tolerance);
  const auto check = [&](const NamedTensors& actual, const NamedTensors& wanted) {
    return compare(actual, wanted, subject, limit, tolerance.has_value());
  };
  Verification result = check(outputs, expected.empty() ? reference_outputs(subject) : expected);
  // The reference can stand in for expected outputs only if it agrees with them.
  if (!result.passed && makes_choices && (expected.empty() || check(reference_outputs(subject), expected).passed)) {
    log(subject.options, LogLevel::info,
        "the outputs differ; letting the reference break near ties as the device does");
    NamedTensors followed = reference_outputs(subject, device_choices(subject), limit);
    std::erase_if(followed, [&](const auto& entry) { return !expected.empty() && !expected.contains(entry.first); });
    result = check(outputs, followed);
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
