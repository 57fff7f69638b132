#pragma once

#include <random>

#include "inferfuse/model.h"
#include "runtime/backends/cuda/schedule.h"
#include "tests/support/onnx_builder.h"

namespace inferfuse {

/// Inputs and outputs are in the model's order.
std::vector<Tensor> run_model(const TemporaryModel& file, Tensors inputs, const Options& options);

/// An ONNX model with seeded data for its inputs and initializers.
class TestModel : public OnnxBuilder {
 public:
  using Name = std::string;

  /// Evenly spread from `low` to `high`.
  Tensor draw(DataType type, const Shape& shape, double low = -1, double high = 1);
  /// Adds an input that gets this tensor.
  Name feed(const Tensor& tensor);
  Name number(double value, DataType type = DataType::float32);
  Name integers(const Shape& values);

  /// Compares the reference evaluation with the CPU's results, and with a GPU's without fallback. Where there is no
  /// GPU, its plan is played on the host and its kernels are compiled. Returns the schedule for an H100.
  cuda::Schedule expect_right_everywhere(double tolerance, Precision precision = Precision::fp32) const;
  /// The operators of each launch in that schedule, without running anything.
  std::vector<std::string> launches(Precision precision) const;

  /// Whether later inputs leave their sizes open, so that kernels take them as arguments.
  bool has_free_sizes = false;

 private:
  cuda::Target hopper(Precision precision) const;

  std::mt19937 random_{1};
  std::vector<Tensor> inputs_;
};

/// The operators of each launch, such as "conv+pointwise".
std::vector<std::string> operations(const cuda::Schedule& schedule);

}  // namespace inferfuse
