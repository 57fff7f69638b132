// The instructions that If, Loop and Scan are built from.
#pragma once

#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {

/// Gives its inputs as its outputs.
extern const OnnxOperator copy_slots;
extern const OnnxOperator jump_always;
/// (condition)
extern const OnnxOperator jump_unless;
/// (trip, optional trip count): jumps once the count is reached.
extern const OnnxOperator jump_when_counted;
/// (trip) -> (trip + 1), and jumps.
extern const OnnxOperator next_trip;

/// Gives an empty sequence for each output.
extern const OnnxOperator start_collecting;
/// (tensor) -> (a stack of one)
extern const OnnxOperator stack_of_one;
/// (sequences..., stacks...): appends each stack to its sequence, in place.
extern const OnnxOperator collect;
/// (sequence, optional result for an empty one) -> (its stacks as one)
extern const OnnxOperator stack_collected;

/// These two have the attributes of the ConcatFromSequence that joins an AppendedList.
/// (nothing, tensor) -> (a stack along the joined axis)
extern const OnnxOperator stack_for_list;
/// (all the stacks as one) -> (the joined list)
extern const OnnxOperator arrange_list;

/// (tensors...) -> (trip count, tensors...), each with its scanned axis first and running forwards.
extern const OnnxOperator arrange_scan_inputs;
/// (trip, arranged tensors...) -> (slices...)
extern const OnnxOperator slice_scan_inputs;
/// (stacked tensors...) -> (tensors...), each with the axis and the direction that the node asks for.
extern const OnnxOperator arrange_scan_outputs;

}  // namespace inferfuse::importer
