#pragma once

#include "runtime/backends/cuda/device_store.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::cuda {

/// A control block holds the flags that kernels raise and, after it, the counters of each stream.
constexpr std::int64_t control_bytes = arena_alignment + max_streams * max_counters * sizeof(int);
/// Makes a new control block ready for use.
void clear_control(Stream& stream, std::byte* control);

/// A schedule's buffers in one block of device memory.
class Arena {
 public:
  /// The size of the block: the buffers, and a control block.
  static std::int64_t bytes_for(const Schedule& schedule, const SizeValues& value_of = {}) {
    return value_of(schedule.arena.bytes) + control_bytes;
  }

  /// All arguments must outlive it. Without `control` it uses the block's own. Given `flags`, kernels raise those in
  /// place of the control block's.
  Arena(const Schedule& schedule, std::byte* memory, Gpu& gpu, Stream& stream, std::byte* control = nullptr,
        SizeValues sizes = {}, std::byte* flags = nullptr);

  const SizeValues& sizes() const { return sizes_; }
  /// Lays all buffers out afresh in a block, which has no control block of its own.
  void resize(const SizeValues& sizes, std::byte* memory);

  /// Puts a buffer elsewhere or, given null, back in the block. Returns whether its address has changed.
  bool move(BufferId buffer, std::byte* address);
  std::byte* start_of(BufferId buffer) const { return starts_[buffer]; }
  /// The address of the operand's first element.
  std::byte* address_of(const Operand& operand) const;

  /// Launches task number `position` of the schedule with `kernel`.
  Launch bind(const LoadedKernel& kernel, std::size_t position, const StreamOrder& order = {}) const;

  /// Copies the inputs in.
  void begin_run(Tensors inputs) const;
  /// Copies the outputs out, unless the control block's flags show an index out of range.
  std::vector<Tensor> end_run() const;
  std::vector<Tensor> read_outputs() const;
  /// Runs a task that has no kernel by its reference evaluation.
  void run_on_host(const Task& task) const;

  /// Converts the tensor to the operand's type.
  void write(const Operand& operand, const Tensor& tensor) const;
  Tensor read(const Operand& operand) const;

 private:
  std::byte* start_of(const Operand& operand) const;
  /// Downloads all from the operand's first address to its last. Returns that, and the operand's layout in it.
  std::pair<Tensor, Layout> read_range(const Operand& operand) const;

  const Schedule& schedule_;
  SizeValues sizes_;
  std::byte* memory_;
  std::byte* control_;
  std::byte* flags_;
  /// For each buffer.
  std::vector<std::byte*> starts_;
  Gpu& gpu_;
  Stream& stream_;
  bool dependent_launch_;
};

}  // namespace inferfuse::cuda
