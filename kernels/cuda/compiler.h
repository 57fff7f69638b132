#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/disk_cache.h"
#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// Turns kernels into machine code for one architecture, through a disk cache. It is thread-safe.
class Compiler {
 public:
  /// Throws if no usable NVRTC is installed.
  Compiler(int architecture, DiskCache cache);

  /// Covers the source, the headers that it includes, the options and the compiler's version.
  Digest identify(const Kernel& kernel) const;
  std::string compile(const Kernel& kernel) const;

 private:
  std::vector<std::string> options_;
  Digest environment_;
  /// By path, each covering what that header includes too.
  std::map<std::string_view, Digest> headers_;
  DiskCache cache_;
};

}  // namespace inferfuse::cuda
