#include "importers/onnx/loop_building.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "importers/onnx/control_flow.h"

namespace inferfuse::importer {
namespace {

Slots part(const Slots& slots, std::size_t first, std::size_t count) {
  const auto chosen = std::span(slots).subspan(first, count);
  return {chosen.begin(), chosen.end()};
}

/// What a loop of no trips collects from this output of its body.
Slot empty_stack(Assembler& assembler, const Declaration& output) {
  if (!output.typed) return no_slot;
  Shape shape(1, 0);
  if (output.tensor.shape) {
    for (const DeclaredDimension& dimension : *output.tensor.shape) shape.push_back(dimension.size.value_or(0));
  }
  return assembler.new_slot(Constant(Tensor(output.tensor.type, shape)));
}

/// Emits the start of a loop, and returns the position at which each trip starts.
std::size_t open_loop(Assembler& assembler, const Instruction& call, const OnnxGraph& body, const Slots& initial_state,
                      Slot count) {
  if (body.outputs.size() < initial_state.size()) invalid("its body needs {} outputs or more", initial_state.size());
  const LoopCode loop{.trip = assembler.new_slot(),
                      .count = count,
                      .state = assembler.new_slots(initial_state.size()),
                      .collected = assembler.new_slots(body.outputs.size() - initial_state.size())};
  const Slot zero = assembler.new_slot(Constant(make_integers({}, {0})));
  assembler.emit(call, copy_slots, join({zero}, initial_state), join({loop.trip}, loop.state));
  assembler.emit(call, start_collecting, {}, loop.collected);
  const std::size_t head = assembler.emit(call, jump_when_counted, {loop.trip, count});
  assembler.code().loops[head] = loop;
  return head;
}

/// Emits the body and the rest. Returns, for each output of the body, its final state or its stacks as one.
Slots close_loop(Assembler& assembler, const Instruction& call, std::size_t head, const LoopBody& body,
                 const Slots& inputs) {
  Bytecode& code = assembler.code();
  LoopCode& loop = code.loops.at(head);
  loop.body = code.instructions.size();
  const Slots outputs = body.add(inputs);
  const std::size_t carried = loop.state.size();
  const std::size_t first_scanned = carried + body.lists.size();
  // The places of the body's outputs: first those of the state, and then the rest.
  std::vector<std::size_t> order(outputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](std::size_t place) { return place < first_scanned && !body.lists.contains(place); });
  for (const std::size_t place : order) {
    loop.results.push_back(place < first_scanned ? outputs[place] : assembler.new_slot());
    if (place >= first_scanned) assembler.emit(call, stack_of_one, {outputs[place]}, {loop.results.back()});
  }
  loop.body_end =
      assembler.emit(call, collect, join(loop.collected, part(loop.results, carried, loop.collected.size())));
  assembler.emit(call, copy_slots, part(loop.results, 0, carried), loop.state);
  const std::size_t last = assembler.emit(call, next_trip, {loop.trip}, {loop.trip});
  code.instructions[last].target = head;
  assembler.jump_here(head);
  loop.exit = last + 1;

  // The next trip needs again whatever this one took from outside.
  std::set<Slot> captures;
  for (std::size_t position = head; position <= last; ++position) {
    for (const Slot slot : code.instructions[position].inputs) {
      if (slot == no_slot || code.slots[slot].live_from > head) continue;
      code.slots[slot].live_to = last;
      if (position >= loop.body) captures.insert(slot);
    }
  }
  for (const Slot own : join(join({loop.trip}, loop.state), loop.collected)) captures.erase(own);
  loop.captures.assign(captures.begin(), captures.end());

  Slots results(outputs.size());
  for (std::size_t index = 0; index < carried; ++index) results[order[index]] = loop.state[index];
  for (std::size_t index = 0; index < loop.collected.size(); ++index) {
    const std::size_t place = order[carried + index];
    const Slot none = empty_stack(assembler, body.graph.outputs[place]);
    results[place] = assembler.new_slot();
    assembler.emit(call, stack_collected, {loop.collected[index], none}, {results[place]});
  }
  return results;
}

}  // namespace

Slots add_loop(Assembler& assembler, const Instruction& call, const LoopBody& body) {
  Slots inputs = call.inputs;
  inputs.resize(std::max<std::size_t>(inputs.size(), 2), no_slot);
  const bool conditional = inputs[1] != no_slot;
  if (!conditional) inputs[1] = assembler.new_slot(Constant(make_tensor(DataType::boolean, {}, {1})));
  if (call.node->outputs.size() >= body.graph.outputs.size()) invalid("it has more outputs than its body gives");

  Slots initial_state;
  for (std::size_t place = 0; place + 1 < inputs.size(); ++place) {
    if (!body.lists.contains(place)) initial_state.push_back(inputs[place + 1]);
  }
  const std::size_t head = open_loop(assembler, call, body.graph, initial_state, inputs[0]);
  LoopCode& loop = assembler.code().loops.at(head);
  loop.is_conditional = conditional;
  const std::size_t test = conditional ? assembler.emit(call, jump_unless, {loop.state[0]}) : head;
  Slots state = loop.state;
  for (const std::size_t place : body.lists) state.insert(state.begin() + static_cast<std::ptrdiff_t>(place), no_slot);
  const Slots results = close_loop(assembler, call, head, body, join({loop.trip}, state));
  assembler.code().instructions[test].target = loop.exit;
  return part(results, 1, results.size() - 1);
}

Slots add_scan(Assembler& assembler, const Instruction& call, const LoopBody& body) {
  const auto entry = call.attributes.find("num_scan_inputs");
  const auto* scanned = entry != call.attributes.end() ? std::get_if<std::int64_t>(entry->second) : nullptr;
  if (scanned == nullptr || *scanned < 1 || *scanned > std::ssize(call.inputs)) {
    invalid("attribute 'num_scan_inputs' must be an integer from 1 to {}", call.inputs.size());
  }
  if (call.node->outputs.size() > body.graph.outputs.size()) invalid("it has more outputs than its body gives");
  const std::size_t carried = call.inputs.size() - *scanned;

  const Slots arranged = assembler.new_slots(*scanned);
  const Slot trip_count = assembler.new_slot();
  assembler.emit(call, arrange_scan_inputs, part(call.inputs, carried, *scanned), join({trip_count}, arranged));
  const std::size_t head = open_loop(assembler, call, body.graph, part(call.inputs, 0, carried), trip_count);
  LoopCode& loop = assembler.code().loops.at(head);
  loop.scanned = arranged;
  loop.slices = assembler.new_slots(*scanned);
  assembler.emit(call, slice_scan_inputs, join({loop.trip}, arranged), loop.slices);
  const Slots stacked = close_loop(assembler, call, head, body, join(loop.state, loop.slices));
  const Slots outputs = assembler.new_slots(loop.collected.size());
  assembler.emit(call, arrange_scan_outputs, part(stacked, carried, outputs.size()), outputs);
  return join(loop.state, outputs);
}

}  // namespace inferfuse::importer
