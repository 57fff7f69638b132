#include "inferfuse/quantize.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "importers/onnx/file/external_data.h"
#include "importers/pending_file.h"
#include "runtime/engines/model_source.h"
#include "runtime/plans/rewrite_options.h"
#include "runtime/quantisation/coded_group.h"
#include "runtime/quantisation/error_meter.h"
#include "runtime/quantisation/trials.h"

namespace inferfuse {
namespace quantisation {
namespace {

using importer::OnnxEditor;

/// The float model's outputs are kept in memory for so many samples.
constexpr std::size_t most_compared = 32;
/// These run once for each group.
constexpr std::size_t most_for_ranking = 3;

/// `count` of the picks, evenly spread, since a folder's files may be sorted by kind.
Picks spread(const Picks& picks, std::size_t count) {
  Picks some(std::min(count, picks.size()));
  for (std::size_t i = 0; i < some.size(); ++i) some[i] = picks[(i + 1) * picks.size() / some.size() - 1];
  return some;
}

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
      if (node.type.ends_with("max")) results.push_back(node.outputs.at(0));
    }
    for (const auto& [value, shape] : trials.shapes_of(editor, results)) ranks[value] = std::ssize(shape);
  }
  with_context([&] { return trials.name; },
               [&] { editor.raise_opset(format == QuantizedFormat::fp8 ? with_fp8 : with_scales_per_axis, ranks); });
  return editor;
}

