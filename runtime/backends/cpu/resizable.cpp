#include "runtime/backends/cpu/resizable.h"

#include <algorithm>

#include "runtime/backends/cpu/places.h"

namespace inferfuse::cpu {
namespace {

constexpr std::size_t fewest_remembered = 16;
constexpr std::size_t most_remembered = 128;

/// A generous guess at what a schedule holds. A kernel may keep a table as large as one of its tensors.
std::int64_t held_bytes(const Schedule& schedule) {
  std::int64_t bytes = std::ssize(schedule.steps) * Launch::usual_bytes + schedule.memory.bytes;
  for (const Schedule::Output& output : schedule.outputs) bytes += bytes_spanned(output.place.layout);
  return bytes;
}

/// How many of the schedules stay when another comes. Short sentences come in dozens of lengths, and setting one up
/// takes nearly as long as running it, so small schedules stay longer.
std::size_t count_to_keep(const std::vector<std::shared_ptr<const Schedule>>& latest_first) {
  std::int64_t room = 64 << 20;
  std::size_t count = 0;
  for (const std::shared_ptr<const Schedule>& schedule : latest_first) {
    room -= held_bytes(*schedule);
    if (room >= 0) ++count;
  }
  return std::clamp(count, fewest_remembered - 1, most_remembered - 1);
}

}  // namespace

/// Puts the schedule for one shape together. Each part's buffers follow those of the part before it.
class Resizable::Assembly {
 public:
  Assembly(const Resizable& plan, const SizeValues& sizes, WeightStore& weights)
      : plan_(plan), sizes_(sizes), weights_(weights), crossed_(plan.crossed_) {
    const SplitGraph& parts = plan.parts_;
    whole_->inputs.reserve(parts.inputs.size());
    for (const SizedType& type : parts.inputs) whole_->inputs.push_back(sizes(type));
    whole_->outputs.resize(parts.output_count);
    whole_->holdings = {plan.fixed_};
    add_part(parts.fixed, *plan.fixed_);
    arenas_.push_back({plan.fixed_->memory.bytes, 0, parts.last_rank});
    for (const GraphPart& part : parts.varying) add_varying_part(part, set_up(part));

    std::ranges::stable_sort(steps_, {}, &RankedStep::rank);
    whole_->steps.resize(steps_.size());
    std::ranges::transform(steps_, whole_->steps.begin(), &RankedStep::step);
    place_arenas();
  }

  std::shared_ptr<const Schedule> take() { return std::move(whole_); }

 private:
  struct RankedStep {
    int rank;
    Schedule::Step step;
  };

  struct SetUp {
    const GraphPart* part;
    const Schedule* schedule;
  };

  /// Whether two parts of one kind find their inputs in the same layouts.
  bool take_alike(const GraphPart& one, const GraphPart& other) const {
    return std::ranges::equal(one.takes, other.takes, [&](Crossing x, Crossing y) {
      const Operand* a = crossed_[x].place;
      const Operand* b = crossed_[y].place;
      return a == b || (a != nullptr && b != nullptr && a->layout == b->layout && a->constant == b->constant);
    });
  }

  /// A schedule whose first buffers stand for the part's inputs, and the next for its deliveries.
  const Schedule& set_up(const GraphPart& part) {
    for (const SetUp& known : set_ups_) {
      if (known.part->kind == part.kind && take_alike(*known.part, part)) return *known.schedule;
    }
    const std::shared_ptr<const Graph> graph = part.graph->with_sizes(std::cref(sizes_));
    Surroundings around{.returned = part.outputs.size()};
    for (const Crossing taken : part.takes) {
      const Operand* place = crossed_[taken].place;
      Operand& input = around.inputs.emplace_back(
          place != nullptr ? *place : Operand{Layout::dense(graph->inputs()[around.first_buffer].type())});
      if (crossed_[taken].buffer >= 0) input.buffer = around.first_buffer;
      ++around.first_buffer;
    }
    for (const Crossing delivered : part.delivers)
      around.deliveries.push_back({crossed_[delivered].place->layout, around.first_buffer++});
    const std::shared_ptr<const Schedule> schedule = make_schedule(graph, plan_.target_, weights_, std::move(around));
    whole_->holdings.push_back(schedule);
    return *set_ups_.emplace_back(SetUp{&part, schedule.get()}).schedule;
  }

  /// Returns the number that its first buffer gets.
  BufferId add_part(const GraphPart& part, const Schedule& schedule) {
    std::vector<std::int64_t>& offsets = whole_->memory.offsets;
    const BufferId first = first_buffers_.emplace_back(static_cast<BufferId>(offsets.size()));
    offsets.insert(offsets.end(), schedule.memory.offsets.begin(), schedule.memory.offsets.end());
    whole_->holdings.push_back(part.origins);
    int rank = 0;
    for (const Schedule::Step& step : schedule.steps) {
      // The copies that lay out its outputs come last, whichever nodes they serve.
      rank = std::max(rank, part.ranks[step.node]);
      steps_.push_back({rank, {step.launch, &(*part.origins)[step.node], step.node, first}});
    }
    for (std::size_t i = 0; i < part.outputs.size(); ++i) {
      Operand& place = (whole_->outputs[part.outputs[i]] = schedule.outputs[i]).place;
      if (place.buffer >= 0) place.buffer += first;
    }
    return first;
  }

