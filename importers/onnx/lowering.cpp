#include "importers/onnx/lowering.h"

#include <algorithm>
#include <limits>
#include <map>

#include "graph/ir/build.h"
#include "graph/operators/reinterpret.h"
#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/size_trace.h"
#include "importers/onnx/continuation.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

/// Up to here a loop is unrolled, so that its trips fuse and fold, and a GPU runs them without the host.
constexpr std::int64_t max_unrolled_trips = 128;

Bindings lower_call(const OnnxOperator& op, Call& call) {
  if (const auto* lower = std::get_if<Bindings (*)(Call&)>(&op.lower)) return (*lower)(call);
  if (const auto* lower = std::get_if<Value (*)(Value)>(&op.lower)) return {Binding::tensor((*lower)(call.input(0)))};
  if (const auto* lower = std::get_if<Value (*)(Call&)>(&op.lower)) return {Binding::tensor((*lower)(call))};
  Bindings results;
  for (const Value value : std::get<Values (*)(Call&)>(op.lower)(call)) {
    results.push_back(value.node != nullptr ? Binding::tensor(value) : Binding{});
  }
  return results;
}

std::string describe(const OnnxNode& node, const Call& call) {
  std::string text = fmt::format("node '{}' ({}", node.name, node.type);
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    const Binding& input = call.binding(index);
    text += index == 0 ? " of " : ", ";
    if (input.kind == Binding::Kind::tensor) {
      text += to_string(input.tensors[0].sized_type());
    } else {
      text += input.kind == Binding::Kind::sequence ? "a sequence" : "nothing";
    }
  }
  return text + ')';
}

void check_limits(Value result, const Call& call) {
  if (result.rank() > max_rank) unsupported("its result has a rank above {}", max_rank);
  const Size size = element_count(result.sizes());
  if (result.constant() == nullptr || size <= max_folded_elements || call.input_count() == 0) return;
  Size given = 0;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    for (const Value input : call.binding(index).tensors) given = std::max(given, element_count(input.sizes()));
  }
  if (size > given) check_table_size(result.sizes());
}

/// Returns the tables in the order of the new inputs. Equal ones become one.
std::vector<SizeTable> make_tables_inputs(Graph& graph) {
  std::vector<SizeTable> tables;
  std::map<std::string, Value> seen;
  for (Node& node : graph.nodes()) {
    const auto* table = node.as<SizeTable>();
    if (table == nullptr) continue;
    if (const auto [first, is_new] = seen.try_emplace(table->attributes(), node.output()); !is_new) {
      graph.replace_uses(node.output(), first->second);
      continue;
    }
    tables.push_back(*table);
    graph.make_input(node);
  }
  if (!tables.empty()) graph.erase_unused();
  return tables;
}

/// A caller's true is any byte but 0, while every kernel relies on 1. As part of the graph, this works on any device.
Value from_caller(Value input) {
  if (input.element() != DataType::boolean) return input;
  return cast(apply(Reinterpret(DataType::uint8), {input}), DataType::boolean);
}

class Lowering {
 public:
  Lowering(const Bytecode& bytecode, SizedTypes inputs, SizeTrace* trace)
      : bytecode_(bytecode), trace_(trace), slots_(bytecode.slots.size()) {
    for (const SizedType& type : inputs) graph_->add_input(type);
  }

  Stage start(const FedInputs& fed) {
    Slots given = bytecode_.inputs;
    for (const std::size_t number : fed) {
      given.push_back(bytecode_.optional_inputs[number]);
      progress_.fed.insert(given.back());
    }
    for (std::size_t index = 0; index < given.size(); ++index)
      slots_[given[index]] = Binding::tensor(from_caller(graph_->inputs()[index]));
    return run();
  }

  Stage resume(const Continuation& from, const SizeMap& adopt, std::optional<Value> answer) {
    attempts_ = from.restore(*graph_, adopt, answer, slots_);
    progress_ = from.progress;
    latest_draw_.turn = progress_.draws;
    return run();
  }

  Graph& graph() { return *graph_; }

 private:
  Stage run() {
    const std::size_t start = progress_.position;
    const std::size_t end = progress_.loop != nullptr ? progress_.loop->body_end : bytecode_.instructions.size();
    try {
      for (std::int64_t steps = 0; progress_.position != end; ++steps) {
        checkpoint();
        check_stage_size(steps + graph_->next_serial());
        const auto loop = bytecode_.loops.find(progress_.position);
        if (loop != bytecode_.loops.end() && is_rolled(loop->second, start)) return suspend_at(loop->second);
        step(bytecode_.instructions[progress_.position]);
      }
    } catch (const Question& question) {
      Suspension suspension(*graph_, slots_);
      Sequel rest = suspension.sequel_after(question.value, attempts_, progress_, live_at(progress_.position));
      return finish(suspension.results(), std::make_shared<Handover>(Handover{.rest = std::move(rest)}));
    }
    Values outputs;
    for (const Slot slot : progress_.loop != nullptr ? progress_.loop->results : bytecode_.outputs) {
      if (!holds_tensor(slot))
        invalid("output {}{} is no tensor", outputs.size(), progress_.loop != nullptr ? " of a loop's body" : "");
      outputs.push_back(tensor_in(slot));
    }
    return finish(std::move(outputs), nullptr);
  }

