#pragma once

#include <map>
#include <string>
#include <string_view>

#include "kernels/cuda/codegen/disk_cache.h"
#include "kernels/cuda/kernel.h"

namespace inferfuse::cuda {

/// Turns kernels into machine code for one architecture, through a disk cache. It is thread-safe.
class Compiler {
 public:
  Compiler(int architecture, DiskCache cache);

  /// Covers the source, the headers that it includes and the options. It needs no NVRTC, so neither does an engine.
  Digest identify(const Kernel& kernel) const;
  /// For an architecture that NVRTC does not know, it gives an earlier one's PTX, which the driver compiles on loading.
  /// Throws if no usable NVRTC is installed.
  std::string compile(const Kernel& kernel) const;

 private:
  int architecture_;
  Digest environment_;
  /// By path, each covering what that header includes too.
  std::map<std::string_view, Digest> headers_;
  DiskCache cache_;
};

/// Whether an NVRTC of this version, such as "12.4", makes each wgmma of Hopper's kernels wait for the one before.
bool serialises_wgmma(const std::string& nvrtc_version);

}  // namespace inferfuse::cuda
