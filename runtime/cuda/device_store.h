#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "inferfuse/model.h"
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/gpu.h"

namespace inferfuse::cuda {

/// A kernel whose code and constants are on the GPU, and stay there as long as it lives.
struct LoadedKernel {
  Kernel kernel;
  Function function;
  std::map<Digest, DeviceMemory> constants;
};

/// Puts code and constants on a GPU, each once however many kernels and plans use it. It is thread-safe.
class DeviceStore {
 public:
  DeviceStore(std::shared_ptr<Gpu> gpu, const DiskCache& cache, Options options);

  Gpu& gpu() const { return *gpu_; }
  const Compiler& compiler() const { return compiler_; }

  /// Compiles and packs what is missing, in parallel.
  std::vector<LoadedKernel> load(std::vector<Kernel> kernels);

 private:
  std::shared_ptr<Gpu> gpu_;
  Compiler compiler_;
  Options options_;
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<void>> resident_;
};

}  // namespace inferfuse::cuda
