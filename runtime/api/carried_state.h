// The tensors that a context keeps from one run to the next, in the memory of its device.
#pragma once

#include "runtime/api/carried_tensor.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

/// All of a context's carried tensors, and how they join a caller's inputs and outputs.
class CarriedState {
 public:
  CarriedState(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs, const Carry& carry,
               Executor& executor);

  bool is_empty() const { return tensors_.empty(); }
  /// Those that the caller passes and gets.
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  const std::vector<CarriedEnds>& ends() const { return ends_; }

  void reset();
  Tensor get(std::string_view input) const;
  void set(std::string_view input, const Tensor& tensor);
  void reorder(const Shape& rows);

  // One run takes these steps in order, and the second for each stage.

  /// The model's inputs. Carried ones have their types and shapes, and no memory yet.
  InputViews begin_run(const InputViews& given);
  /// Stands for begin_run() and for binding the carried tensors, if the run has these `arguments` and those tensors lie
  /// where `inputs` says. It then puts the given inputs there too.
  bool resume_run(const InputViews& given, std::span<const std::int64_t> arguments, InputViews& inputs);
  void bind_inputs(const PlannedStage& stage, const Program& program, InputViews& inputs);
  /// The types of the last stage's results that the caller gets.
  std::vector<TensorType> returned(const PlannedStage& stage) const;
  /// The memory for all of the last stage's results, but for those that the caller gets.
  OutputViews bind_outputs(const PlannedStage& stage, const InputViews& inputs);
  /// Fills those gaps.
  void place_outputs(const OutputViews& given, OutputViews& outputs) const;
  /// New memory for an output that the program gives in another type than it took.
  TensorView<void> change_type(std::size_t output, DataType element);
  void finish_run(const PlannedStage& stage);
  /// After a run that has failed, what had been reset is so again.
  void abandon_run();

 private:
  struct Slot {
    CarriedTensor tensor;
    bool was_reset = false;
  };

  std::size_t number_of(std::string_view input) const;
  std::optional<std::int64_t> batch_axis(const TensorInfo& info) const;
  bool is_placeholder(const Slot& slot, const Shape& result) const;

  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  /// Both are in the order of the model's inputs.
  std::vector<Slot> tensors_;
  std::vector<CarriedEnds> ends_;
  /// For each of the model's outputs, the number of the tensor that it is carried to.
  std::vector<std::optional<std::size_t>> carriers_;
  /// The caller's inputs in this run, for their shapes.
  InputViews given_;
};

}  // namespace inferfuse
