#include "runtime/backends/cuda/watch.h"

#include <algorithm>
#include <ranges>

#include "graph/numerics/infinities.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/fused.h"
#include "graph/operators/product.h"
#include "runtime/backends/cuda/lifetimes.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {
namespace {

bool is_library(const Family* family) { return family != nullptr && family->name == "libraries"; }

bool is_narrowed(Value value, const Operand& place) {
  return value.element() == DataType::float32 && place.layout.element == DataType::float16;
}

bool is_narrowing_copy(const Task& task) {
  return task.operation == "copy" && is_narrowed(task.results[0], task.outputs[0]) &&
         task.inputs[0].layout.element != DataType::float16;
}

bool narrows_a_result(const Task& task) {
  for (std::size_t i = 0; i < task.results.size(); ++i) {
    if (is_narrowed(task.results[i], task.outputs[i])) return true;
  }
  return false;
}

/// The tasks that compute nodes, as opposed to copies.
std::map<const Node*, Task*> tasks_by_node(Schedule& schedule) {
  std::map<const Node*, Task*> tasks;
  for (Task& task : schedule.tasks) {
    if (task.operation != "copy" && !task.results.empty()) tasks.emplace(task.results[0].node, &task);
  }
  return tasks;
}

/// The values in a task's body that stand for the node's variable inputs, and those inputs.
std::vector<std::pair<Value, Value>> inputs_inside(const Node& node, const Task& task) {
  // A body takes each variable input once, in the order of first use.
  std::vector<std::pair<Value, Value>> pairs;
  for (const Value input : extract_region({&node}).inputs) pairs.emplace_back(task.body->inputs()[pairs.size()], input);
  return pairs;
}

IntervalsOf find_intervals(const Graph& graph, const std::map<const Node*, Task*>& tasks, WeightCheck& weights) {
  IntervalsOf intervals;
  for (const Node& node : graph.nodes()) {
    const auto found = tasks.find(&node);
    if (found == tasks.end()) {
      trace_intervals(node, intervals, weights);
      continue;
    }
    const Task& task = *found->second;
    for (const auto& [inside, outside] : inputs_inside(node, task)) intervals[inside] = intervals[outside];
    for (const Node& member : task.body->nodes()) trace_intervals(member, intervals, weights);
    for (std::size_t i = 0; i < task.results.size(); ++i)
      intervals[task.results[i]] = intervals[task.body->outputs()[i]];
  }
  return intervals;
}

/// Walks the graph backwards, and knows of each value which of its infinities are sure to raise the alarm.
class Poster {
 public:
  Poster(Watch what, IntervalsOf intervals, WeightCheck& weights)
      : what_(what), intervals_(std::move(intervals)), weights_(weights) {}

  void visit(const Node& node, Task* task) {
    if (task == nullptr) {
      trace_infinities(node, noticed_, weights_);
      return;
    }
    if (has_blind_spot(*task)) {
      task->watch = what_;
      for (std::size_t i = 0; i < task->results.size(); ++i) {
        if (what_ == Watch::infinity_or_nan && is_narrowed(task->results[i], task->outputs[i]))
          noticed_[task->results[i]].add(Infinities::both);
      }
    }
    // A library's activations may drop a NaN.
    if (is_library(task->choice.family)) return;
    InfinitiesOf inner = trace_body(*task, {});
    for (const auto& [inside, outside] : inputs_inside(node, *task)) noticed_[outside].add(inner[inside]);
  }

 private:
  /// If a value is `rounded` on chip but stored as float32, later kernels never see what that rounding did.
  InfinitiesOf trace_body(const Task& task, const Values& rounded) {
    InfinitiesOf inner;
    for (std::size_t i = 0; i < task.results.size(); ++i) {
      const Value output = task.body->outputs()[i];
      if (is_narrowed(task.results[i], task.outputs[i]) || std::ranges::count(rounded, output) == 0)
        inner[output] = noticed_[task.results[i]];
    }
    for (const Node& member : task.body->nodes() | std::views::reverse) trace_infinities(member, inner, weights_);
    return inner;
  }

