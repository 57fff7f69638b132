#include "inferfuse/quantize.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "graph/support/fail.h"
#include "importers/onnx/file/external_data.h"
#include "importers/pending_file.h"
#include "runtime/engines/model_source.h"
#include "runtime/plans/rewrite_options.h"
#include "runtime/quantisation/coded_group.h"
#include "runtime/quantisation/error_limit.h"
#include "runtime/quantisation/trials.h"

namespace inferfuse {
namespace quantisation {
namespace {

using importer::OnnxEditor;

importer::OnnxFile read_plain(const OnnxEditor& editor) {
  const OnnxBytes bytes = editor.bytes();
  importer::ExternalData external(bytes.external);
  return importer::read_onnx_file(bytes.model, external);
}

/// The model in an opset that has the format's nodes.
OnnxEditor with_opset_for(QuantizedFormat format, const OnnxModel& original, const Trials& trials) {
  constexpr std::int64_t with_scales_per_axis = 13;
  constexpr std::int64_t with_fp8 = 19;
  OnnxEditor editor(original);
  if (format == QuantizedFormat::int4 || !original.opsets().contains("")) return editor;
  importer::Ranks ranks;
  if (original.opsets().at("") < with_scales_per_axis) {
    std::vector<std::string> results;
    const importer::OnnxFile plain = read_plain(editor);
    for (const OnnxNode& node : plain.graph.nodes) {
      if (node.type == "Softmax" || node.type == "LogSoftmax" || node.type == "Hardmax")
        results.push_back(node.outputs.at(0));
    }
    for (const auto& [value, shape] : trials.shapes_of(editor, results)) ranks[value] = std::ssize(shape);
  }
  with_context([&] { return trials.name; },
               [&] { editor.raise_opset(format == QuantizedFormat::fp8 ? with_fp8 : with_scales_per_axis, ranks); });
  return editor;
}

std::string why_nothing_is_left(const importer::OnnxGraph& graph, const std::vector<FloatLayer>& layers) {
  for (const OnnxNode& node : graph.nodes) {
    if (node.type == "DequantizeLinear" || node.type == "MatMulNBits" || node.type.starts_with("QLinear") ||
        node.type.ends_with("Integer"))
      return fmt::format("it is quantised already, as its {} '{}' shows", node.type, node.name);
  }
  if (layers.empty()) return "it has no Conv, MatMul or Gemm with constant float weights; functions are not quantised";
  std::string text = "none of its layers can be quantised in this format";
  std::set<std::string> reasons;
  for (const auto& [node, reason] : layers) {
    if (reasons.insert(reason).second) text += fmt::format("; '{}': {}", node, reason);
  }
  return text;
}

class Quantiser {
 public:
  Quantiser(const OnnxModel& original, const Trials& trials, const QuantizeOptions& options)
      : original_(original),
        trials_(trials),
        options_(options),
        model_(with_opset_for(options.format, original, trials)),
        plain_(read_plain(model_)),
        wiring_(plain_.graph),
        split_(trials.samples.count) {
    report_.calibration_samples = split_.calibration.size();
    report_.held_out_samples = split_.held_out.size();
    report_.max_error = options.max_error.value_or(options.format == QuantizedFormat::int4 ? 0.3 : 0.1);
  }

  QuantizeReport write(const std::filesystem::path& output) {
    choose_groups();
    calibrate();
    for (CodedGroup& group : groups_) group.choose_ranges();
    for (CodedGroup& group : groups_) {
      for (CodedGroup& other : groups_) group.tie_shortcuts(other);
    }
    Choice chosen;
    for (CodedGroup& group : groups_) {
      group.encode(options_.threads);
      chosen.push_back(&group);
      trials_.tell("quantising", chosen.size(), groups_.size());
    }
    if (!split_.held_out.empty()) keep_within_limit(chosen);

    for (const CodedGroup& group : groups_) {
      if (std::ranges::count(chosen, &group) == 0) continue;
      for (const Layer& layer : group.group().layers) report_.quantized_layers.push_back(layer.node->name);
    }
    report_.bytes = with_context([&] { return output.string(); }, [&] { return variant(chosen).save(output); });
    return report_;
  }

 private:
  void leave(const Group& group, const std::string& reason) {
    for (const Layer& layer : group.layers) report_.float_layers.push_back({layer.node->name, reason});
  }

