#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/disk_cache.h"
#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// Turns kernels into machine code for one architecture, through a disk cache. It is thread-safe.
class Compiler {
 public:
  /// Throws if no usable NVRTC is installed.
  Compiler(int architecture, DiskCache cache);

  /// Covers the source, the skeletons, the options and the compiler's version.
  Digest identify(const Kernel& kernel) const { return environment_.then(kernel.source); }
  std::string compile(const Kernel& kernel) const;

 private:
  std::vector<std::string> options_;
  Digest environment_;
  DiskCache cache_;
};

}  // namespace inferfuse::cuda
