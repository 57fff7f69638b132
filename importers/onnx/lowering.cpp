#include "importers/onnx/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/build.h"
#include "graph/operators/reinterpret.h"
#include "graph/support/fail.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse {

class Continuation {
 public:
  /// Stands for the value asked for.
  struct Answer {};
  /// A constant, the number of an input of the next stage, or the answer.
  using Source = std::variant<Constant, std::size_t, Answer>;

  struct SavedSlot {
    importer::Slot slot;
    importer::Binding::Kind kind;
    std::vector<Source> tensors;
  };

  /// The instruction that asked.
  std::size_t position = 0;
  std::vector<TensorType> inputs;
  std::vector<SavedSlot> slots;
  TensorType question;
  /// Whether a slot holds the value asked for. If so the answer takes its place, and nothing asks for it again.
  bool answer_is_live = false;
  /// The answers to the instruction's earlier questions.
  std::vector<Tensor> answers;
  /// The slots of the optional inputs that were fed.
  std::set<importer::Slot> fed;
  std::uint64_t draws = 0;
};

namespace importer {
namespace {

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
      text += to_string(input.tensors[0].type());
    } else {
      text += input.kind == Binding::Kind::sequence ? "a sequence" : "nothing";
    }
  }
  return text + ')';
}

void check_limits(Value result, const Call& call) {
  if (result.rank() > max_rank) unsupported("its result has a rank above {}", max_rank);
  const std::int64_t size = element_count(result.shape());
  if (result.constant() == nullptr || size <= max_folded_elements || call.input_count() == 0) return;
  std::int64_t given = 0;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    for (const Value input : call.binding(index).tensors) given = std::max(given, element_count(input.shape()));
  }
  if (size > given) check_table_size(result.shape());
}

/// A caller's true is any byte but 0, while every kernel relies on 1. As part of the graph, this works on any device.
Value from_caller(Value input) {
  if (input.element() != DataType::boolean) return input;
  return cast(apply(Reinterpret(DataType::uint8), {input}), DataType::boolean);
}

class Lowering {
 public:
  Lowering(const Bytecode& bytecode, TensorTypes inputs) : bytecode_(bytecode), slots_(bytecode.slots.size()) {
    for (const TensorType& type : inputs) graph_->add_input(type);
  }

  Stage start(const FedInputs& fed) {
    Slots given = bytecode_.inputs;
    for (const std::size_t number : fed) {
      given.push_back(bytecode_.optional_inputs[number]);
      fed_.insert(given.back());
    }
    for (std::size_t index = 0; index < given.size(); ++index)
      slots_[given[index]] = Binding::tensor(from_caller(graph_->inputs()[index]));
    return run();
  }

  Stage resume(const Continuation& from, const Tensor& answer) {
    const auto restore = [&](const Continuation::Source& source) {
      if (const auto* input = std::get_if<std::size_t>(&source)) return graph_->inputs()[*input];
      const auto* constant = std::get_if<Constant>(&source);
      return graph_->add_constant(constant != nullptr ? *constant : Constant(answer));
    };
    for (const Continuation::SavedSlot& saved : from.slots) {
      slots_[saved.slot].kind = saved.kind;
      for (const Continuation::Source& source : saved.tensors) slots_[saved.slot].tensors.push_back(restore(source));
    }
    position_ = from.position;
    fed_ = from.fed;
    latest_draw_.turn = from.draws;
    // A new constant may settle earlier questions too, which would put their answers out of step.
    if (!from.answer_is_live) {
      answers_ = from.answers;
      answers_.push_back(answer);
    }
    return run();
  }

 private:
  Stage run() {
    try {
      for (std::int64_t steps = 0; position_ < bytecode_.instructions.size(); ++steps) {
        check_stage_size(steps + graph_->next_serial());
        step(bytecode_.instructions[position_]);
      }
    } catch (const Question& question) {
      return suspend(question.value);
    }
    Values outputs;
    for (const Slot slot : bytecode_.outputs) {
      load_constant(slot);
      if (slot == no_slot || slots_[slot].kind != Binding::Kind::tensor)
        invalid("output {} is no tensor", outputs.size());
      outputs.push_back(slots_[slot].tensors[0]);
    }
    return finish(std::move(outputs), nullptr);
  }

