// Planning a decoder's next step while the device works on this one.
#pragma once

#include "runtime/api/carried_state.h"

namespace inferfuse {

/// A stage with the memory that it runs in.
struct BoundStage {
  PlannedStage stage;
  ProgramPtr program;
  InputViews inputs;
  OutputViews outputs;
};

/// Expects a run of one stage to differ from the latest as that did from the one before. If the carried tensors can
/// then stay where they are, that run need not look for its plan or bind them, which a decoder has dozens of. A wrong
/// guess changes no result.
class Forecast {
 public:
  /// To be called once the model's only stage has been started.
  void make(const BoundStage& running, Backend& backend);
  /// To be called once that has ended well, in the memory that it was started in.
  void keep(BoundStage ended, const FedInputs& fed);
  /// The stage for a run, if it is the expected one. The caller's outputs are still to be placed.
  std::optional<BoundStage> take(const Feed<TensorView<const void>>& given, CarriedState& carried, Backend& backend);

 private:
  Shape latest_arguments_;
  /// They are planned for only once such a guess has been right.
  Shape expected_arguments_;
  std::optional<BoundStage> made_;
  std::optional<BoundStage> kept_;
  FedInputs fed_;
};

}  // namespace inferfuse