  void add_varying_part(const GraphPart& part, const Schedule& schedule) {
    const BufferId first = add_part(part, schedule);
    BufferId first_own = 0;
    for (const std::vector<Crossing>* crossings : {&part.takes, &part.delivers}) {
      for (const Crossing crossing : *crossings) {
        const BufferId buffer = first + first_own++;
        if (crossed_[crossing].buffer >= 0) whole_->aliases.push_back({buffer, crossed_[crossing].buffer});
      }
    }
    for (std::size_t i = 0; i < part.lends.size(); ++i) {
      const Operand& place = schedule.outputs[part.outputs.size() + i].place;
      crossed_[part.lends[i]] = {&place, place.buffer >= 0 ? first + place.buffer : place.buffer};
    }

    Lifetime& arena = arenas_.emplace_back(Lifetime{schedule.memory.bytes});
    if (const std::span steps = std::span(steps_).last(schedule.steps.size()); !steps.empty())
      arena = {arena.bytes, steps.front().rank, steps.back().rank};
    const auto lies_in_arena = [&](const Schedule::Output& output) {
      return !output.owns_buffer && output.place.buffer >= first_own;
    };
    if (std::ranges::any_of(schedule.outputs, lies_in_arena)) arena.last = plan_.parts_.last_rank;
  }

  /// Each part's arena is one block of the whole's.
  void place_arenas() {
    const ArenaPlan blocks = plan_arena(arenas_);
    std::vector<std::int64_t>& offsets = whole_->memory.offsets;
    first_buffers_.push_back(static_cast<BufferId>(offsets.size()));
    for (std::size_t part = 0; part < arenas_.size(); ++part) {
      for (BufferId id = first_buffers_[part]; id < first_buffers_[part + 1]; ++id) offsets[id] += blocks.offsets[part];
    }
    whole_->memory.bytes = blocks.bytes;
  }

  const Resizable& plan_;
  const SizeValues& sizes_;
  WeightStore& weights_;
  std::vector<Crossed> crossed_;
  std::vector<SetUp> set_ups_;
  std::vector<RankedStep> steps_;
  /// These have an entry for each part. The lifetimes are in ranks.
  std::vector<BufferId> first_buffers_;
  std::vector<Lifetime> arenas_;
  std::shared_ptr<Schedule> whole_ = std::make_shared<Schedule>();
};

Resizable::Resizable(const Graph& graph, const Target& target, WeightStore& weights)
    : parts_(split_by_sizes(graph)), target_(target), crossed_(parts_.crossing_count), schedules_(most_remembered) {
  const GraphPart& part = parts_.fixed;
  Surroundings around{.returned = part.outputs.size()};
  for (; around.first_buffer < std::ssize(parts_.inputs); ++around.first_buffer)
    crossed_[around.first_buffer].buffer = around.first_buffer;
  for (const Crossing taken : part.takes) {
    Layout layout = Layout::dense(part.graph->inputs()[around.inputs.size()].type());
    if (taken >= parts_.inputs.size()) {
      const Operand& delivery = deliveries_.emplace_back(Operand{layout, around.first_buffer++});
      crossed_[taken] = {&delivery, delivery.buffer};
    }
    around.inputs.push_back({std::move(layout), crossed_[taken].buffer});
  }
  fixed_ = make_schedule(part.graph, target, weights, std::move(around));
  for (const Operand& delivery : deliveries_) {
    fixed_->memory.offsets[delivery.buffer] = fixed_->memory.bytes;
    fixed_->memory.bytes += round_up(bytes_spanned(delivery.layout), arena_alignment);
  }
  for (std::size_t i = 0; i < part.lends.size(); ++i) {
    const Operand& place = fixed_->outputs[part.outputs.size() + i].place;
    crossed_[part.lends[i]] = {&place, place.buffer};
  }
}

ProgramPtr Resizable::at(const SizeValues& sizes, WeightStore& weights) const {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto* known = schedules_.find(sizes)) return *known;
    // The new schedule then gets memory that has just been in the cache.
    schedules_.keep_at_most(weights.budget().is_limited() ? fewest_remembered - 1 : count_to_keep(schedules_.items()));
  }
  WeightStore borrower(&weights);
  std::shared_ptr<const Schedule> schedule = Assembly(*this, sizes, borrower).take();

  const std::scoped_lock lock(mutex_);
  packed_.insert(borrower.borrowed().begin(), borrower.borrowed().end());
  return schedules_.find_or_make(sizes, [&] { return std::move(schedule); });
}

}  // namespace inferfuse::cpu
