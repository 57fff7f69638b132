#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "inferfuse/model.h"
#include "kernels/cuda/compiler.h"
#include "kernels/cuda/gpu.h"
#include "runtime/kernel_archive.h"

namespace inferfuse::cuda {

/// A kernel whose code and constants are on the GPU, and stay there as long as it lives.
struct LoadedKernel {
  Kernel kernel;
  Function function;
  std::map<Digest, DeviceMemory> constants;
  /// Why it cannot be launched after all; empty if it can. Only a library's kernel is ever refused.
  std::string refusal;
};

/// Puts code and constants on a GPU, each once however many kernels and plans use it. It is thread-safe.
class DeviceStore {
 public:
  DeviceStore(std::shared_ptr<Gpu> gpu, const DiskCache& cache, Options options,
              std::optional<KernelArchive> engine = {});

  Gpu& gpu() const { return *gpu_; }
  const Compiler& compiler() const { return compiler_; }
  /// Absent unless the model came from an engine file.
  const std::optional<KernelArchive>& engine() const { return engine_; }

  /// Compiles and packs what is missing, in parallel. A library's kernel gets the workspace that the library asks for.
  std::vector<LoadedKernel> load(std::vector<Kernel> kernels);
  /// The kernels' machine code, as an archive holds it.
  std::map<std::string, std::string> machine_code(const std::vector<const Kernel*>& kernels) const;

 private:
  /// Null if no engine has it.
  const std::string* archived_code(const Digest& identity) const;
  Function load_code(const Kernel& kernel, const Digest& identity) const;

  std::shared_ptr<Gpu> gpu_;
  Compiler compiler_;
  Options options_;
  std::optional<KernelArchive> engine_;
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<void>> resident_;
};

}  // namespace inferfuse::cuda
