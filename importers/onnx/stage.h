// The stretches of a model that are each one graph, and how one leads to the next.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse {

/// Where lowering stopped. It is immutable, so it can be resumed with several replies.
struct Continuation;

/// One of a stage's results, or one of its inputs, which is then handed on without a copy.
struct StageTensor {
  bool is_input = false;
  std::size_t number = 0;
};

/// A later stage, yet to be lowered.
struct Sequel {
  std::shared_ptr<const Continuation> from;
  /// Its first inputs.
  std::vector<StageTensor> inputs;
};

/// A loop whose body is lowered once, and run for each trip.
struct RolledLoop {
  /// For messages.
  std::string name;
  /// Its new inputs are the trip's number, the state, and a slice of each scanned tensor. It gives the next state, and
  /// then the stacks to collect, which are joined along their first axes.
  Sequel body;
  /// Earlier trips were unrolled.
  std::int64_t first_trip = 0;
  std::optional<StageTensor> count;
  /// Whether the state starts with a condition, which ends the loop when it is false.
  bool is_conditional = false;
  std::vector<StageTensor> state;
  std::vector<StageTensor> scanned;
};

/// What follows a stage that ended before the model did.
struct Handover {
  /// If this is set, the new inputs of `rest` are the last state and, unless no trip was run, what was collected.
  /// Otherwise `rest` needs an answer: the stage's last result.
  std::optional<RolledLoop> loop;
  Sequel rest;
};

/// What lowering needs to go on.
struct Reply {
  const Continuation* to = nullptr;
  std::optional<Tensor> answer;
  /// The types of the inputs that follow the sequel's own.
  std::vector<TensorType> new_inputs;
};

/// Most models are one stage. One ends early where lowering needs the contents of a value that is no constant, such as
/// a shape given as an input, and at a loop that is not unrolled.
struct Stage {
  std::unique_ptr<Graph> graph;
  /// Null if the graph gives the model's outputs, or those of a loop's body.
  std::shared_ptr<const Handover> next;
  bool is_in_loop = false;
  /// Whether it draws random numbers. If so the graph has one more input, after the others: a random_key().
  bool is_random = false;
  /// With free sizes, the graph's very last inputs may be tensors that follow from those.
  std::vector<SizeTable> tables;
};

}  // namespace inferfuse
