#include "importers/onnx/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/ir/build.h"
#include "graph/operators/reinterpret.h"
#include "graph/support/fail.h"
#include "graph/tensors/size_trace.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse {

class Continuation {
 public:
  /// Stands for the value asked for.
  struct Answer {};
  /// An output of `known`.
  struct Known {
    std::size_t number;
  };
  /// The number is that of an input of the next stage.
  using Source = std::variant<Known, std::size_t, Answer>;

  struct SavedSlot {
    importer::Slot slot;
    importer::Binding::Kind kind;
    std::vector<Source> tensors;
  };

  /// The instruction that asked.
  std::size_t position = 0;
  std::vector<SizedType> inputs;
  /// What the next stage needs of the values that depend on no data.
  Graph known;
  std::vector<SavedSlot> slots;
  TensorType question;
  /// Whether a slot holds the value asked for. If so the answer takes its place, and nothing asks for it again.
  bool answer_is_live = false;
  /// The answers to the instruction's earlier questions are the first so many outputs of `known`.
  std::size_t answers = 0;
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
      fed_.insert(given.back());
    }
    for (std::size_t index = 0; index < given.size(); ++index)
      slots_[given[index]] = Binding::tensor(from_caller(graph_->inputs()[index]));
    return run();
  }

  Stage resume(const Continuation& from, const SizeMap& adopt, const std::function<Value(Graph&)>& make_answer) {
    const Values known = copy_with_sizes(from.known.outputs(), *graph_, adopt);
    const Value answer = make_answer(*graph_);
    const auto restore = [&](const Continuation::Source& source) {
      if (const auto* input = std::get_if<std::size_t>(&source)) return graph_->inputs()[*input];
      const auto* output = std::get_if<Continuation::Known>(&source);
      return output != nullptr ? known[output->number] : answer;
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
      answers_.assign(known.begin(), known.begin() + static_cast<std::ptrdiff_t>(from.answers));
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
    if (trace_ != nullptr) trace_->blame(instruction.node->name);
    position_ = call.jumps() ? instruction.target : position_ + 1;
    answers_.clear();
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

  /// Ends the stage before the current instruction.
  Stage suspend(Value question) {
    auto next = std::make_shared<Continuation>();
    next->position = position_;
    next->question = question.type();
    next->answers = answers_.size();
    next->fed = fed_;
    next->draws = latest_draw_.turn;
    Values outputs;
    Values known = answers_;
    std::map<Value, std::size_t> numbers;
    const auto save = [&](Value value) -> Continuation::Source {
      if (value.constant() != nullptr || value.node->follows_sizes()) {
        known.push_back(value);
        return Continuation::Known{known.size() - 1};
      }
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
    for (const Value output : outputs) next->inputs.push_back(output.sized_type());
    next->known.set_outputs(copy_with_sizes(known, next->known, std::identity{}));
    outputs.push_back(question);
    return finish(std::move(outputs), std::move(next));
  }

  Stage finish(Values outputs, std::shared_ptr<const Continuation> next) {
    graph_->set_outputs(std::move(outputs));
    graph_->erase_unused();
    graph_->set_origins({});
    std::vector<SizeTable> tables = make_tables_inputs(*graph_);
    return {std::move(graph_), std::move(next), latest_draw_.key.node != nullptr, std::move(tables)};
  }

  const Bytecode& bytecode_;
  /// May be null.
  SizeTrace* trace_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Bindings slots_;
  std::size_t position_ = 0;
  /// The answers for the current instruction.
  Values answers_;
  std::set<Slot> fed_;
  Draw latest_draw_;
};

}  // namespace

Stage lower_first_stage(const Bytecode& bytecode, SizedTypes inputs, const FedInputs& fed, SizeTrace* trace) {
  return Lowering(bytecode, inputs, trace).start(fed);
}

Stage lower_next_stage(const Bytecode& bytecode, const Continuation& continuation, const Tensor& answer,
                       SizeTrace* trace, std::size_t answer_sizes) {
  if (type_of(answer) != continuation.question) {
    failed("lowering asked for {} and got {}", to_string(continuation.question), to_string(type_of(answer)));
  }
  const SizeMap adopt = [&](const Size& size) { return trace != nullptr ? trace->adopt(size) : size; };
  std::vector<SizedType> inputs = continuation.inputs;
  for (SizedType& type : inputs) type.shape = mapped(type.shape, adopt);
  return Lowering(bytecode, inputs, trace).resume(continuation, adopt, [&](Graph& graph) {
    Sizes elements;
    for (std::size_t left = answer_sizes; left > 0; --left)
      elements.push_back(trace->argument(trace->arguments().size() - left));
    if (answer_sizes > 0) return size_table(graph, {type_of(answer), std::move(elements)});
    // The continuation and its constants outlive the caller's buffer, which the next run may overwrite.
    Tensor copy(answer.type(), answer.shape());
    std::ranges::copy(answer.bytes(), copy.bytes().begin());
    return constant(graph, std::move(copy));
  });
}

}  // namespace importer
}  // namespace inferfuse
