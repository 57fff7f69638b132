// What kernels tell the host.
#pragma once

#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// As in kernels/cuda/device/core.cuh.
struct Flags {
  int bad_index = 0;
  int alarm = 0;

  Flags operator|(const Flags& other) const { return {bad_index | other.bad_index, alarm | other.alarm}; }
  /// Returns whether the alarm is raised. If it is not, an index out of range makes it throw.
  bool judge() const;
};

/// Flags in the host's memory. A sound run never touches them, and reading them takes no copy and no call of the
/// driver's, so it neither waits for a stream nor spoils another thread's capture.
class HostFlags {
 public:
  explicit HostFlags(Gpu& gpu);

  /// For kernels to write to.
  std::byte* address() const { return memory_.get(); }
  /// Kernels may be running.
  bool has_alarm() const;
  /// Returns the flags and lowers them.
  Flags take();

 private:
  Flags& flags() const { return *reinterpret_cast<Flags*>(memory_.get()); }

  std::shared_ptr<std::byte> memory_;
};

}  // namespace inferfuse::cuda
