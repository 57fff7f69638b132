#pragma once

#include "inferfuse/model.h"
#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// Pinned memory for a few integers that the host is waiting for, such as a stage's answer. A kernel writes them
/// straight there, which takes a fraction of the time of a copy. It serves one run at a time.
class Mailbox {
 public:
  explicit Mailbox(Gpu& gpu) : gpu_(gpu) {}

  /// The outputs, with the last one moved here if it is such integers on the host.
  OutputViews divert(OutputViews outputs);
  /// Passes on what was diverted, once the run has ended.
  void deliver();

 private:
  Gpu& gpu_;
  std::shared_ptr<std::byte> memory_;
  std::span<std::byte> destination_;
};

}  // namespace inferfuse::cuda
