#include "importers/onnx/bytecode.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "importers/onnx/control_flow.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/narrow_slots.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

struct Scope;

/// An attribute, and the scope whose names it sees if it is a subgraph.
struct Argument {
  const Attribute* value;
  const Scope* scope;
};
using Arguments = std::map<std::string_view, Argument>;

/// What the nodes of one graph, or of one call of a function, can see.
struct Scope {
  const Opsets* opsets;
  /// The attributes of the enclosing function; null outside any.
  const Arguments* arguments = nullptr;
  const Scope* parent = nullptr;
  std::unordered_map<std::string_view, Slot> names;

  Slot find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto entry = scope->names.find(name); entry != scope->names.end()) return entry->second;
    }
    invalid("the value '{}' is not defined", name);
  }
};

struct Subgraph {
  const OnnxGraph& graph;
  const Scope& scope;
};

Arguments resolve_attributes(const OnnxNode& node, const Scope& scope) {
  Arguments arguments;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (reference == nullptr) {
      arguments[name] = {&attribute, &scope};
    } else if (scope.arguments == nullptr) {
      invalid("attribute '{}' refers to a function's, but is in no function", name);
    } else if (const auto given = scope.arguments->find(reference->name); given != scope.arguments->end()) {
      arguments[name] = given->second;
    }
  }
  return arguments;
}

const OnnxGraph* graph_of(const Argument& argument) {
  const auto* graph = std::get_if<std::shared_ptr<const OnnxGraph>>(argument.value);
  return graph != nullptr ? graph->get() : nullptr;
}

Subgraph find_subgraph(const Arguments& arguments, std::string_view name) {
  const auto entry = arguments.find(name);
  const OnnxGraph* graph = entry != arguments.end() ? graph_of(entry->second) : nullptr;
  if (graph == nullptr) invalid("attribute '{}' must be a graph", name);
  return {*graph, *entry->second.scope};
}

Slots part(const Slots& slots, std::size_t first, std::size_t count) {
  const auto chosen = std::span(slots).subspan(first, count);
  return {chosen.begin(), chosen.end()};
}

class BytecodeBuilder {
 public:
  explicit BytecodeBuilder(const OnnxFile& file) : file_(file) {
    for (const Gap& gap : file.gaps) gaps_[gap.reason].push_back(gap.place);
  }

  Bytecode build() {
    bytecode_.origins.resize(file_.graph.nodes.size());
    bytecode_.inputs = new_slots(file_.graph.inputs.size());
    bytecode_.outputs = add_graph(file_.graph, {&file_.opsets}, bytecode_.inputs);
    for (const Slot output : bytecode_.outputs) keep_until_here(output);
    if (!gaps_.empty()) report_gaps();
    return std::move(bytecode_);
  }

 private:
  /// Returns the slots of the graph's outputs.
  Slots add_graph(const OnnxGraph& graph, Scope scope, const Slots& inputs) {
    if (inputs.size() != graph.inputs.size())
      invalid("a graph of {} inputs gets {}", graph.inputs.size(), inputs.size());
    if (depth_++ > max_nesting) unsupported("subgraphs and functions are nested over {} deep", max_nesting);
    for (std::size_t index = 0; index < inputs.size(); ++index)
      scope.names[graph.inputs[index].tensor.name] = inputs[index];
    for (const Initializer& initializer : graph.initializers)
      scope.names[initializer.name] = new_slot(initializer.value);
    if (depth_ == 1) {
      for (const Declaration& input : graph.optional_inputs) {
        bytecode_.optional_inputs.push_back(scope.find(input.tensor.name));
        bytecode_.slots[bytecode_.optional_inputs.back()].live_from = 0;
      }
    }
    const int parent = origin_;
    for (const OnnxNode& node : graph.nodes) {
      if (++node_count_ > max_nodes) unsupported("the model has over {} nodes", max_nodes);
      if (depth_ == 1) {
        origin_ = node.position;
        bytecode_.origins[origin_] = {&node};
      } else if (active_functions_.empty()) {
        origin_ = static_cast<int>(bytecode_.origins.size());
        bytecode_.origins.push_back({&node, parent});
      }
      const Slots outputs = with_context([&] { return fmt::format("node '{}' ({})", node.name, node.type); },
                                         [&] { return add_node(node, scope); });
      for (std::size_t index = 0; index < node.outputs.size(); ++index)
        scope.names[node.outputs[index]] = outputs[index];
    }
    origin_ = parent;
    --depth_;
    Slots outputs;
    for (const Declaration& output : graph.outputs) outputs.push_back(scope.find(output.tensor.name));
    return outputs;
  }

