#include "runtime/backends/cpu/schedule.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "graph/operators/concat.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/update.h"
#include "graph/operators/views.h"
#include "graph/support/checkpoint.h"
#include "kernels/cpu/families.h"
#include "runtime/backends/cpu/places.h"
#include "runtime/backends/layouts.h"

namespace inferfuse::cpu {
namespace {

bool is_empty(Value value) { return element_count(value.shape()) == 0; }

/// Whether `next` is pointwise work that can be done on each result of `anchor` as it is made.
bool is_epilogue(const Node& anchor, const Node& next) {
  return next.as<Pointwise>() != nullptr && anchor.as<Pointwise>() == nullptr && anchor.uses().size() == 1 &&
         anchor.uses()[0].user == &next && anchor.output().shape() == next.output().shape();
}

/// Whether a convolution slides over the value, as it is or after a few slices and pointwise steps.
bool reaches_convolution(Value value, int steps = 4) {
  return std::ranges::any_of(value.node->uses(), [&](const Use& use) {
    const Node& user = *use.user;
    if (use.value() != value) return false;
    if (const auto* fused = user.as<Fused>()) return reaches_convolution(fused->body->inputs()[use.slot], steps);
    if (user.as<Conv>() != nullptr) return use.slot == 0;
    return steps > 0 && (user.as<Pointwise>() != nullptr || user.as<Slice>() != nullptr) &&
           user.output().rank() == value.rank() && reaches_convolution(user.output(), steps - 1);
  });
}

/// The layout into which to copy the input of a view that strides cannot express as it lies.
Layout viewable_layout(const Node& view) {
  const Value result = view.output();
  if (reaches_convolution(result)) {
    if (const auto layout = before_view(view, SizedLayout::ordered(result.sized_type(), channels_last(result.rank()))))
      return pin(*layout);
  }
  return Layout::dense(view.input(0).type());
}

std::vector<BufferId> buffers_of(std::span<const Operand> operands) {
  std::vector<BufferId> buffers(operands.size());
  std::ranges::transform(operands, buffers.begin(), &Operand::buffer);
  return buffers;
}

Surroundings alone(const Graph& graph) {
  Surroundings around{.returned = graph.outputs().size()};
  for (const Value input : graph.inputs())
    around.inputs.push_back({Layout::dense(input.type()), around.first_buffer++});
  return around;
}

/// Walks the graph forwards. Each kernel leaves its result in the layout that suits it, and a copy is added wherever
/// a later one cannot read that.
class Scheduler {
 public:
  Scheduler(const Graph& graph, const Target& target, WeightStore& weights, Surroundings around)
      : target_(target), weights_(weights), places_(weights, around.first_buffer) {
    for (const Value value : graph.inputs()) {
      places_.record(value, std::move(around.inputs[schedule_->inputs.size()]));
      schedule_->inputs.push_back(value.type());
    }
    const std::span handed_over = std::span(graph.outputs()).subspan(around.returned);
    for (std::size_t i = 0; i < around.deliveries.size(); ++i) places_.reserve(handed_over[i], around.deliveries[i]);
    std::size_t delivered = 0;
    for (const Node& node : graph.nodes()) {
      checkpoint();
      node_ = &node;
      if (node.op()) add_node(node);
      for (; delivered < around.deliveries.size() && handed_over[delivered].node->serial() <= node.serial();
           ++delivered)
        copy(handed_over[delivered], input(handed_over[delivered]), around.deliveries[delivered]);
    }
    for (const Value output : std::span(graph.outputs()).first(around.returned)) {
      node_ = output.node;
      schedule_->outputs.push_back({input_as(output, Layout::dense(output.type()))});
    }
    for (const Value output : handed_over.subspan(delivered)) schedule_->outputs.push_back({input(output)});
    place_buffers(around);
    schedule_->holdings.push_back(launches_);
  }

  std::shared_ptr<Schedule> take() { return std::move(schedule_); }

 private:
  /// Notes the buffers that a family asks for, because its launch comes only after the copies that they need.
  class NodeRequest final : public Request {
   public:
    NodeRequest(Scheduler& scheduler, const Node* anchor_node, const Node* pointwise_node)
        : Request(scheduler.target_, scheduler.weights_, anchor_node, pointwise_node), scheduler_(scheduler) {}

    Layout layout_of(Value value) const override { return scheduler_.layout_of(value); }
    Operand input(Value value) override { return note(scheduler_.input(value)); }
    Operand input_as(Value value, const Layout& layout) override { return note(scheduler_.input_as(value, layout)); }
    Operand output(const Axes& order) override { return note_result(scheduler_.places_.destination(result(), order)); }
    Operand dense_output(const Axes& order) override {
      return note_result(scheduler_.places_.own_place(result(), order));
    }
    Operand workspace(const Layout& layout) override { return note(scheduler_.places_.add_buffer(layout)); }

