// A device that computes as the CPU does, in memory that the host cannot read: its bytes are inverted.
#pragma once

#include "runtime/analysis/subject.h"
#include "runtime/api/model_state.h"

namespace inferfuse {

class FarExecutor final : public Executor {
 public:
  explicit FarExecutor(std::unique_ptr<Executor> near) : near_(std::move(near)) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override { return near_->run(program, inputs); }
  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    return near_->time(program, inputs, iterations);
  }
  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    return near_->time_launches(program, inputs);
  }
  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    near_->step(program, inputs, after_launch);
  }

  /// It declines every third time, as a GPU does after an overflow.
  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputPlaces& outputs,
                    CallerStream stream) override {
    if (++runs_ % 3 == 0) return false;
    std::vector<Tensor> tensors;
    for (const TensorView<const void>& input : inputs) tensors.push_back(fetch(input, stream));
    const std::vector<Tensor> results = near_->run(program, tensors);
    for (std::size_t i = 0; i < results.size(); ++i) deliver(view_of(results[i]), outputs.all()[i], stream);
    return true;
  }

  Tensor fetch(const TensorView<const void>& view, CallerStream stream) override {
    Tensor tensor(view.type, view.shape);
    deliver(view, {view.type, view.shape, tensor.bytes().data()}, stream);
    return tensor;
  }
  void deliver(const TensorView<const void>& from, const TensorView<void>& to, CallerStream /*stream*/) override {
    for (std::int64_t i = 0; i < byte_count({from.type, from.shape}); ++i) {
      const std::byte byte = static_cast<const std::byte*>(from.data)[i];
      static_cast<std::byte*>(to.data)[i] = from.location == to.location ? byte : ~byte;
    }
  }

  Location location() const override { return Location::device; }
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    std::shared_ptr<std::byte> zeros = near_->allocate(bytes);
    std::fill_n(zeros.get(), bytes, ~std::byte{});
    return zeros;
  }

 private:
  std::unique_ptr<Executor> near_;
  int runs_ = 0;
};

class FarBackend final : public Backend {
 public:
  explicit FarBackend(std::unique_ptr<Backend> near) : near_(std::move(near)) {}

  std::string name() const override { return "far"; }
  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples, RewriteOptions rewrites) override {
    return near_->compile(std::move(graph), samples, std::move(rewrites));
  }
  ProgramPtr compile_for_bucket(std::unique_ptr<Graph> graph, RewriteOptions rewrites, bool hides_sizes,
                                const TuningRequest& tuning) override {
    return near_->compile_for_bucket(std::move(graph), std::move(rewrites), hides_sizes, tuning);
  }
  ProgramPtr resize(const ProgramPtr& program, const SizeValues& sizes) override {
    return near_->resize(program, sizes);
  }
  std::unique_ptr<Executor> make_executor() override { return std::make_unique<FarExecutor>(near_->make_executor()); }

 private:
  std::unique_ptr<Backend> near_;
};

/// Later contexts of a model for the CPU then run there. `inputs` are any that the model takes.
inline void move_to_far_device(const Model& model, const NamedTensors& inputs) {
  std::unique_ptr<Backend>& backend = Subject::of(model, inputs).state->backend;
  backend = std::make_unique<FarBackend>(std::move(backend));
}

}  // namespace inferfuse
