#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "graph/support/checkpoint.h"
#include "importers/onnx/model.h"
#include "runtime/backends/backend.h"
#include "runtime/plans/carrying.h"

namespace inferfuse {

/// What one stage of one inference asks for.
struct StageRequest {
  /// Stands for all that is no size: the inputs' types and ranks, or the earlier stage's plan and its other answers.
  Digest kind;
  /// The dimensions of the model's inputs, and then the integers and dimensions that earlier stages have replied with.
  Shape arguments;
  /// Stands for the shapes and answers in full. Engine files hold it.
  Digest key;
  /// The kind and the key cover these.
  std::vector<CarriedEnds> carried;
};

/// What a plan's kernels were timed for. A later one runs faster.
enum class Tuned : std::uint8_t { not_at_all, for_bucket, for_shape };

/// One stage of a model, compiled for all requests of one kind whose arguments pass its guards.
struct Plan {
  /// The kind of those requests, and what the next stage's kind starts from.
  Digest kind;
  Digest identity;
  std::shared_ptr<const SizeTrace> trace;
  /// If for a shape, its identity is that request's key.
  Tuned tuned = Tuned::not_at_all;
  /// If so, Backend::resize makes the program that runs.
  bool has_free_sizes = false;
  /// Whether lowering this stage or an earlier one took the value of a size.
  bool hides_sizes = false;

  ProgramPtr program;
  /// Null for the last stage.
  std::shared_ptr<const Handover> next;
  bool is_in_loop = false;
  std::vector<SizedType> results;
  /// Whether the program takes a random_key() after its other inputs.
  bool is_random = false;
  /// It takes these last.
  std::vector<SizeTable> tables;
  /// One for each tensor that the request's context carries.
  std::vector<CarriedUse> carried;
};

using PlanPtr = std::shared_ptr<const Plan>;

/// A plan for a request.
struct Match {
  PlanPtr plan;
  SizeValues sizes;
};

/// The most recently used plans. It is thread-safe, and making one plan holds up no thread that runs another.
class PlanCache {
 public:
  /// How many plans like this one it keeps. A plan evicts only its like, so that no stream of other shapes can evict
  /// what was warmed up.
  static std::ptrdiff_t room_for(const Plan& plan);

  /// The most tuned plan for the request. It does not wait for a plan that is being made.
  std::optional<Match> find(const StageRequest& request, Tuned at_least);
  /// Of the threads that make the same request at once, one calls `make`.
  Match find_or_make(const StageRequest& request, Tuned at_least, const std::function<PlanPtr()>& make);
  void forget(const PlanPtr& plan);
  /// Keeps only the plans that shapes have of their own.
  void forget_buckets();
  std::vector<PlanPtr> plans_for_shapes();

 private:
  std::mutex mutex_;
  /// The latest first.
  std::list<PlanPtr> plans_;
  /// By key, tuning and fork_count(): a forked child must not wait for its parent's threads.
  std::map<std::tuple<Digest, Tuned, int>, std::weak_ptr<Turn>> making_;
};

}  // namespace inferfuse