    const std::vector<BufferId>& buffers() const { return buffers_; }

   private:
    Operand note(Operand operand) {
      buffers_.push_back(operand.buffer);
      return operand;
    }
    Operand note_result(Operand operand) {
      scheduler_.places_.record(result(), operand);
      return note(std::move(operand));
    }

    Scheduler& scheduler_;
    std::vector<BufferId> buffers_;
  };

  int step() const { return static_cast<int>(schedule_->steps.size()); }

  /// Leaves others' buffers, and outputs that fill a buffer, out of the arena.
  void place_buffers(const Surroundings& around) {
    for (const Schedule::Output& output : schedule_->outputs) places_.use(output.place.buffer, step());
    std::vector<Lifetime> lifetimes = places_.lifetimes();
    for (std::int64_t id = 0; id < std::ssize(lifetimes); ++id) {
      if (id < around.first_buffer || lifetimes[id].last < 0) lifetimes[id] = {};
    }
    for (auto& [place, owns_buffer] : std::span(schedule_->outputs).first(around.returned)) {
      const std::int64_t bytes = byte_count({place.layout.element, place.layout.shape});
      owns_buffer = place.buffer >= 0 && bytes > 0 && lifetimes[place.buffer].bytes == bytes;
      if (owns_buffer) lifetimes[place.buffer] = {};
    }
    schedule_->memory = plan_arena(lifetimes);
  }

  /// The kernel stores `results` at `places`, and touches no other buffers than those and `buffers`.
  void launch(std::string operation, KernelPtr kernel, std::span<const BufferId> buffers, std::vector<Layout> reads,
              Values results, std::span<const Operand> places) {
    for (const BufferId buffer : buffers) places_.use(buffer, step());
    for (const Operand& place : places) places_.use(place.buffer, step());
    for (Value& result : results) result = places_.resolve(result);
    launches_->push_back({{std::move(operation), {}, {}, std::move(results), std::move(reads)},
                          std::move(kernel),
                          {places.begin(), places.end()}});
    schedule_->steps.push_back({&launches_->back(), &node_->origins(), node_->serial()});
  }

  void copy(Value value, const Operand& from, const Operand& to) {
    const bool is_there =
        from.buffer == to.buffer && from.layout.offset == to.layout.offset && lie_alike(from.layout, to.layout);
    if (is_there || is_empty(value)) return;
    launch("copy", copy_kernel(from, to, target_), {&from.buffer, 1}, {from.layout}, {value}, {&to, 1});
  }

  Layout layout_of(Value value) const {
    return value.constant() != nullptr ? Layout::dense(value.type()) : places_.of(value).front().layout;
  }

  Operand input(Value value) {
    return value.constant() != nullptr ? places_.pack(*value.constant(), layout_of(value)) : places_.of(value).front();
  }

  Operand input_as(Value value, Layout layout) {
    if (value.constant() != nullptr) return places_.pack(*value.constant(), layout);
    for (const Operand& place : places_.of(value)) {
      if (!lie_alike(place.layout, layout)) continue;
      layout.offset = place.layout.offset;
      return place.with(layout);
    }
    Operand copied = places_.add_buffer(layout);
    copy(value, input(value), copied);
    places_.record(value, copied);
    return copied;
  }

  void add_node(const Node& node) {
    if (const auto* view = node.as<View>()) {
      add_view(node, *view);
    } else if (node.as<Concat>() != nullptr) {
      add_concat(node);
    } else if (const auto* append = node.as<Append>()) {
      add_append(node, *append);
    } else if (node.as<Keep>() != nullptr) {
      places_.record(node.output(), input(node.input(0)));
    } else if (const auto* update = node.as<Update>()) {
      add_update(node, *update);
    } else if (const auto* fused = node.as<Fused>()) {
      add_fused(node, *fused->body);
    } else if (!(node.as<Pointwise>() != nullptr ? try_kernel(nullptr, &node) : try_kernel(&node, nullptr))) {
      add_reference(node);
    }
  }

  void add_view(const Node& node, const View& view) {
    const Value x = node.input(0);
    Operand place = input(x);
    std::optional<Layout> layout = view.apply(place.layout);
    if (!layout) {
      place = input_as(x, viewable_layout(node));
      layout = pin(after_view(node, place.layout));
    }
    place.layout = std::move(*layout);
    places_.record(node.output(), std::move(place));
  }

  void add_concat(const Node& node) {
    const Value largest = std::ranges::max(node.inputs(), {}, [](Value x) { return element_count(x.shape()); });
    const auto& [whole, parts] = places_.concatenation(node, layout_of(largest).order());
    for (int slot = 0; slot < std::ssize(node.inputs()); ++slot) {
      copy(node.input(slot), input(node.input(slot)), whole.with(parts[slot]));
    }
    places_.record(node.output(), whole);
  }