  void choose_groups() {
    std::set<std::string> kept;
    for (const int node : nodes_matching(original_, options_.keep_float)) kept.insert(original_.node_name(node));
    const std::vector<Layer> fit = find_layers(plain_.graph, wiring_, options_.format, report_.float_layers);
    std::vector<std::string> inputs;
    for (const Layer& layer : fit) {
      if (layer.is_conv()) inputs.push_back(layer.input());
    }
    const std::map<std::string, Shape> shapes = trials_.shapes_of(model_, inputs);

    std::vector<Layer> faster;
    for (const Layer& layer : fit) {
      if (std::string reason = why_no_faster(layer, shapes); !reason.empty()) {
        report_.float_layers.push_back({layer.node->name, std::move(reason)});
      } else {
        faster.push_back(layer);
      }
    }
    for (Group& group : group_layers(faster, plain_.graph, wiring_)) {
      if (std::ranges::any_of(group.layers, [&](const Layer& layer) { return kept.contains(layer.node->name); })) {
        leave(group, "kept on request, or beside such a layer");
      } else {
        groups_.emplace_back(std::move(group), options_.format);
      }
    }
    if (groups_.empty()) unsupported("{}: {}", trials_.name, why_nothing_is_left(plain_.graph, report_.float_layers));
  }

  void calibrate() {
    std::map<std::string, DataType> observed;
    for (const CodedGroup& group : groups_) group.list_observed(observed);
    if (observed.empty() || split_.calibration.empty()) return;
    std::size_t done = 0;
    trials_.tell("calibrating", done, split_.calibration.size());
    trials_.run(model_, observed, split_.calibration, [&](const NamedTensors& values) {
      for (CodedGroup& group : groups_) group.observe(values);
      trials_.tell("calibrating", ++done, split_.calibration.size());
    });
  }

  OnnxEditor variant(std::span<const CodedGroup* const> chosen) const {
    OnnxEditor editor = model_;
    for (const bool is_shared : {true, false}) {
      for (const CodedGroup* group : chosen) {
        if (group->group().is_shared == is_shared) group->write(editor, wiring_);
      }
    }
    return editor;
  }

  void keep_within_limit(Choice& chosen) {
    const Comparison comparison{trials_, original_, measured_values(original_, wiring_),
                                [&](std::span<const CodedGroup* const> some) { return variant(some); }};
    const auto [count, worst] = fit_error_limit(chosen, comparison, split_, report_.max_error);
    report_.error = worst.error;
    report_.worst_output = worst.output;
    for (; chosen.size() > count; chosen.pop_back()) leave(chosen.back()->group(), "too sensitive");
  }

  const OnnxModel& original_;
  const Trials& trials_;
  const QuantizeOptions& options_;
  /// Still in float. The next two describe it.
  OnnxEditor model_;
  importer::OnnxFile plain_;
  Wiring wiring_;
  SampleSplit split_;
  std::vector<CodedGroup> groups_;
  QuantizeReport report_;
};

void check_request(const Samples& samples, const QuantizeOptions& options) {
  if (options.threads < 0) invalid("the number of threads is {}; 0 means one per core", options.threads);
  if (options.max_error && !(*options.max_error > 0))
    invalid("the limit on the error is {}; it must be above 0", *options.max_error);
  if (samples.count > 0 && !samples.read) invalid("there is no function to read the samples");
  if (samples.count == 0 && options.format == QuantizedFormat::int4) {
    if (options.max_error) invalid("a limit on the error needs samples to measure it on");
  } else if (samples.count < 2) {
    invalid("at least 2 samples are needed, one to calibrate on and one to measure the error on, but {}",
            samples.count == 0 ? "there are none" : "there is one; a whole batch counts as one sample");
  }
}

/// A bad place is better found before the work than after.
void check_destination(const std::filesystem::path& output, const std::filesystem::path& model,
                       const OnnxBytes& bytes) {
  std::vector inputs{model};
  for (const auto& [location, file] : bytes.external) inputs.push_back(model.parent_path() / location);
  std::error_code ignored;
  for (const std::filesystem::path& file : {output, OnnxEditor::weights_file(output)}) {
    if (exists(file, ignored) && !is_regular_file(file, ignored)) invalid("{} is not a regular file", file.string());
    for (const std::filesystem::path& input : inputs) {
      if (equivalent(file, input, ignored))
        invalid("writing {} would replace the input {}", file.string(), input.string());
    }
  }
  with_context([&] { return output.string(); }, [&] { const PendingFile attempt(output); });
}

}  // namespace
}  // namespace quantisation

QuantizeReport quantize(const std::filesystem::path& model, const std::filesystem::path& output, const Samples& samples,
                        const QuantizeOptions& options) {
  quantisation::check_request(samples, options);
  const ModelSource source = read_model(model, {});
  const OnnxBytes& bytes = source.onnx.bytes();
  quantisation::check_destination(output, model, bytes);
  quantisation::Trials trials{source.name, samples, options.threads, options.progress};
  for (const DeclaredTensor& input : source.onnx.optional_inputs()) trials.optional_inputs.insert(input.name);

  QuantizeReport report = quantisation::Quantiser(source.onnx, trials, options).write(output);
  report.original_bytes = static_cast<std::int64_t>(bytes.model.size());
  for (const auto& [location, file] : bytes.external) report.original_bytes += static_cast<std::int64_t>(file.size());
  return report;
}

}  // namespace inferfuse
