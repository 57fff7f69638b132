#pragma once

#include <array>

#include "runtime/backends/cuda/arena.h"
#include "tools/benchmarks/layers/layer_list.h"

namespace inferfuse::benchmark {

struct Lap {
  /// Of one launch; 0 if the side has no kernel for the layer.
  double microseconds = 0;
  std::array<char, 96> kernel{};
};

struct Outcome {
  Lap ours;
  Lap theirs;
  /// The largest difference between their answers, over the largest magnitude.
  double difference = 0;
};

/// One side's candidates for a layer, on the GPU and with their operands.
class Entrant {
 public:
  /// `lead` is the side in whose order of axes both fill and read their tensors.
  Entrant(const Side& side, const Side& lead, std::vector<cuda::Kernel> candidates, cuda::DeviceStore& store,
          cuda::Stream& stream);

  bool has_kernel() const { return !candidates_.empty(); }
  std::int64_t workspace_bytes() const;
  /// Times each candidate, keeps the fastest, and returns its milliseconds.
  double tune(std::byte* workspace);
  /// The chosen kernel, so many times in a row.
  cuda::Recording chain(int length) const { return chain(candidates_.at(0), length); }
  std::string kernel_name() const { return candidates_.at(0).kernel.name(); }
  Tensor answer() const;

 private:
  cuda::Recording chain(const cuda::LoadedKernel& kernel, int length) const;

  const Side& side_;
  const Side& lead_;
  cuda::Stream& stream_;
  std::vector<cuda::LoadedKernel> candidates_;
  cuda::DeviceMemory memory_;
  cuda::Arena arena_;
};

/// Ours against the libraries' on one layer. Making it compiles; only `race` needs the GPU to itself.
class Contest {
 public:
  Contest(const ListedLayer& layer, cuda::DeviceStore& store, cuda::Stream& stream);

  std::int64_t workspace_bytes() const { return std::max(ours_.workspace_bytes(), theirs_.workspace_bytes()); }
  void race(std::byte* workspace);
  /// Compares the answers that the race has left.
  Outcome outcome() const;

 private:
  cuda::Stream& stream_;
  Entrant ours_;
  Entrant theirs_;
  Outcome outcome_;
};

/// The bytes that a large copy reads and writes in a second.
double measure_bandwidth(cuda::Gpu& gpu);

}  // namespace inferfuse::benchmark