/// The model's outputs, and the parts of those that are concatenations: beside a detector's boxes, errors in its
/// scores would not show.
std::map<std::string, DataType> measured_values(const OnnxModel& original, const Wiring& wiring) {
  std::map<std::string, DataType> values;
  for (const DeclaredTensor& output : original.outputs()) {
    values[output.name] = output.type;
    const OnnxNode* producer = wiring.producer(output.name);
    if (producer == nullptr || producer->type != "Concat" || !producer->domain.empty()) continue;
    for (const std::string& part : producer->inputs) {
      if (wiring.producer(part) != nullptr) values[part] = output.type;
    }
  }
  return values;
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
        measured_(measured_values(original, wiring_)) {
    Picks all(trials.samples.count);
    std::iota(all.begin(), all.end(), 0);
    held_out_ = spread(all, std::clamp<std::size_t>(all.size() / 4, 1, most_compared));
    std::ranges::set_difference(all, held_out_, std::back_inserter(calibration_));
    report_.calibration_samples = calibration_.size();
    report_.held_out_samples = held_out_.size();
    report_.max_error = options.max_error.value_or(options.format == QuantizedFormat::int4 ? 0.3 : 0.1);
  }

  QuantizeReport write(const std::filesystem::path& output) {
    choose_groups();
    calibrate();
    Choice chosen;
    for (CodedGroup& group : groups_) {
      group.encode(options_.threads);
      chosen.push_back(&group);
      tell("quantising", chosen.size(), groups_.size());
    }
    if (!held_out_.empty()) keep_within_limit(chosen);

    for (const CodedGroup& group : groups_) {
      if (std::ranges::count(chosen, &group) == 0) continue;
      for (const Layer& layer : group.group().layers) report_.quantized_layers.push_back(layer.node->name);
    }
    report_.bytes = with_context([&] { return output.string(); }, [&] { return variant(chosen).save(output); });
    return report_;
  }

 private:
  using Choice = std::vector<const CodedGroup*>;

  /// What the original model gives for some samples.
  struct Reference {
    Picks picks;
    std::vector<NamedTensors> outputs;
  };

  void tell(std::string_view task, std::size_t done, std::size_t total) const {
    checkpoint();
    if (options_.progress) options_.progress(task, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total));
  }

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
    if (!groups_.empty()) return;
    if (report_.float_layers.empty()) {
      unsupported(
          "{}: its main graph has no Conv, MatMul or Gemm with constant float weights; is it quantised already?",
          trials_.name);
    }
    unsupported("{}: no layer is left to quantise; the first is '{}': {}", trials_.name, report_.float_layers[0].node,
                report_.float_layers[0].reason);
  }

  void calibrate() {
    if (calibration_.empty()) return;
    std::map<std::string, DataType> observed;
    for (const CodedGroup& group : groups_) group.list_observed(observed);
    std::size_t done = 0;
    tell("calibrating", done, calibration_.size());
    trials_.run(model_, observed, calibration_, [&](const NamedTensors& values) {
      for (CodedGroup& group : groups_) group.observe(values);
      tell("calibrating", ++done, calibration_.size());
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

  /// It runs the model in its own opset, so a mistake in raising that would count as an error.
  Reference reference_for(Picks picks) const {
    Reference reference{std::move(picks)};
    trials_.run(OnnxEditor(original_), measured_, reference.picks, [&](const NamedTensors& outputs) {
      reference.outputs.push_back(outputs);
      tell("running in float", reference.outputs.size(), reference.picks.size());
    });
    return reference;
  }

  OutputError measure(std::span<const CodedGroup* const> chosen, const Reference& reference,
                      std::string_view task = {}) const {
    ErrorMeter meter;
    std::size_t done = 0;
    trials_.run(variant(chosen), measured_, reference.picks, [&](const NamedTensors& outputs) {
      meter.add(outputs, reference.outputs[done++]);
      if (!task.empty()) tell(task, done, reference.picks.size());
    });
    return meter.worst();
  }

  /// The calibration samples that suffer most when all are quantised. Often a few, such as pictures of little
  /// contrast, make most of the error.
  Reference hardest_samples(const Choice& all) const {
    const Reference pool = reference_for(spread(calibration_, most_compared));
    std::multimap<double, std::size_t, std::greater<>> by_error;
    trials_.run(variant(all), measured_, pool.picks, [&](const NamedTensors& outputs) {
      ErrorMeter meter;
      meter.add(outputs, pool.outputs[by_error.size()]);
      by_error.emplace(meter.worst().error, by_error.size());
      tell("measuring", by_error.size(), pool.picks.size());
    });
    Reference hardest;
    for (const auto& [error, number] : by_error) {
      if (hardest.picks.size() == most_for_ranking) break;
      hardest.picks.push_back(pool.picks[number]);
      hardest.outputs.push_back(pool.outputs[number]);
    }
    return hardest;
  }

  /// Puts first the groups that do the least harm on their own.
  void rank(Choice& chosen) const {
    const Reference reference = hardest_samples(chosen);
    std::map<const CodedGroup*, double> errors;
    for (const CodedGroup* group : chosen) {
      tell("ranking layers", errors.size(), chosen.size());
      errors.emplace(group, measure({&group, 1}, reference).error);
    }
    tell("ranking layers", chosen.size(), chosen.size());
    std::ranges::stable_sort(chosen, {}, [&](const CodedGroup* group) { return errors.at(group); });
  }

  void keep_within_limit(Choice& chosen) {
    const Reference reference = reference_for(held_out_);
    OutputError latest;
    const auto holds = [&](std::size_t count) {
      latest = measure(std::span(chosen).first(count), reference, "measuring");
      if (latest.error > report_.max_error) return false;
      report_.error = latest.error;
      report_.worst_output = latest.output;
      return true;
    };
    if (holds(chosen.size())) return;
    if (chosen.size() > 1) rank(chosen);
    // The error need not grow with every group, but the count that is taken has been measured.
    std::size_t good = 0;
    for (std::size_t bad = chosen.size(); bad - good > 1;) {
      const std::size_t middle = std::midpoint(good, bad);
      (holds(middle) ? good : bad) = middle;
    }
    if (good == 0) {
      failed("{}: even its least sensitive layer gives an error of {:.3g} in '{}', and the limit is {}", trials_.name,
             latest.error, latest.output, report_.max_error);
    }
    for (; chosen.size() > good; chosen.pop_back()) leave(chosen.back()->group(), "too sensitive");
  }

  const OnnxModel& original_;
  const Trials& trials_;
  const QuantizeOptions& options_;
  /// Still in float. The next two describe it.
  OnnxEditor model_;
  importer::OnnxFile plain_;
  Wiring wiring_;
  std::map<std::string, DataType> measured_;
  Picks calibration_;
  Picks held_out_;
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
    invalid("at least 2 samples are needed, one to calibrate on and one to measure the error on, but there are {}",
            samples.count);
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
  quantisation::Trials trials{source.name, samples, options.threads};
  for (const DeclaredTensor& input : source.onnx.optional_inputs()) trials.optional_inputs.insert(input.name);

  QuantizeReport report = quantisation::Quantiser(source.onnx, trials, options).write(output);
  report.original_bytes = static_cast<std::int64_t>(bytes.model.size());
  for (const auto& [location, file] : bytes.external) report.original_bytes += static_cast<std::int64_t>(file.size());
  return report;
}

}  // namespace inferfuse
