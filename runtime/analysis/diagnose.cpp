#include "runtime/analysis/diagnose.h"

#include <algorithm>
#include <set>

#include "graph/operators/concat.h"
#include "graph/operators/views.h"
#include "runtime/analysis/difference.h"
#include "runtime/analysis/plan_detail.h"
#include "runtime/analysis/reference.h"
#include "runtime/analysis/ties.h"

namespace inferfuse {
namespace {

using Cause = Divergence::Cause;

constexpr double largest_float16 = 65504;
constexpr double least_normal_float16 = 0x1p-14;
/// The distance between neighbours below that.
constexpr double least_float16 = 0x1p-24;

/// Adds the origins of the kernels that read `value`, directly or through views and concatenations.
void add_readers(Value value, std::set<int>& origins) {
  for (const Use& use : value.node->uses()) {
    if (use.value() != value) continue;
    if (use.user->as<View>() != nullptr || use.user->as<Concat>() != nullptr) {
      add_readers(use.user->output(), origins);
    } else {
      origins.insert(use.user->origins().begin(), use.user->origins().end());
    }
  }
}

/// Follows one stage through its rewrites and its launches.
class StageDiagnosis {
 public:
  StageDiagnosis(const Subject& subject, double tolerance, double rounding, StageWork stage)
      : subject_(subject),
        tolerance_(tolerance),
        rounding_(rounding),
        step_tolerance_(std::max(tolerance, rounding)),
        graph_(*stage.graph),
        reference_(graph_, stage.inputs),
        observed_(graph_, stage.inputs) {
    for (std::size_t i = 0; stage.number == 0 && i < subject.inputs.size(); ++i)
      names_[key_of(graph_.inputs()[i])] = subject.input_name(i);
    for (const Node& node : graph_.nodes()) {
      if (!node.op()) continue;
      reference_.of(node.output());
      name_results(node);
      quantises_ |= count_roundings(node) > 0;
    }
    RewriteOptions rewrites = subject.rewrites;
    rewrites.trace = [this](std::string_view rule, const Origins& origins, const Patch& patch) {
      for (const auto& [old, replacement] : patch) check_rewrite(rule, origins, old, replacement);
    };
    rewrites.after_pass = [this](std::string_view /*pass*/, const Graph& graph) { reference_.forget_erased(graph); };
    program = subject.backend.compile(std::move(stage.graph), stage.inputs, rewrites);
    launches = program->launches();

    if (found) {
      blame_first_kernel_of(rewritten_);
    } else {
      subject.backend.make_executor()->step(program, stage.inputs, [this](std::size_t position, const auto& read) {
        if (!found) check_launch(position, read());
      });
      if (!found && quantises_) confirm_ties(stage.inputs);
    }
  }

  ProgramPtr program;
  std::vector<LaunchInfo> launches;
  std::optional<Divergence> found;
  /// Set if the stage quantises and each step is right. It names the first kernel that leaves the reference, if one
  /// does.
  std::optional<Divergence> ties;

 private:
  using Key = std::pair<std::int64_t, int>;
  static Key key_of(Value value) { return {value.node->serial(), value.index}; }

  /// An ONNX node's result is the value of its work that the work of another reads.
  void name_results(const Node& node) {
    if (node.origins().empty()) return;
    const std::vector<std::string>& outputs = subject_.onnx.node_outputs(node.origins()[0]);
    for (const Use& use : node.uses()) {
      if (outputs.size() == 1 && use.user->origins() != node.origins()) names_[key_of(use.value())] = outputs[0];
    }
  }

  void check_rewrite(std::string_view rule, const Origins& origins, Value old, Value replacement) {
    if (found) return;
    if (names_.contains(key_of(old))) names_.try_emplace(key_of(replacement), names_[key_of(old)]);
    const double error = difference(reference_.of(replacement), reference_.of(old)).relative;
    // Even the last bit may decide a tie, so later rewrites are checked on what this one gives.
    if (quantises_ && error > 0) reference_.forget_dependents(old);
    if (error <= step_tolerance_) return;
    found = {.cause = Cause::rewrite, .error = error, .nodes = subject_.names_of(origins), .rule = std::string(rule)};
    rewritten_ = origins;
  }

  void blame(Divergence& divergence, std::size_t position) const {
    divergence.position = static_cast<int>(position);
    divergence.kernel = summarise(launches[position], subject_);
  }

