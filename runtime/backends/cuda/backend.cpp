#include <algorithm>
#include <cstdlib>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "runtime/backends/cuda/gpu_backend.h"
#include "runtime/backends/cuda/tuner.h"
#include "runtime/plans/recent.h"

namespace inferfuse::cuda {
namespace {

/// A range has many buckets, so each tries fewer tilings than a single shape does.
constexpr int bucket_breadth = 8;

Target for_tuning(const Schedule& schedule, Target target) {
  if (!target.is_tuned) target.breadth = bucket_breadth;
  const char* chosen = std::getenv("INFERFUSE_TUNING_BREADTH");
  target.breadth = chosen != nullptr ? static_cast<int>(std::clamp(std::strtol(chosen, nullptr, 10), 1L, 10000L))
                                     : affordable_breadth(schedule, target);
  return target;
}

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(const std::shared_ptr<Gpu>& gpu, const Options& options, OriginNamer namer,
              std::optional<KernelArchive> engine)
      : GpuBackend(options, std::move(namer), gpu->target(), engine && engine->has_own_nans),
        gpu_(gpu),
        cache_(DiskCache::standard()),
        store_(gpu_, cache_, options, std::move(engine)) {
    // Without NVRTC a GPU is of use only to an engine that was built for it.
    if (store_.engine() && store_.engine()->gpu == gpu_->name()) return;
    const std::string version = nvrtc::version();
    if (gpu_->target().is_hopper() && options.kernels != KernelSet::portable && serialises_wgmma(version)) {
      log(options, LogLevel::warning,
          fmt::format("NVRTC {} makes this GPU's tensor cores wait after each instruction; 12.9 and later do not",
                      version));
    }
  }

  std::string name() const override { return fmt::format("cuda:{} ({})", options().device_index, gpu_->name()); }

 private:
  void add_kernels(CudaProgram& program, const TuningRequest& tuning) override {
    if (!program.target.is_tuned && tuning.bucket == nullptr) {
      program.adopt(load(program.first_candidates()));
      return;
    }
    choose_for(program, tuning);
    if (program.target.is_tuned) return;
    for (const std::optional<LoadedKernel>& loaded : program.kernels) {
      if (loaded) keep_code(*loaded);
    }
  }

  std::vector<LoadedKernel> load(std::vector<Kernel> kernels) override {
    std::vector<LoadedKernel> all = store_.load(std::move(kernels));
    for (const LoadedKernel& loaded : all) keep_code(loaded);
    return all;
  }

  void choose_for(CudaProgram& program, const TuningRequest& tuning) {
    const Target target = for_tuning(program.schedule, program.target);
    // Two tunings at once would disturb each other's timings. What only follows earlier choices need not wait.
    std::unique_lock turn(tuning_mutex_, std::defer_lock);
    if (tuning.samples) turn.lock();
    std::map<std::string, std::string> known = choices();
    program.kernels = choose_kernels(program.schedule, tuning, {target, store_, cache_, options(), known, namer()});
    const std::scoped_lock lock(kept_mutex_);
    known.merge(choices_);
    choices_ = std::move(known);
  }

  std::map<std::string, std::string> choices() {
    const std::scoped_lock lock(kept_mutex_);
    return choices_;
  }

  std::unique_ptr<GpuExecutor> make_plain_executor() override {
    return make_cuda_executor(gpu_, options().memory_limit > 0);
  }

  KernelArchive archive_kernels(const std::vector<ProgramPtr>& programs) override {
    const std::vector<LoadedKernel> kept = [&] {
      const std::scoped_lock lock(kept_mutex_);
      return kept_.items();
    }();
    std::vector<const Kernel*> kernels;
    kernels.reserve(kept.size());
    for (const LoadedKernel& loaded : kept) kernels.push_back(&loaded.kernel);
    for (const ProgramPtr& program : programs) {
      for (const std::optional<LoadedKernel>& loaded : dynamic_cast<const CudaProgram&>(*program).kernels) {
        if (loaded) kernels.push_back(&loaded->kernel);
      }
    }
    KernelArchive result{gpu_->name(), store_.machine_code(kernels), choices()};
    // The shapes of the model's own engine need not have run.
    if (const std::optional<KernelArchive>& engine = store_.engine(); engine && engine->gpu == result.gpu) {
      result.code.insert(engine->code.begin(), engine->code.end());
      result.choices.insert(engine->choices.begin(), engine->choices.end());
      result.plans = engine->plans;
    }
    return result;
  }

  /// Keeps a bucket's kernel loaded for later plans, when its own plan and constants have gone.
  void keep_code(const LoadedKernel& loaded) {
    const std::scoped_lock lock(kept_mutex_);
    kept_.find_or_make(loaded.function.handle.get(), [&] {
      return LoadedKernel{{loaded.kernel.family, loaded.kernel.variant, loaded.kernel.source}, loaded.function};
    });
  }

  std::shared_ptr<Gpu> gpu_;
  DiskCache cache_;
  DeviceStore store_;
  Turn tuning_mutex_;
  /// For the two members after it.
  std::mutex kept_mutex_;
  std::map<std::string, std::string> choices_;
  Recent<const void*, LoadedKernel> kept_{1024};
};

}  // namespace

}  // namespace inferfuse::cuda

std::unique_ptr<inferfuse::Backend> inferfuse::make_cuda_backend(const Options& options, OriginNamer namer,
                                                                 std::optional<KernelArchive> engine) {
  return std::make_unique<cuda::CudaBackend>(cuda::Gpu::open(options.device_index, options.memory_limit), options,
                                             std::move(namer), std::move(engine));
}
