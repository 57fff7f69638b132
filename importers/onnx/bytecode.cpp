#include "importers/onnx/bytecode.h"

#include <set>
#include <unordered_map>

#include "graph/support/fail.h"
#include "importers/onnx/appended_lists.h"
#include "importers/onnx/assembler.h"
#include "importers/onnx/control_flow.h"
#include "importers/onnx/coordinate_slots.h"
#include "importers/onnx/infinite_scales.h"
#include "importers/onnx/leading_rows.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/loop_building.h"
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
  /// NonZero's result for each mask. PyTorch exports one for each `x[mask]`, and each would end a stage.
  std::unordered_map<Slot, Slot> true_places;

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

class BytecodeBuilder {
 public:
  explicit BytecodeBuilder(const OnnxFile& file) : file_(file), assembler_(bytecode_, file.gaps) {}

  Bytecode build() {
    bytecode_.origins.resize(file_.graph.nodes.size());
    bytecode_.inputs = assembler_.new_slots(file_.graph.inputs.size());
    for (const Slot input : bytecode_.inputs) bytecode_.slots[input].live_from = 0;
    bytecode_.outputs = add_graph(file_.graph, {&file_.opsets}, bytecode_.inputs);
    for (const Slot output : bytecode_.outputs) assembler_.keep_until_here(output);
    assembler_.check_gaps();
    mark_coordinate_slots(bytecode_);
    limit_to_leading_rows(bytecode_);
    mark_infinite_scales(bytecode_);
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
      scope.names[initializer.name] = assembler_.new_slot(initializer.value);
    if (depth_ == 1) {
      for (const Declaration& input : graph.optional_inputs) {
        bytecode_.optional_inputs.push_back(scope.find(input.tensor.name));
        bytecode_.slots[bytecode_.optional_inputs.back()].live_from = 0;
      }
    }
    for (const AppendedList& list : find_appended_lists(graph)) {
      lists_of_loops_[list.loop].insert(list.result);
      lists_by_node_[list.append] = lists_by_node_[list.join] = list;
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

  LoopBody loop_body(const OnnxNode& node, const Arguments& arguments) {
    const Subgraph body = find_subgraph(arguments, "body");
    return {body.graph, [this, body](const Slots& inputs) { return add_subgraph(body, inputs); },
            lists_of_loops_[&node]};
  }

  /// Returns a slot for each of the node's outputs.
  Slots add_node(const OnnxNode& node, Scope& scope) {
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
    if (node.type == "Loop") return add_loop(assembler_, call, loop_body(node, arguments));
    if (node.type == "Scan") return add_scan(assembler_, call, loop_body(node, arguments));
    if (const auto list = lists_by_node_.find(&node); list != lists_by_node_.end()) {
      call.op = &node == list->second.append ? &stack_for_list : &arrange_list;
      for (const auto& [name, value] : list->second.join->attributes) call.attributes[name] = &value;
    }
    const bool locates = node.type == "NonZero" && call.inputs.size() == 1 && node.outputs.size() == 1;
    if (locates && scope.true_places.contains(call.inputs[0])) return {scope.true_places[call.inputs[0]]};
    Slots outputs;
    for (const std::string& output : node.outputs) outputs.push_back(output.empty() ? no_slot : assembler_.new_slot());
    assembler_.emit(call, *call.op, call.inputs, outputs);
    if (locates && outputs[0] != no_slot) scope.true_places[call.inputs[0]] = outputs[0];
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
    const std::size_t branch = assembler_.emit(call, jump_unless, call.inputs);
    Slots results = assembler_.new_slots(call.node->outputs.size());
    const auto add_branch = [&](std::string_view name) {
      const Slots outputs = add_subgraph(find_subgraph(arguments, name), {});
      if (outputs.size() != results.size())
        invalid("its {} has {} outputs, not {}", name, outputs.size(), results.size());
      assembler_.emit(call, copy_slots, outputs, results);
    };
    add_branch("then_branch");
    const std::size_t skip = assembler_.emit(call, jump_always, {});
    assembler_.jump_here(branch);
    add_branch("else_branch");
    assembler_.jump_here(skip);
    return results;
  }

  Slots add_unsupported(const OnnxNode& node, const std::string& reason, const Arguments& arguments) {
    assembler_.add_gap(node, reason);
    for (const auto& [name, argument] : arguments) {
      if (const OnnxGraph* graph = graph_of(argument)) {
        add_subgraph({*graph, *argument.scope}, assembler_.new_slots(graph->inputs.size()));
      }
    }
    return assembler_.new_slots(node.outputs.size());
  }

  const OnnxFile& file_;
  Bytecode bytecode_;
  Assembler assembler_;
  int origin_ = 0;
  int depth_ = 0;
  std::int64_t node_count_ = 0;
  std::set<const OnnxFunction*> active_functions_;
  std::map<const OnnxNode*, std::set<std::size_t>> lists_of_loops_;
  /// By the nodes that append to them and that join them.
  std::map<const OnnxNode*, AppendedList> lists_by_node_;
};

}  // namespace

Slots join(Slots first, const Slots& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Bytecode make_bytecode(const OnnxFile& file) { return BytecodeBuilder(file).build(); }

}  // namespace inferfuse::importer