  void step(const Instruction& instruction) {
    graph_->set_origins({instruction.origin});
    for (const Slot slot : instruction.inputs) load_constant(slot);
    Call call(instruction, *graph_, slots_, answers_, latest_draw_);
    Bindings results = with_context([&] { return describe(*instruction.node, call); },
                                    [&] { return checked_results(*instruction.op, call); });
    for (std::size_t index = 0; index < instruction.outputs.size(); ++index) {
      if (call.wants_output(index)) slots_[instruction.outputs[index]] = std::move(results[index]);
    }
    position_ = call.jumps() ? instruction.target : position_ + 1;
    answers_.clear();
  }

  static Bindings checked_results(const OnnxOperator& op, Call& call) {
    Bindings results = lower_call(op, call);
    for (std::size_t index = results.size(); index < call.output_count(); ++index) {
      if (call.wants_output(index)) invalid("it has {} outputs, but gives {}", call.output_count(), results.size());
    }
    for (const Binding& result : results) {
      if (result.kind == Binding::Kind::tensor) check_limits(result.tensors[0], call);
    }
    return results;
  }

  void load_constant(Slot slot) {
    if (slot == no_slot || slots_[slot].kind != Binding::Kind::none) return;
    const std::optional<Constant>& constant = bytecode_.slots[slot].constant;
    if (constant) slots_[slot] = Binding::tensor(graph_->add_constant(*constant));
  }

  /// Ends the stage before the current instruction.
  Stage suspend(Value question) {
    auto next = std::make_shared<Continuation>();
    next->position = position_;
    next->question = question.type();
    next->answers = answers_;
    next->fed = fed_;
    next->draws = latest_draw_.turn;
    Values outputs;
    std::map<Value, std::size_t> numbers;
    const auto save = [&](Value value) -> Continuation::Source {
      if (const Constant* constant = value.constant()) return *constant;
      if (value == question) {
        next->answer_is_live = true;
        return Continuation::Answer{};
      }
      const auto [entry, is_new] = numbers.try_emplace(value, outputs.size());
      if (is_new) outputs.push_back(value);
      return entry->second;
    };
    for (Slot slot = 0; slot < std::ssize(slots_); ++slot) {
      const SlotInfo& info = bytecode_.slots[slot];
      if ((info.constant && !fed_.contains(slot)) || position_ < info.live_from || position_ > info.live_to) continue;
      Continuation::SavedSlot& saved = next->slots.emplace_back(Continuation::SavedSlot{slot, slots_[slot].kind});
      for (const Value tensor : slots_[slot].tensors) saved.tensors.push_back(save(tensor));
    }
    for (const Value output : outputs) next->inputs.push_back(output.type());
    outputs.push_back(question);
    return finish(std::move(outputs), std::move(next));
  }

  Stage finish(Values outputs, std::shared_ptr<const Continuation> next) {
    graph_->set_outputs(std::move(outputs));
    graph_->erase_unused();
    graph_->set_origins({});
    return {std::move(graph_), std::move(next), latest_draw_.key.node != nullptr};
  }

  const Bytecode& bytecode_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Bindings slots_;
  std::size_t position_ = 0;
  /// The answers for the current instruction.
  std::vector<Tensor> answers_;
  std::set<Slot> fed_;
  Draw latest_draw_;
};

}  // namespace

Stage lower_first_stage(const Bytecode& bytecode, TensorTypes inputs, const FedInputs& fed) {
  return Lowering(bytecode, inputs).start(fed);
}

Stage lower_next_stage(const Bytecode& bytecode, const Continuation& continuation, const Tensor& answer) {
  if (type_of(answer) != continuation.question) {
    failed("lowering asked for {} and got {}", to_string(continuation.question), to_string(type_of(answer)));
  }
  // The continuation and its constants outlive the caller's buffer, which the next run may overwrite.
  Tensor copy(answer.type(), answer.shape());
  std::ranges::copy(answer.bytes(), copy.bytes().begin());
  return Lowering(bytecode, continuation.inputs).resume(continuation, copy);
}

}  // namespace importer
}  // namespace inferfuse
