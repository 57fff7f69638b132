#pragma once

#include <span>

#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/launch_key.h"
#include "runtime/backends/cuda/program.h"

namespace inferfuse::cuda {

/// What a context's programs take turns to use. The GPU, the stream and the flags must outlive it.
struct Workplace {
  Gpu& gpu;
  Stream& stream;
  DeviceMemory memory;
  DeviceMemory control;
  std::byte* flags;
};

/// A program's launches with their arguments. They run as CUDA graphs, with any host tasks between them.
class BoundProgram {
 public:
  /// Takes the first `count` tasks.
  BoundProgram(const SizedProgram& sized, std::size_t count, Workplace place);

  /// The size of an arena that is enough for enqueue() with these inputs.
  static std::int64_t bytes_for(const SizedProgram& sized, const InputViews& inputs);

  const Arena& arena() const { return arena_; }
  /// Makes later runs use other sizes, or another arena. Its graphs stay, and get new arguments. It does nothing if
  /// both are as they were.
  void resize(const SizeValues& sizes, const DeviceMemory& memory);
  /// Lets go of the arena, until the next resize().
  void vacate() { place_.memory.reset(); }
  /// Keeps the inputs and outputs in the arena, as they are at first.
  void leave_callers_memory();
  /// Makes the graphs that its first run would.
  void record_graphs();
  /// Adds the tasks to the workplace's stream.
  void enqueue();
  /// These two add a whole inference to `stream`: the first as much as needs no output with a null pointer. Kernels use
  /// the caller's memory where they can, and the rest is copied. There may be no host tasks.
  void begin(const InputViews& inputs, const OutputViews& outputs, Stream& stream);
  void end(const OutputViews& outputs, Stream& stream);
  /// Adds a whole inference to a stream that is capturing.
  void capture(const InputViews& inputs, const OutputViews& outputs, Stream& stream);
  /// To be called while the GPU works on a run. If the sizes have been changing by steady steps, as a decoder's do, it
  /// gives the graphs the arguments of the next. That only saves time: the next run still checks them.
  void anticipate();

 private:
  /// Tasks `begin` to `end`: one on the host, or a run of kernels.
  struct Segment {
    std::size_t begin = 0;
    std::size_t end = 0;
    /// Made in the first run.
    Recording recording;
    /// How many launches had been made when the recording was last brought up to date.
    std::uint64_t launches_seen = 0;
  };

  /// An input or an output.
  struct Edge {
    /// Absent if it has no buffer to itself, or one that cannot move.
    std::optional<BufferId> buffer;
    /// The tasks that read or write that buffer.
    std::vector<std::size_t> users;
    /// Where the buffer lies; null for in the arena.
    std::byte* address = nullptr;
    /// Set for an output that is a constant.
    std::optional<Tensor> constant;
  };

  std::vector<Segment> divide(bool cuts) const;
  /// Those that a run with new sizes takes.
  std::vector<Segment>& for_new_sizes() { return pieces_.empty() ? segments_ : pieces_; }
  Launch bind(std::size_t task) const;
  void add_edge(const Operand& operand);
  /// Puts an edge at `address` or, given null, in the arena.
  void move(Edge& edge, std::byte* address);
  void take_inputs(const InputViews& inputs, Stream& stream);
  /// Returns the first task that needs an output with a null pointer.
  std::size_t place_outputs(const OutputViews& outputs);
  void copy_outputs(const OutputViews& outputs, Stream& stream) const;
  bool has_changed(std::size_t task);
  /// Makes the task's launch again, if it has changed.
  const Launch& refresh(std::size_t task);
  /// Does that for all of the segment's tasks, also in its recording.
  void refresh(Segment& segment);
  void record(Segment& segment);
  void replay(Segment& segment, Stream& stream);
  /// Starts a run, and decides whether it goes by the graphs.
  void rewind();
  /// Goes on with the run, for the segments that lie wholly before this task.
  void replay_until(std::size_t task, Stream& stream);

  std::shared_ptr<const CudaProgram> program_;
  Workplace place_;
  Arena arena_;
  /// One for each task, bound on first use; empty for one on the host.
  std::vector<Launch> launches_;
  std::vector<LaunchKey> keys_;
  std::vector<Segment> segments_;
  /// The same tasks in shorter graphs; empty if none would be.
  std::vector<Segment> pieces_;
  /// What is left of the run, in one of those two.
  std::span<Segment> route_;
  /// Whether the sizes or the arena have been changed since the last run began.
  bool is_resized_ = true;
  /// The inputs, then the outputs.
  std::vector<Edge> edges_;
  /// For each task, whether its buffers or sizes may have changed since its launch was made.
  std::vector<bool> is_stale_;
  std::uint64_t launches_made_ = 0;
  /// For each task, which of those its launch is.
  std::vector<std::uint64_t> serials_;
  /// Only with those do kernels ever run outside a graph, all on one stream.
  bool has_free_sizes_;
  /// How many more runs launch the kernels one by one.
  int direct_runs_ = 0;
  /// Those of the latest run, and the guess that followed it.
  SizeValues latest_sizes_;
  std::optional<SizeValues> expected_sizes_;
};

}  // namespace inferfuse::cuda