  Slots add_subgraph(const Subgraph& subgraph, const Slots& inputs) {
    return add_graph(subgraph.graph, {subgraph.scope.opsets, subgraph.scope.arguments, &subgraph.scope}, inputs);
  }

  /// Returns a slot for each of the node's outputs.
  Slots add_node(const OnnxNode& node, const Scope& scope) {
    const Arguments arguments = resolve_attributes(node, scope);
    Instruction call{.node = &node, .origin = origin_};
    for (const auto& [name, argument] : arguments) call.attributes[name] = argument.value;
    for (const std::string& input : node.inputs) call.inputs.push_back(input.empty() ? no_slot : scope.find(input));
    while (!call.inputs.empty() && call.inputs.back() == no_slot) call.inputs.pop_back();

    const auto function = file_.functions.find({node.domain, node.type, node.overload});
    if (function != file_.functions.end()) return add_call(function->second, call, arguments, scope);

    const auto opset = scope.opsets->find(node.domain);
    if (opset != scope.opsets->end()) call.opset = opset->second;
    if (node.domain.empty() && call.opset < 1) invalid("the model imports no opset for it");
    call.op = find_operator(node.domain, node.type);
    if (const std::optional<std::string> reason = find_gap(call)) return add_unsupported(node, *reason, arguments);
    if (std::ssize(call.inputs) > call.op->max_inputs) {
      invalid("it has {} inputs, but takes at most {}", call.inputs.size(), call.op->max_inputs);
    }

    if (node.type == "If") return add_if(call, arguments);
    if (node.type == "Loop") return add_loop(call, find_subgraph(arguments, "body"));
    if (node.type == "Scan") return add_scan(call, find_subgraph(arguments, "body"));
    Slots outputs;
    for (const std::string& output : node.outputs) outputs.push_back(output.empty() ? no_slot : new_slot());
    emit(call, *call.op, call.inputs, outputs);
    return outputs;
  }

  Slots add_call(const OnnxFunction& function, const Instruction& call, Arguments arguments, const Scope& caller) {
    const OnnxGraph& body = function.body;
    if (call.inputs.size() > body.inputs.size() || call.node->outputs.size() > body.outputs.size()) {
      invalid("the function has only {} inputs and {} outputs", body.inputs.size(), body.outputs.size());
    }
    if (!active_functions_.insert(&function).second) invalid("the function is recursive");
    Opsets opsets = function.opsets;
    opsets.insert(caller.opsets->begin(), caller.opsets->end());
    const Scope defaults{&opsets};
    for (const auto& [name, value] : function.defaults) arguments.try_emplace(name, Argument{&value, &defaults});
    Slots inputs = call.inputs;
    inputs.resize(body.inputs.size(), no_slot);
    Slots outputs = add_graph(body, {&opsets, &arguments}, inputs);
    active_functions_.erase(&function);
    return outputs;
  }

  Slots add_if(const Instruction& call, const Arguments& arguments) {
    const std::size_t branch = emit(call, jump_unless, call.inputs);
    Slots results = new_slots(call.node->outputs.size());
    const auto add_branch = [&](std::string_view name) {
      const Slots outputs = add_subgraph(find_subgraph(arguments, name), {});
      if (outputs.size() != results.size())
        invalid("its {} has {} outputs, not {}", name, outputs.size(), results.size());
      emit(call, copy_slots, outputs, results);
    };
    add_branch("then_branch");
    const std::size_t skip = emit(call, jump_always, {});
    jump_here(branch);
    add_branch("else_branch");
    jump_here(skip);
    return results;
  }

