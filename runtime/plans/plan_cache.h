#pragma once

#include <atomic>
#include <mutex>

#include "importers/onnx/model.h"
#include "runtime/backends/backend.h"
#include "runtime/plans/recent.h"

namespace inferfuse {

/// One stage of a model, compiled for some input shapes and some answers to the earlier stages' questions.
struct Plan {
  ProgramPtr program;
  /// Null for the last stage.
  std::shared_ptr<const Continuation> next;
  /// Stands for those shapes and answers.
  Digest key;
  std::vector<TensorType> results;
  /// Whether the program takes a random_key() after its other inputs.
  bool is_random = false;
};

/// The most recently used plans. It is thread-safe, and making one plan holds up no thread that runs another.
class PlanCache {
 public:
  explicit PlanCache(std::size_t capacity) : slots_(capacity) {}

  /// It does not wait for a plan that is being made.
  std::optional<Plan> find(const Digest& key);
  /// Of the threads that ask for the same key at once, one calls `make`.
  Plan find_or_make(const Digest& key, const std::function<Plan()>& make);
  std::vector<Plan> plans();

 private:
  /// It is filled once, under its own lock.
  struct Slot {
    std::mutex mutex;
    std::atomic<bool> is_filled = false;
    Plan plan;
  };

  std::mutex mutex_;
  Recent<Digest, std::shared_ptr<Slot>> slots_;
};

}  // namespace inferfuse
