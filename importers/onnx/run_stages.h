// Runs a model from stage to stage, and round its loops. How a stage is made and run is the caller's choice.
#pragma once

#include <functional>

#include "graph/support/memory_budget.h"
#include "importers/onnx/model.h"
#include "importers/onnx/placed_tensor.h"

namespace inferfuse {

/// A stage that can run any number of times, on inputs of the types that it was made for.
struct ReadyStage {
  std::shared_ptr<const Handover> next;
  /// `trip` is 0 outside loops, and differs for each trip of one inference. Without results the inference stops.
  std::function<PlacedTensors(const PlacedTensors& inputs, std::uint64_t trip)> run;
  /// Makes one of the sequels in `next`, which is about to run on `inputs`.
  std::function<ReadyStage(const Reply& reply, const PlacedTensors& inputs)> resume;
};

/// Brings a tensor to the host, if it is not there.
using Fetcher = std::function<Tensor(const PlacedTensor&)>;

/// Returns the model's outputs, or nothing if a stage has stopped the inference. It fetches only answers, and what a
/// loop counts, tests, scans or collects. What it keeps on the host between stages is charged to the budget.
PlacedTensors run_stages(const OnnxModel& model, ReadyStage first, PlacedTensors inputs, const Fetcher& fetch,
                         const MemoryBudget& budget = {});

using GraphRunner = std::function<std::vector<Tensor>(Tensors inputs)>;
/// Is shown each stage with its first inputs, and says how to run it. An empty runner stops the inference.
using StagePreparer = std::function<GraphRunner(Stage& stage, Tensors inputs)>;

/// Lowers each stage for these very inputs. Random operators draw what a model's first run with this seed would.
std::vector<Tensor> lower_and_run(const OnnxModel& model, const std::vector<Tensor>& inputs,
                                  const StagePreparer& prepare, const FedInputs& fed = {}, std::uint64_t seed = 0);

/// Runs a stage by the reference evaluation.
GraphRunner by_reference(Stage& stage, Tensors inputs);

}  // namespace inferfuse