  void add_append(const Node& node, const Append& append) {
    const Operand whole = input(node.input(0));
    const Value part = node.input(1);
    copy(part, input(part),
         whole.with(whole.layout.sliced(append.axis, append.start.pin(), part.shape()[append.axis])));
    places_.record(node.output(), whole);
  }

  void add_update(const Node& node, const Update& update) {
    Operand whole = input(node.input(0));
    if (!may_overwrite_operand(node)) {
      const Operand old = std::exchange(whole, places_.add_buffer(Layout::dense(node.output().type())));
      copy(node.input(0), old, whole);
    }
    places_.record(node.output(), whole);
    const std::array operands{std::move(whole), input(node.input(1)), input(node.input(2))};
    std::vector<Layout> reads(operands.size());
    std::ranges::transform(operands, reads.begin(), &Operand::layout);
    launch("update", update_kernel(update, operands[0], operands[1], operands[2]), buffers_of(operands),
           std::move(reads), {node.output()}, std::span(operands).first(1));
  }

  /// A body that no one kernel computes runs piece by piece.
  void add_fused(const Node& node, const Graph& body) {
    for (std::size_t i = 0; i < body.inputs().size(); ++i) places_.alias(body.inputs()[i], node.input(i));
    for (int i = 0; i < std::ssize(body.outputs()); ++i) places_.alias(body.outputs()[i], node.output(i));
    std::vector<const Node*> members;
    for (const Node& member : body.nodes()) {
      if (member.op()) members.push_back(&member);
    }
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (i + 1 < members.size() && is_epilogue(*members[i], *members[i + 1]) &&
          try_kernel(members[i], members[i + 1])) {
        ++i;
      } else {
        add_node(*members[i]);
      }
    }
    places_.forget(body);
  }

  bool try_kernel(const Node* anchor, const Node* pointwise) {
    std::string operation;
    std::vector<Layout> reads;
    for (const Node* node : {anchor, pointwise}) {
      if (node == nullptr) continue;
      if (std::ranges::any_of(node->inputs(), is_empty) || is_empty(node->output())) return false;
      operation.append(operation.empty() ? "" : "+").append(node->op()->name());
      for (const Value value : node->inputs()) {
        if (value.node != anchor) reads.push_back(layout_of(value));
      }
    }
    NodeRequest request(*this, anchor, pointwise);
    KernelPtr kernel = choose_kernel(request);
    if (!kernel) return false;
    launch(std::move(operation), std::move(kernel), request.buffers(), std::move(reads), {request.result()},
           std::span(places_.of(request.result())).first(1));
    return true;
  }

  void add_reference(const Node& node) {
    std::vector<Operand> inputs;
    std::vector<Operand> outputs;
    std::vector<Layout> reads;
    for (const Value value : node.inputs())
      inputs.push_back(input_as(value, reads.emplace_back(Layout::dense(value.type()))));
    for (const Value value : node.outputs()) {
      outputs.push_back(places_.destination(value, all_axes(value.rank())));
      places_.record(value, outputs.back());
    }
    launch(std::string(node.op()->name()), reference_kernel(node.op(), inputs, outputs), buffers_of(inputs),
           std::move(reads), node.outputs(), outputs);
  }

  const Target& target_;
  WeightStore& weights_;
  Places places_;
  /// The one at hand, outside any fused node's body.
  const Node* node_ = nullptr;
  std::shared_ptr<std::deque<Launch>> launches_ = std::make_shared<std::deque<Launch>>();
  std::shared_ptr<Schedule> schedule_ = std::make_shared<Schedule>();
};

}  // namespace

std::vector<LaunchInfo> Schedule::launches() const {
  std::vector<LaunchInfo> list;
  list.reserve(steps.size());
  for (const Step& step : steps) {
    LaunchInfo& info = list.emplace_back(step.launch->info);
    info.implementation = step.launch->kernel->implementation();
    info.origins = *step.origins;
    for (const Operand& place : step.launch->results) info.writes.push_back(place.layout);
  }
  return list;
}

std::shared_ptr<Schedule> make_schedule(std::shared_ptr<const Graph> graph, const Target& target, WeightStore& weights,
                                        std::optional<Surroundings> around) {
  std::shared_ptr<Schedule> schedule =
      Scheduler(*graph, target, weights, around ? std::move(*around) : alone(*graph)).take();
  schedule->holdings.push_back(std::move(graph));
  schedule->holdings.push_back(weights.budget().charge(std::ssize(schedule->steps) * Launch::usual_bytes));
  return schedule;
}

}  // namespace inferfuse::cpu