  bool has_blind_spot(const Task& task) {
    const Values rounded = rounded_on_chip(task);
    for (std::size_t i = 0; i < task.results.size(); ++i) {
      const Value result = task.results[i];
      // A second product in the same kernel takes the very numbers that are stored.
      if (std::ranges::count(rounded, task.body->outputs()[i]) > 0) continue;
      if (is_narrowed(result, task.outputs[i]) && noticed_[result].everywhere() < possible_overflow(intervals_[result]))
        return true;
    }
    InfinitiesOf inner = trace_body(task, rounded);
    return std::ranges::any_of(
        rounded, [&](Value value) { return inner[value].everywhere() < possible_overflow(intervals_[value]); });
  }

  Watch what_;
  IntervalsOf intervals_;
  WeightCheck& weights_;
  InfinitiesOf noticed_;
};

/// A library's kernel cannot watch. One that is only a rival goes, and the others get a pass over their results.
void watch_for_libraries(Schedule& schedule, const Target& target) {
  std::vector<Task> tasks;
  for (Task& task : schedule.tasks) {
    const Watch what = task.watch;
    if (what != Watch::nothing) std::erase_if(task.choice.rivals, is_library);
    const Task& added = tasks.emplace_back(std::move(task));
    if (what == Watch::nothing || !is_library(added.choice.family) || !narrows_a_result(added)) continue;
    Task pass = make_copy(added.results[0], added.outputs[0], added.outputs[0], added.origins, target);
    pass.watch = what;
    pass.workspace = static_cast<BufferId>(schedule.sizes.size());
    schedule.sizes.push_back(0);
    tasks.push_back(std::move(pass));
  }
  const bool has_grown = tasks.size() > schedule.tasks.size();
  schedule.tasks = std::move(tasks);
  if (has_grown) schedule.arena = place_buffers(schedule, schedule.sizes);
}

}  // namespace

std::string macro_for(Watch watch) {
  if (watch == Watch::nothing) return {};
  return watch == Watch::infinity ? "#define WATCH infinity\n" : "#define WATCH infinity_or_nan\n";
}

Values rounded_on_chip(const Task& task) {
  Values rounded;
  if (task.keeps_float32 || task.runs_on_host()) return rounded;
  // These multiply in float32.
  const std::string_view family = task.choice.family->name;
  if (std::ranges::count(std::array{"gate", "few_rows", "streamed_row", "row_pieces", "deform"}, family) > 0)
    return rounded;
  const Values& inputs = task.body->inputs();
  for (const Node& node : task.body->nodes()) {
    if (!is_product(node) || is_quantised_product(node)) continue;
    for (const Value operand : node.inputs()) {
      const auto input = std::ranges::find(inputs, operand);
      if (operand.element() == DataType::float32 && operand.constant() == nullptr &&
          (input == inputs.end() || !is_narrowed(operand, task.inputs[input - inputs.begin()])))
        rounded.push_back(operand);
    }
  }
  return rounded;
}

void post_watches(Schedule& schedule, const Graph& graph, const Target& target, WeightCheck& weights,
                  bool has_own_nans) {
  const Watch what = has_own_nans ? Watch::infinity : Watch::infinity_or_nan;
  const std::map<const Node*, Task*> tasks = tasks_by_node(schedule);
  Poster poster(what, find_intervals(graph, tasks, weights), weights);
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const auto found = tasks.find(&node);
    poster.visit(node, found != tasks.end() ? found->second : nullptr);
  }
  // A copy is bound by memory, so it watches for free.
  for (Task& task : schedule.tasks) {
    if (is_narrowing_copy(task)) task.watch = what;
  }
  watch_for_libraries(schedule, target);
}

}  // namespace inferfuse::cuda