  void step(const Instruction& instruction) {
    graph_->set_origins({instruction.origin});
    for (const Slot slot : instruction.inputs) load_constant(slot);
    Call call(instruction, *graph_, slots_, attempts_, latest_draw_);
    Bindings results = with_context([&] { return describe(*instruction.node, call); },
                                    [&] { return checked_results(*instruction.op, call); });
    for (std::size_t index = 0; index < instruction.outputs.size(); ++index) {
      if (call.wants_output(index)) slots_[instruction.outputs[index]] = std::move(results[index]);
    }
    if (trace_ != nullptr) trace_->blame(instruction.node->name);
    progress_.position = call.jumps() ? instruction.target : progress_.position + 1;
    progress_.draws = latest_draw_.turn;
    attempts_ = {};
  }

  static Bindings checked_results(const OnnxOperator& op, Call& call) {
    Bindings results = lower_call(op, call);
    for (std::size_t index = results.size(); index < call.output_count(); ++index) {
      if (call.wants_output(index)) invalid("it has {} outputs, but gives {}", call.output_count(), results.size());
    }
    for (Binding& result : results) {
      if (result.kind != Binding::Kind::tensor) continue;
      result.tensors[0] = folded(result.tensors[0]);
      check_limits(result.tensors[0], call);
    }
    return results;
  }

  void load_constant(Slot slot) {
    if (slot == no_slot || slots_[slot].kind != Binding::Kind::none) return;
    const std::optional<Constant>& constant = bytecode_.slots[slot].constant;
    if (constant) slots_[slot] = Binding::tensor(graph_->add_constant(*constant));
  }

  bool holds_tensor(Slot slot) {
    load_constant(slot);
    return slot != no_slot && slots_[slot].kind == Binding::Kind::tensor;
  }

  Value tensor_in(Slot slot) const { return slots_[slot].tensors[0]; }

  /// The slot's number, if it is a single constant integer.
  std::optional<std::int64_t> known_integer(Slot slot) {
    const Constant* known = holds_tensor(slot) ? tensor_in(slot).constant() : nullptr;
    if (known == nullptr || element_count(known->type().shape) != 1) return std::nullopt;
    return to_integers(known->value().cast(DataType::int64))[0];
  }

  /// Whether the trips from here on are left to the runtime. `start` is where this stage began.
  bool is_rolled(const LoopCode& loop, std::size_t start) {
    const auto is_tensor = [&](Slot slot) { return holds_tensor(slot); };
    const auto is_sequence = [&](Slot slot) { return slots_[slot].kind == Binding::Kind::sequence; };
    // Sequences and optionals exist only while lowering.
    if (loop.results.empty() || !std::ranges::all_of(loop.state, is_tensor) ||
        std::ranges::any_of(loop.captures, is_sequence) || (loop.count != no_slot && !is_tensor(loop.count)))
      return false;
    const std::int64_t trip = known_integer(loop.trip).value_or(0);
    const auto count = loop.count != no_slot ? known_integer(loop.count) : std::numeric_limits<std::int64_t>::max();
    const auto condition = loop.is_conditional ? known_integer(loop.state[0]) : 1;
    if (condition == 0 || (count && trip >= *count)) return false;
    const bool trip_ends_stage = start >= loop.body && start < loop.exit;
    if (!count || !condition || trip_ends_stage) return true;
    // A count past the limit stands for "until the condition fails", which may be soon.
    return (*count <= max_loop_trips || !loop.is_conditional ? *count : trip) > max_unrolled_trips;
  }

