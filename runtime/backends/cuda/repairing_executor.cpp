#include <utility>

#include "graph/support/fail.h"
#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/gpu_backend.h"

namespace inferfuse::cuda {
namespace {

ProgramPtr latest(const ProgramPtr& program) {
  const auto* repairable = dynamic_cast<const RepairableProgram*>(program.get());
  return repairable != nullptr ? repairable->latest().program : program;
}

class RepairingExecutor final : public Executor {
 public:
  RepairingExecutor(GpuBackend& backend, std::unique_ptr<GpuExecutor> plain)
      : backend_(backend), plain_(std::move(plain)) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    const auto sized = std::dynamic_pointer_cast<const SizedProgram>(program);
    auto repairable = std::dynamic_pointer_cast<const RepairableProgram>(sized ? sized->repairable : program);
    if (!repairable) return plain_->run(program, inputs);
    // It ends, since each turn has more repairs than the last.
    for (bool has_free_sizes = sized != nullptr;; has_free_sizes = false) {
      const RepairableProgram::Version version = repairable->latest();
      std::vector<Tensor> outputs = plain_->run(has_free_sizes ? program : version.program, inputs);
      if (!plain_->alarm().raised) return outputs;
      if (has_free_sizes) repairable = repairable->pinned(sized->sizes);
      std::optional<std::vector<Tensor>> answer =
          with_context([] { return std::string("repairing an overflow of float16"); },
                       [&] { return backend_.repair(*repairable, version.repairs, *plain_, inputs); });
      if (answer) return std::move(*answer);
    }
  }

  /// Where it returns false, the caller goes through run().
  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputViews& outputs,
                    CallerStream stream) override {
    if (stream && is_wary_ && !plain_->is_capturing(stream)) return false;
    return plain_->run_in_place(latest(program), inputs, outputs, stream) && (stream || !plain_->alarm().raised);
  }

  void wait() override {
    plain_->wait();
    const Alarm alarm = plain_->alarm();
    // The inputs of that work are gone, so the repair must wait for the next ones.
    is_wary_ = alarm.raised && !alarm.excused;
    if (is_wary_) {
      failed(
          "enqueued work has overflowed float16, or made a NaN, and its outputs cannot be trusted; run it again, which "
          "repairs the model, and then capture it again if it was captured");
    }
    if (alarm.bad_index) refuse_index();
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    return plain_->time(latest(program), inputs, iterations);
  }
  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    return plain_->time_launches(latest(program), inputs);
  }
  CopyTimes time_copies(const ProgramPtr& program, Tensors inputs) override {
    return plain_->time_copies(latest(program), inputs);
  }
  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    plain_->step(latest(program), inputs, after_launch);
  }
  bool is_capturing(CallerStream stream) override { return plain_->is_capturing(stream); }
  void check_not_capturing(CallerStream stream) override { plain_->check_not_capturing(stream); }
  Tensor fetch(const TensorView<const void>& view, CallerStream stream) override { return plain_->fetch(view, stream); }
  void deliver(const Tensor& tensor, const TensorView<void>& view, CallerStream stream) override {
    plain_->deliver(tensor, view, stream);
  }
  Location location() const override { return plain_->location(); }
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override { return plain_->allocate(bytes); }
  void copy(std::span<const MemoryCopy> copies) override { plain_->copy(copies); }

 private:
  GpuBackend& backend_;
  std::unique_ptr<GpuExecutor> plain_;
  /// Whether the latest wait() has reported an overflow. Until the next one, each enqueued run is checked at once.
  bool is_wary_ = false;
};

}  // namespace

std::unique_ptr<Executor> make_repairing_executor(GpuBackend& backend, std::unique_ptr<GpuExecutor> plain) {
  return std::make_unique<RepairingExecutor>(backend, std::move(plain));
}

}  // namespace inferfuse::cuda
