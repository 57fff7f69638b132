// What the runtime asks of a device.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/rewriting/rewrite.h"
#include "graph/support/memory_budget.h"
#include "graph/tensors/layout.h"
#include "graph/tensors/size_trace.h"
#include "inferfuse/model.h"
#include "runtime/backends/memory_planner.h"
#include "runtime/engines/kernel_archive.h"

namespace inferfuse {

struct LaunchInfo {
  /// "copy" for a launch that computes no node and only changes a value's place, layout or type.
  std::string operation;
  std::string implementation;
  Origins origins;
  /// The values that it stores, in the optimised graph, which the program keeps: the results of the node that it
  /// computes, or the value that it copies. If a fused node takes several launches, all but the last give values of
  /// its body.
  Values results;
  /// How its operands lie in memory, constants included, in the order of the node's inputs. Empty if all are dense and
  /// in their own types.
  std::vector<Layout> reads;
  /// Likewise for `results`.
  std::vector<Layout> writes;
  /// Its code, if that was generated.
  std::string source;
  int stream = 0;

  bool is_copy() const { return operation == "copy"; }
};

/// A graph made ready for one back end. It is immutable, and shared by all contexts.
class Program {
 public:
  virtual ~Program() = default;

  virtual std::vector<LaunchInfo> launches() const = 0;
  /// Where activations lie. Its steps are the positions of launches.
  virtual ArenaPlan arena() const = 0;
  /// Scratch memory outside the arena.
  virtual std::int64_t workspace_bytes() const { return 0; }
  /// The type in which it keeps an input that it changes in place. Absent means the declared one.
  virtual std::optional<DataType> stored_type(std::size_t /*input*/) const { return std::nullopt; }
};

using ProgramPtr = std::shared_ptr<const Program>;

/// Told that a launch has finished. `read` fetches its results, densely and in the types that they are stored in.
using LaunchObserver = std::function<void(std::size_t launch, const std::function<std::vector<Tensor>()>& read)>;

/// The caller's CUDA stream; absent for work that the executor finishes before it returns.
using CallerStream = std::optional<void*>;

struct MemoryCopy {
  std::byte* to;
  const std::byte* from;
  std::int64_t bytes;
};

/// The memory for a run's outputs. A device can start without those that the caller takes time to make.
struct OutputPlaces {
  /// Some may have a null pointer as yet.
  const OutputViews& known;
  /// If set, it fills those in. It must do nothing when it is called again.
  std::function<void()> complete;

  const OutputViews& all() const {
    if (complete) complete();
    return known;
  }
};

inline TensorView<const void> view_of(const Tensor& tensor) {
  return {tensor.type(), tensor.shape(), tensor.bytes().data()};
}

/// Runs its back end's programs for one thread.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual std::vector<Tensor> run(const ProgramPtr& program, Tensors inputs) = 0;
  /// The device's milliseconds for each of `iterations` warm runs.
  virtual std::vector<double> time(const ProgramPtr& program, Tensors inputs, int iterations) = 0;
  /// The milliseconds that each of the program's launches adds to a warm run.
  virtual std::vector<double> time_launches(const ProgramPtr& program, Tensors inputs) = 0;
  /// Nothing is copied for a device that works in host memory.
  virtual CopyTimes time_copies(const ProgramPtr& /*program*/, Tensors /*inputs*/) { return {}; }
  /// Runs the program one launch at a time.
  virtual void step(const ProgramPtr& program, Tensors inputs, const LaunchObserver& after_launch) = 0;

  /// Runs the program straight in the caller's memory. If it cannot, it returns false and does nothing.
  /// An output that the program makes in an input's memory must be given that memory.
  virtual bool run_in_place(const ProgramPtr& /*program*/, const InputViews& /*inputs*/,
                            const OutputPlaces& /*outputs*/, CallerStream /*stream*/) {
    return false;
  }
  /// Whether its work goes into a graph of the caller's.
  virtual bool is_capturing(CallerStream /*stream*/) { return false; }
  /// Throws if the stream is capturing. Making a program would ruin that capture.
  virtual void check_not_capturing(CallerStream /*stream*/) {}
  /// The view's elements on the host. They may be shared.
  virtual Tensor fetch(const TensorView<const void>& view, CallerStream stream);
  /// Copies a tensor to a view of its type and shape.
  virtual void deliver(const TensorView<const void>& from, const TensorView<void>& to, CallerStream stream);
  /// Waits for all that the stream has been given so far. Throws if it is capturing.
  virtual void wait_for(CallerStream /*stream*/) {}
  /// Waits for the work on callers' streams.
  virtual void wait() {}

  /// Where its programs work.
  virtual Location location() const { return Location::host; }
  /// Zeros there, which outlast any run.
  virtual std::shared_ptr<std::byte> allocate(std::int64_t bytes);
  /// Copies within such memory, and waits for that.
  virtual void copy(std::span<const MemoryCopy> copies);
};

/// What a program's kernels are chosen on.
struct TuningRequest {
  /// The inputs to time them on. Without any, only earlier choices count.
  std::optional<Tensors> samples;
  /// The open trace of a plan for a bucket. Without it, such a plan takes the cost model's favourites.
  const SizeTrace* bucket = nullptr;
};

/// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  /// Optimises the graph and prepares it to run. Tuning uses the sample inputs. The back end adds its `has_kernel` to
  /// `rewrites`, which say whether to fuse: one back end compiles both sides of a profile.
  virtual ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples, RewriteOptions rewrites) = 0;
  /// The same for a graph that may have free sizes. With those, only resize() can use the result.
  /// `hides_sizes` says that lowering has pinned some, so that similar graphs will follow.
  virtual ProgramPtr compile_for_bucket(std::unique_ptr<Graph> graph, RewriteOptions rewrites, bool hides_sizes,
                                        const TuningRequest& tuning) = 0;
  /// Such a program for the sizes of one request. It rewrites and compiles nothing.
  virtual ProgramPtr resize(const ProgramPtr& program, const SizeValues& sizes) = 0;
  /// Whether such a program must be compiled afresh, because the back end has since learnt something of the model.
  virtual bool is_outdated(const Program& /*program*/) { return false; }
  virtual std::unique_ptr<Executor> make_executor() = 0;
  /// What it would take to make these programs, and those for buckets so far, again without compiling or tuning.
  virtual KernelArchive archive(const std::vector<ProgramPtr>& /*programs*/) { return {}; }
};

/// The ONNX nodes behind some origins, for messages.
using OriginNamer = std::function<std::string(const Origins&)>;

std::unique_ptr<Backend> make_cpu_backend(const Options& options, OriginNamer namer, MemoryBudget budget = {});
/// Throws, with the reason, if the GPU cannot be used. `engine` is absent for a model that came from none.
std::unique_ptr<Backend> make_cuda_backend(const Options& options, OriginNamer namer,
                                           std::optional<KernelArchive> engine);
/// Plans for the GPU that `options.target` names, and plays those plans on the host.
std::unique_ptr<Backend> make_planning_backend(const Options& options, OriginNamer namer, MemoryBudget budget = {});

inline void log(const Options& options, LogLevel level, std::string_view message) {
  if (options.log) options.log(level, message);
}

}  // namespace inferfuse
