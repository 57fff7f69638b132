#include <exception>
#include <utility>

#include "graph/numerics/magnitude.h"
#include "graph/support/fail.h"
#include "runtime/backends/cuda/gpu_backend.h"

namespace inferfuse::cuda {
namespace {

constexpr std::string_view enqueued_overflow =
    "enqueued work has overflowed float16, or met a NaN or an infinity that could hide an overflow";

ProgramPtr latest(const ProgramPtr& program) {
  const auto* repairable = dynamic_cast<const RepairableProgram*>(program.get());
  return repairable != nullptr ? repairable->latest().program : program;
}

/// The host narrows a carried tensor that comes in another type than the program keeps it in. No kernel sees that.
bool overflows_on_upload(const Program& program, Tensors inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type() == DataType::float32 && program.stored_type(i) == DataType::float16 &&
        Magnitude::of(inputs[i]).largest > largest_float16)
      return true;
  }
  return false;
}

class RepairingExecutor final : public Executor {
 public:
  RepairingExecutor(GpuBackend& backend, std::unique_ptr<GpuExecutor> plain)
      : backend_(backend), plain_(std::move(plain)) {}

  std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) override {
    collect_flags();
    const auto sized = std::dynamic_pointer_cast<const SizedProgram>(program);
    auto repairable = std::dynamic_pointer_cast<const RepairableProgram>(sized ? sized->repairable : program);
    if (!repairable) return plain_->run(program, inputs);
    // It ends, since each turn has more repairs than the last.
    for (bool has_free_sizes = sized != nullptr;; has_free_sizes = false) {
      const RepairableProgram::Version version = repairable->latest();
      const ProgramPtr tried = has_free_sizes ? program : version.program;
      if (!overflows_on_upload(*tried, inputs)) {
        std::vector<Tensor> outputs = plain_->run(tried, inputs);
        if (!plain_->alarm()) return outputs;
      }
      if (has_free_sizes) repairable = repairable->pinned(sized->sizes);
      std::optional<std::vector<Tensor>> answer =
          with_context([] { return std::string("repairing an overflow of float16"); },
                       [&] { return backend_.repair(*repairable, version.repairs, *plain_, inputs); });
      if (answer) return std::move(*answer);
    }
  }

  /// Where it returns false, the caller goes through run().
  bool run_in_place(const ProgramPtr& program, const InputViews& inputs, const OutputPlaces& outputs,
                    CallerStream stream) override {
    if (!stream) {
      collect_flags();
      return plain_->run_in_place(latest(program), inputs, outputs, stream) && !plain_->alarm();
    }
    const bool is_capture = plain_->is_capturing(stream);
    if (!is_capture && plain_->has_pending_alarm()) collect_flags();
    if (!is_capture && (is_wary_ || alerted_at_ == backend_.repair_count())) {
      if (!plain_->run_in_place(latest(program), inputs, outputs, stream)) return false;
      plain_->wait();
      return !plain_->alarm();
    }
    if (!has_enqueued_) enqueued_at_ = backend_.repair_count();
    if (!plain_->run_in_place(latest(program), inputs, outputs, stream)) return false;
    (is_capture ? was_captured_ : has_enqueued_) = true;
    return true;
  }

  void wait() override {
    has_enqueued_ = true;
    take_flags();
    alerted_at_.reset();
    // The inputs of that work are gone, so only the next ones can show the cause.
    is_wary_ = std::exchange(has_alarm_, false);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (is_wary_) {
      failed("{}; run it again, which gives the right outputs, and then capture it again if it was captured",
             enqueued_overflow);
    }
  }

  std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) override {
    collect_flags();
    return plain_->time(latest(program), inputs, iterations);
  }
  std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) override {
    collect_flags();
    return plain_->time_launches(latest(program), inputs);
  }
  CopyTimes time_copies(const ProgramPtr& program, Tensors inputs) override {
    collect_flags();
    return plain_->time_copies(latest(program), inputs);
  }
  void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) override {
    collect_flags();
    plain_->step(latest(program), inputs, after_launch);
  }
  bool is_capturing(CallerStream stream) override { return plain_->is_capturing(stream); }
  void check_not_capturing(CallerStream stream) override { plain_->check_not_capturing(stream); }
  Tensor fetch(const TensorView<const void>& view, CallerStream stream) override { return plain_->fetch(view, stream); }
  void deliver(const TensorView<const void>& from, const TensorView<void>& to, CallerStream stream) override {
    plain_->deliver(from, to, stream);
  }
  void wait_for(CallerStream stream) override { plain_->wait_for(stream); }
  Location location() const override { return plain_->location(); }
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override { return plain_->allocate(bytes); }
  void copy(std::span<const MemoryCopy> copies) override { plain_->copy(copies); }

 private:
  /// Keeps what enqueued work has flagged for wait(), since any other run clears the flags. Returns whether it had
  /// raised the alarm.
  bool take_flags() {
    if (!std::exchange(has_enqueued_, false) && !was_captured_) return false;
    try {
      plain_->wait();
      has_alarm_ |= plain_->alarm();
      return plain_->alarm();
    } catch (const Error&) {
      failure_ = std::current_exception();
      return false;
    }
  }

  /// Takes the flags, and acts on an alarm for a caller that may never wait().
  void collect_flags() {
    if (!take_flags() || std::exchange(alerted_at_, enqueued_at_) == enqueued_at_) return;
    backend_.warn(fmt::format(
        "{}, so its outputs may be wrong; until the model is repaired, each enqueue waits and checks its own",
        enqueued_overflow));
  }

  GpuBackend& backend_;
  std::unique_ptr<GpuExecutor> plain_;
  bool has_enqueued_ = false;
  /// A caller may replay its graph at any time.
  bool was_captured_ = false;
  bool has_alarm_ = false;
  std::exception_ptr failure_;
  /// Whether the latest wait() has reported an overflow. Until the next one, each enqueued run is checked at once.
  bool is_wary_ = false;
  /// The back end's count of repairs when the oldest work that is unchecked was enqueued.
  int enqueued_at_ = 0;
  /// That of work whose alarm was found without a wait(). Each enqueued run is checked at once until the count grows.
  std::optional<int> alerted_at_;
};

}  // namespace

std::unique_ptr<Executor> make_repairing_executor(GpuBackend& backend, std::unique_ptr<GpuExecutor> plain) {
  return std::make_unique<RepairingExecutor>(backend, std::move(plain));
}

}  // namespace inferfuse::cuda