  void blame_first_kernel_of(const Origins& origins) {
    for (std::size_t position = 0; position < launches.size(); ++position) {
      if (launches[position].is_copy() || !overlap(launches[position].origins, origins)) continue;
      blame(*found, position);
      return;
    }
  }

  void check_launch(std::size_t position, const std::vector<Tensor>& results) {
    const LaunchInfo& launch = launches[position];
    for (std::size_t i = 0; i < launch.results.size(); ++i) {
      const Value value = launch.results[i];
      // What lies inside a fused node is checked with the node's result.
      if (&value.graph() != &graph_) continue;
      const Difference overall = difference(results[i], reference_.of(value));
      if (overall.relative > tolerance_) {
        Divergence divergence = explain(launch, value, results[i]);
        divergence.error = overall.relative;
        blame(divergence, position);
        if (divergence.cause != Cause::quantisation) {
          found = divergence;
          return;
        }
        if (!ties) ties = divergence;
      }
      observed_.set(value, results[i]);
    }
  }

  /// Right steps excuse an inference only if it gives what they gave.
  void confirm_ties(Tensors inputs) {
    const std::vector<Tensor> outputs = subject_.backend.make_executor()->run(program, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (difference(outputs[i], observed_.of(graph_.outputs()[i])).relative <= step_tolerance_) continue;
      ties.reset();
      return;
    }
    if (!ties) ties = {.cause = Cause::quantisation};
  }

  /// Tells a launch's own fault from one that its operands brought along.
  Divergence explain(const LaunchInfo& launch, Value value, const Tensor& stored) {
    const Tensor exact = launch.is_copy() ? observed_.of(value) : observed_.evaluate(*value.node)[value.index];
    const Difference own = difference(stored, exact);
    if (own.relative <= step_tolerance_ || (!launch.is_copy() && differs_by_ties(stored, value, observed_, rounding_)))
      return {.cause = quantises_ ? Cause::quantisation : Cause::rounding, .nodes = subject_.names_of(launch.origins)};

    const double magnitude = largest_magnitude(exact);
    const bool underflows = magnitude < least_normal_float16 && own.absolute <= least_float16;
    const bool leaves_range = underflows || magnitude > largest_float16;
    if (stored.type() != DataType::float16 || !leaves_range)
      return {.cause = Cause::kernel, .nodes = subject_.names_of(launch.origins)};
    std::set<int> nodes(launch.origins.begin(), launch.origins.end());
    add_readers(value, nodes);
    return {.cause = underflows ? Cause::underflow : Cause::overflow,
            .nodes = subject_.names_of({nodes.begin(), nodes.end()}),
            .tensor = name_of(value),
            .magnitude = magnitude};
  }

  std::string name_of(Value value) const {
    if (value.constant() != nullptr) return {};
    const auto name = names_.find(key_of(value));
    return name != names_.end() ? name->second : "";
  }

  const Subject& subject_;
  double tolerance_;
  /// What rounding within one step is expected to add.
  double rounding_;
  /// What one rewrite or one kernel may add before it is blamed.
  double step_tolerance_;
  const Graph& graph_;
  ValueTable reference_;
  /// What the device has stored so far.
  ValueTable observed_;
  std::map<Key, std::string> names_;
  /// The origins that a wrong rewrite changed.
  Origins rewritten_;
  bool quantises_ = false;
};

}  // namespace

std::optional<Divergence> diagnose(const Subject& subject, double tolerance, double rounding) {
  std::optional<Divergence> found;
  std::optional<Divergence> ties;
  int earlier_launches = 0;
  subject.run_stages([&](StageWork stage) {
    const bool is_last = stage.is_last;
    const StageDiagnosis diagnosis(subject, tolerance, rounding, std::move(stage));
    const auto in_whole_model = [&](std::optional<Divergence> divergence) {
      if (divergence && divergence->position >= 0) divergence->position += earlier_launches;
      return divergence;
    };
    found = in_whole_model(diagnosis.found);
    if (!ties) ties = in_whole_model(diagnosis.ties);
    earlier_launches += static_cast<int>(diagnosis.launches.size());
    return found || is_last ? GraphRunner() : subject.runner(diagnosis.program);
  });
  return found ? found : ties;
}

}  // namespace inferfuse
