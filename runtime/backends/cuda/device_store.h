#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "inferfuse/model.h"
#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/gpu.h"
#include "runtime/engines/kernel_archive.h"

namespace inferfuse::cuda {

/// A kernel whose code and constants are on the GPU, and stay there as long as it lives.
struct LoadedKernel {
  Kernel kernel;
  Function function;
  std::map<Digest, DeviceMemory> constants;
  /// Why it cannot be launched after all; empty if it can. Only a library's kernel or one on trial is ever refused.
  std::string refusal;
};

/// The kernels that are loaded only to be timed. They are compiled in batches, which is sooner.
struct OnTrial {
  /// By a kernel's position, how many of its task and family are expected to be faster.
  std::map<std::size_t, int> ranks;
  /// They are compiled by rank. Once the process has spent so much processor time on that, those that have not been
  /// begun are refused, but for the favourites.
  int seconds = 0;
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
  std::vector<LoadedKernel> load(std::vector<Kernel> kernels, const OnTrial& on_trial = {});
  /// Gives kernels that were on trial code of their own, which is what a later start finds in the cache.
  void end_trial(std::span<LoadedKernel* const> winners);
  /// The kernels' machine code, as an archive holds it.
  std::map<std::string, std::string> machine_code(const std::vector<const Kernel*>& kernels) const;

 private:
  /// A batch's functions, or a constant. The first thread to need it fills it in, and holds up only those that need it
  /// too.
  struct Slot {
    std::mutex mutex;
    std::atomic<bool> is_filled = false;
    std::shared_ptr<void> object;

    void fill(const std::function<std::shared_ptr<void>()>& make);
  };

  class Loading;

  std::shared_ptr<Slot> slot_for(const Digest& key);
  /// Null if no engine has it.
  const std::string* archived_code(const Digest& identity) const;
  std::vector<Function> load_code(const Batch& batch, const Kernel& whole, const Digest& identity) const;

  std::shared_ptr<Gpu> gpu_;
  Compiler compiler_;
  Options options_;
  std::optional<KernelArchive> engine_;
  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<Slot>> resident_;
};

}  // namespace inferfuse::cuda