  /// Ends the stage at the start of a trip.
  Stage suspend_at(const LoopCode& code) {
    const OnnxNode& node = *bytecode_.instructions[progress_.position].node;
    Suspension suspension(*graph_, slots_);
    RolledLoop loop{.name = fmt::format("node '{}' ({})", node.name, node.type),
                    .first_trip = known_integer(code.trip).value_or(0),
                    .is_conditional = code.is_conditional};
    // A loop has a count or a state, so the stage has a result.
    if (code.count != no_slot) loop.count = suspension.as_result(tensor_in(code.count));
    for (const Slot slot : code.state) loop.state.push_back(suspension.as_result(tensor_in(slot)));
    for (const Slot slot : code.scanned) loop.scanned.push_back(suspension.place_of(tensor_in(slot)));

    Slots captures = code.captures;
    std::erase_if(captures, [&](Slot slot) { return is_constant(slot); });
    loop.body = suspension.sequel({code.body, &code, progress_.fed, progress_.draws}, captures,
                                  join(join({code.trip}, code.state), code.slices));
    Slots kept = live_at(code.exit);
    std::erase_if(kept, [&](Slot slot) { return std::ranges::count(code.state, slot) > 0; });
    progress_.position = code.exit;
    Sequel rest = suspension.sequel(progress_, kept, join(code.state, code.collected));
    return finish(suspension.results(), std::make_shared<Handover>(Handover{std::move(loop), std::move(rest)}));
  }

  bool is_constant(Slot slot) const { return bytecode_.slots[slot].constant && !progress_.fed.contains(slot); }

  /// The slots that a stage which starts there must be given.
  Slots live_at(std::size_t position) const {
    Slots live;
    for (Slot slot = 0; slot < std::ssize(slots_); ++slot) {
      const SlotInfo& info = bytecode_.slots[slot];
      if (!is_constant(slot) && info.live_from <= position && position <= info.live_to) live.push_back(slot);
    }
    return live;
  }

  std::vector<std::size_t> coordinates_among(const Values& outputs) const {
    std::set<Value> coordinates;
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      if (bytecode_.slots[slot].may_be_coordinate)
        coordinates.insert(slots_[slot].tensors.begin(), slots_[slot].tensors.end());
    }
    std::vector<std::size_t> numbers;
    for (std::size_t number = 0; number < outputs.size(); ++number) {
      if (is_floating(outputs[number].element()) && coordinates.contains(outputs[number])) numbers.push_back(number);
    }
    return numbers;
  }

  Stage finish(Values outputs, std::shared_ptr<const Handover> next) {
    if (next != nullptr || progress_.loop != nullptr) graph_->set_coordinate_outputs(coordinates_among(outputs));
    graph_->set_outputs(std::move(outputs));
    graph_->erase_unused();
    graph_->set_origins({});
    std::vector<SizeTable> tables = make_tables_inputs(*graph_);
    return {std::move(graph_), std::move(next), progress_.loop != nullptr, latest_draw_.key.node != nullptr,
            std::move(tables)};
  }

  const Bytecode& bytecode_;
  /// May be null.
  SizeTrace* trace_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Bindings slots_;
  Progress progress_;
  /// At the current instruction.
  Attempts attempts_;
  Draw latest_draw_;
};

}  // namespace

Stage lower_first_stage(const Bytecode& bytecode, SizedTypes inputs, const FedInputs& fed, SizeTrace* trace) {
  return Lowering(bytecode, inputs, trace).start(fed);
}

Stage lower_sequel(const Bytecode& bytecode, const Reply& reply, SizeTrace* trace, bool answer_is_sizes) {
  const Continuation& from = *reply.to;
  if (from.question != (reply.answer ? std::optional(type_of(*reply.answer)) : std::nullopt))
    failed("lowering got another answer than it asked for");
  const SizeMap adopt = [&](const Size& size) { return trace != nullptr ? trace->adopt(size) : size; };
  std::vector<SizedType> inputs = from.inputs;
  for (SizedType& type : inputs) type.shape = mapped(type.shape, adopt);

  std::size_t unread = answer_is_sizes && reply.answer ? reply.answer->size() : 0;
  for (const TensorType& type : reply.new_inputs) unread += type.shape.size();
  const auto next_argument = [&] { return trace->argument(trace->arguments().size() - unread--); };
  for (const TensorType& type : reply.new_inputs) {
    SizedType& input = inputs.emplace_back(type);
    if (trace != nullptr) std::ranges::generate(input.shape, next_argument);
  }

  Lowering lowering(bytecode, inputs, trace);
  if (!reply.answer) return lowering.resume(from, adopt, std::nullopt);
  if (answer_is_sizes) {
    Sizes elements(unread, 0);
    std::ranges::generate(elements, next_argument);
    return lowering.resume(from, adopt, size_table(lowering.graph(), {type_of(*reply.answer), std::move(elements)}));
  }
  // The continuation and its constants outlive the caller's buffer, which the next run may overwrite.
  Tensor copy(reply.answer->type(), reply.answer->shape());
  std::ranges::copy(reply.answer->bytes(), copy.bytes().begin());
  return lowering.resume(from, adopt, constant(lowering.graph(), std::move(copy)));
}

}  // namespace inferfuse::importer