  /// Emits the start of a loop, and returns the position at which each trip starts.
  std::size_t open_loop(const Instruction& call, const OnnxGraph& body, const Slots& initial_state, Slot count) {
    if (body.outputs.size() < initial_state.size()) invalid("its body needs {} outputs or more", initial_state.size());
    const LoopCode loop{.trip = new_slot(),
                        .count = count,
                        .state = new_slots(initial_state.size()),
                        .collected = new_slots(body.outputs.size() - initial_state.size())};
    const Slot zero = new_slot(Constant(make_integers({}, {0})));
    emit(call, copy_slots, join({zero}, initial_state), join({loop.trip}, loop.state));
    emit(call, start_collecting, {}, loop.collected);
    const std::size_t head = emit(call, jump_when_counted, {loop.trip, count});
    bytecode_.loops[head] = loop;
    return head;
  }

  /// Emits the body and the rest. Returns the final state, and then the collected values along a new first axis.
  Slots close_loop(const Instruction& call, std::size_t head, const Subgraph& body, const Slots& inputs) {
    LoopCode& loop = bytecode_.loops.at(head);
    loop.body = bytecode_.instructions.size();
    loop.results = add_subgraph(body, inputs);
    const std::size_t carried = loop.state.size();
    loop.body_end = emit(call, collect, join(loop.collected, part(loop.results, carried, loop.collected.size())));
    emit(call, copy_slots, part(loop.results, 0, carried), loop.state);
    const std::size_t last = emit(call, next_trip, {loop.trip}, {loop.trip});
    bytecode_.instructions[last].target = head;
    jump_here(head);
    loop.exit = last + 1;

    // The next trip needs again whatever this one took from outside.
    std::set<Slot> captures;
    for (std::size_t position = head; position <= last; ++position) {
      for (const Slot slot : bytecode_.instructions[position].inputs) {
        if (slot == no_slot || bytecode_.slots[slot].live_from > head) continue;
        bytecode_.slots[slot].live_to = last;
        if (position >= loop.body) captures.insert(slot);
      }
    }
    for (const Slot own : join(join({loop.trip}, loop.state), loop.collected)) captures.erase(own);
    loop.captures.assign(captures.begin(), captures.end());

    Slots results = loop.state;
    for (std::size_t index = 0; index < loop.collected.size(); ++index) {
      const Slot none = empty_stack(body.graph.outputs[carried + index]);
      results.push_back(new_slot());
      emit(call, stack_collected, {loop.collected[index], none}, {results.back()});
    }
    return results;
  }

  /// What a loop of no trips collects from this output of its body.
  Slot empty_stack(const Declaration& output) {
    if (!output.typed) return no_slot;
    Shape shape(1, 0);
    if (output.tensor.shape) {
      for (const DeclaredDimension& dimension : *output.tensor.shape) shape.push_back(dimension.size.value_or(0));
    }
    return new_slot(Constant(Tensor(output.tensor.type, shape)));
  }

  Slots add_loop(const Instruction& call, const Subgraph& body) {
    Slots inputs = call.inputs;
    inputs.resize(std::max<std::size_t>(inputs.size(), 2), no_slot);
    const bool conditional = inputs[1] != no_slot;
    if (!conditional) inputs[1] = new_slot(Constant(make_tensor(DataType::boolean, {}, {1})));
    if (call.node->outputs.size() >= body.graph.outputs.size()) invalid("it has more outputs than its body gives");

    const std::size_t head = open_loop(call, body.graph, part(inputs, 1, inputs.size() - 1), inputs[0]);
    LoopCode& loop = bytecode_.loops.at(head);
    loop.is_conditional = conditional;
    const std::size_t test = conditional ? emit(call, jump_unless, {loop.state[0]}) : head;
    const Slots results = close_loop(call, head, body, join({loop.trip}, loop.state));
    bytecode_.instructions[test].target = loop.exit;
    return part(results, 1, results.size() - 1);
  }

