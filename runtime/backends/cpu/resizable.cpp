#include "runtime/backends/cpu/resizable.h"

#include <limits>

#include "runtime/backends/cpu/places.h"

namespace inferfuse::cpu {
namespace {

/// Those of the whole graph's inputs that a part takes. Each is the buffer of its own number.
std::vector<Operand> given_inputs(const GraphPart& part, const Graph& graph) {
  std::vector<Operand> inputs;
  inputs.reserve(part.inputs.size());
  for (const std::size_t number : part.inputs)
    inputs.push_back({Layout::dense(graph.inputs()[inputs.size()].type()), static_cast<BufferId>(number)});
  return inputs;
}

/// The copies that lay out a part's outputs come after all nodes.
std::size_t rank_of(const GraphPart& part, const Launch& launch) {
  return launch.node < part.ranks.size() ? part.ranks[launch.node] : std::numeric_limits<std::size_t>::max();
}

}  // namespace

Resizable::Resizable(const Graph& graph, const Target& target, WeightStore& weights)
    : parts_(split_by_sizes(graph)), target_(target) {
  const GraphPart& part = parts_.fixed;
  Surroundings around{given_inputs(part, *part.graph), static_cast<BufferId>(graph.inputs().size()),
                      part.outputs.size()};
  for (const Value taken : std::span(part.graph->inputs()).subspan(part.inputs.size()))
    around.inputs.push_back(deliveries_.emplace_back(Operand{Layout::dense(taken.type()), around.first_buffer++}));
  fixed_ = make_schedule(part.graph, target, weights, std::move(around));
  for (const Operand& delivery : deliveries_) {
    fixed_->memory.offsets[delivery.buffer] = fixed_->memory.bytes;
    fixed_->memory.bytes += round_up(bytes_spanned(delivery.layout), arena_alignment);
  }
}

ProgramPtr Resizable::at(const SizeValues& sizes, WeightStore& weights) const {
  {
    const std::scoped_lock lock(mutex_);
    if (const ProgramPtr* known = schedules_.find(sizes)) return *known;
  }
  const GraphPart& part = parts_.varying;
  const std::shared_ptr<const Graph> graph = part.graph->with_sizes(std::cref(sizes));
  Surroundings around{given_inputs(part, *graph), static_cast<BufferId>(fixed_->memory.offsets.size()),
                      part.outputs.size(), deliveries_};
  for (const Schedule::Output& given : std::span(fixed_->outputs).subspan(parts_.fixed.outputs.size()))
    around.inputs.push_back(given.place);
  WeightStore borrower(&weights);
  ProgramPtr schedule = merged_with(*make_schedule(graph, target_, borrower, std::move(around)));

  const std::scoped_lock lock(mutex_);
  packed_.insert(borrower.borrowed().begin(), borrower.borrowed().end());
  return schedules_.find_or_make(sizes, [&] { return std::move(schedule); });
}

std::shared_ptr<const Schedule> Resizable::merged_with(const Schedule& varying) const {
  const auto whole = std::make_shared<Schedule>();
  whole->graphs = {fixed_->graphs[0], varying.graphs[0]};
  whole->charges = {fixed_->charges[0], varying.charges[0]};
  whole->inputs.assign(varying.inputs.begin(), varying.inputs.begin() + std::ssize(parts_.varying.inputs));

  whole->steps.reserve(fixed_->steps.size() + varying.steps.size());
  auto next = fixed_->steps.begin();
  for (const auto& launch : varying.steps) {
    while (next != fixed_->steps.end() && rank_of(parts_.fixed, **next) < rank_of(parts_.varying, *launch))
      whole->steps.push_back(*next++);
    whole->steps.push_back(launch);
  }
  whole->steps.insert(whole->steps.end(), next, fixed_->steps.end());

  whole->outputs.resize(parts_.fixed.outputs.size() + parts_.varying.outputs.size());
  for (std::size_t i = 0; i < parts_.fixed.outputs.size(); ++i)
    whole->outputs[parts_.fixed.outputs[i]] = fixed_->outputs[i];
  for (std::size_t i = 0; i < parts_.varying.outputs.size(); ++i)
    whole->outputs[parts_.varying.outputs[i]] = varying.outputs[i];

  whole->memory = {fixed_->memory.offsets, fixed_->memory.bytes + varying.memory.bytes};
  for (const std::int64_t offset : std::span(varying.memory.offsets).subspan(fixed_->memory.offsets.size()))
    whole->memory.offsets.push_back(fixed_->memory.bytes + offset);
  return whole;
}

}  // namespace inferfuse::cpu