  Slots add_scan(const Instruction& call, const Subgraph& body) {
    const auto entry = call.attributes.find("num_scan_inputs");
    const auto* scanned = entry != call.attributes.end() ? std::get_if<std::int64_t>(entry->second) : nullptr;
    if (scanned == nullptr || *scanned < 1 || *scanned > std::ssize(call.inputs)) {
      invalid("attribute 'num_scan_inputs' must be an integer from 1 to {}", call.inputs.size());
    }
    if (call.node->outputs.size() > body.graph.outputs.size()) invalid("it has more outputs than its body gives");
    const std::size_t carried = call.inputs.size() - *scanned;

    const Slots arranged = new_slots(*scanned);
    const Slot trip_count = new_slot();
    emit(call, arrange_scan_inputs, part(call.inputs, carried, *scanned), join({trip_count}, arranged));
    const std::size_t head = open_loop(call, body.graph, part(call.inputs, 0, carried), trip_count);
    LoopCode& loop = bytecode_.loops.at(head);
    loop.scanned = arranged;
    loop.slices = new_slots(*scanned);
    emit(call, slice_scan_inputs, join({loop.trip}, arranged), loop.slices);
    const Slots stacked = close_loop(call, head, body, join(loop.state, loop.slices));
    const Slots outputs = new_slots(loop.collected.size());
    emit(call, arrange_scan_outputs, part(stacked, carried, outputs.size()), outputs);
    return join(loop.state, outputs);
  }

  Slots add_unsupported(const OnnxNode& node, const std::string& reason, const Arguments& arguments) {
    if (reported_.insert(&node).second) gaps_[reason].push_back(fmt::format("node '{}'", node.name));
    for (const auto& [name, argument] : arguments) {
      if (const OnnxGraph* graph = graph_of(argument)) {
        add_subgraph({*graph, *argument.scope}, new_slots(graph->inputs.size()));
      }
    }
    return new_slots(node.outputs.size());
  }

  [[noreturn]] void report_gaps() const {
    std::string list;
    for (const auto& [reason, places] : gaps_) {
      list += fmt::format("\n  {}: {}", reason, places[0]);
      if (places.size() > 1) list += fmt::format(" and {} more", places.size() - 1);
    }
    unsupported("the model uses what inferfuse does not support (docs/operators.md lists what it does):{}", list);
  }

  /// Appends an instruction that belongs to the node of `call`, and returns its position.
  std::size_t emit(const Instruction& call, const OnnxOperator& op, const Slots& inputs, const Slots& outputs = {}) {
    const std::size_t position = bytecode_.instructions.size();
    for (const Slot input : inputs) keep_until_here(input);
    bytecode_.instructions.push_back({&op, call.node, call.origin, call.opset, call.attributes, inputs, outputs});
    const std::optional<std::string> gap = narrow_.add_instruction(bytecode_.instructions.back());
    if (gap && reported_.insert(call.node).second) gaps_[*gap].push_back(fmt::format("node '{}'", call.node->name));
    return position;
  }

  void jump_here(std::size_t from) { bytecode_.instructions[from].target = bytecode_.instructions.size(); }

  void keep_until_here(Slot slot) {
    if (slot != no_slot) bytecode_.slots[slot].live_to = bytecode_.instructions.size();
  }

  /// A slot that the next instruction, or a later one, fills. Before the first graph is added, an input.
  Slot new_slot(std::optional<Constant> constant = std::nullopt) {
    if (constant) narrow_.add_constant(static_cast<Slot>(bytecode_.slots.size()), *constant);
    bytecode_.slots.push_back({std::move(constant), depth_ == 0 ? 0 : bytecode_.instructions.size() + 1});
    return static_cast<Slot>(bytecode_.slots.size() - 1);
  }

  Slots new_slots(std::size_t count) {
    Slots slots(count);
    for (Slot& slot : slots) slot = new_slot();
    return slots;
  }

  const OnnxFile& file_;
  Bytecode bytecode_;
  NarrowSlots narrow_;
  int origin_ = 0;
  int depth_ = 0;
  std::int64_t node_count_ = 0;
  std::set<const OnnxFunction*> active_functions_;
  /// The places of the model that each reason applies to.
  std::map<std::string, std::vector<std::string>> gaps_;
  std::set<const OnnxNode*> reported_;
};

}  // namespace

Slots join(Slots first, const Slots& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Bytecode make_bytecode(const OnnxFile& file) { return BytecodeBuilder(file).build(); }

}  // namespace inferfuse::importer
