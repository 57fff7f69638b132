#include <algorithm>
#include <cstdlib>

#include "graph/fail.h"
#include "graph/optimise.h"
#include "runtime/cuda/program.h"
#include "runtime/cuda/tuner.h"
#include "runtime/rewrite_options.h"

namespace inferfuse::cuda {
namespace {

Target target_for(const Gpu& gpu, Precision precision) {
  Target target = gpu.target();
  if (precision == Precision::fp16) target.narrow = DataType::float16;
  if (precision == Precision::bf16) target.narrow = DataType::bfloat16;
  target.tf32 = precision == Precision::tf32;
  if (const char* breadth = std::getenv("INFERFUSE_TUNING_BREADTH")) {
    target.breadth = static_cast<int>(std::clamp(std::strtol(breadth, nullptr, 10), 1L, 10000L));
  }
  return target;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Options& options, OriginNamer namer)
      : options_(options),
        namer_(std::move(namer)),
        gpu_(Gpu::open(options.device_index)),
        target_(target_for(*gpu_, options.precision)),
        cache_(DiskCache::standard()),
        store_(gpu_, cache_, options) {}

  std::string name() const override { return fmt::format("cuda:{} ({})", options_.device_index, gpu_->name()); }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors samples) override {
    RewriteOptions rewrites = rewrite_options(options_, namer_);
    rewrites.has_kernel = [&](const Graph& body) { return choose_family(body, target_).family != nullptr; };
    optimise(*graph, rewrites);

    auto program = std::make_shared<CudaProgram>();
    program->schedule = make_schedule(*graph, target_);
    report_host_tasks(program->schedule);
    // Two tunings at once would disturb each other's timings.
    const std::scoped_lock lock(tuning_mutex_);
    program->kernels = choose_kernels(program->schedule, samples, {target_, store_, cache_, options_});
    return program;
  }

  std::unique_ptr<Executor> make_executor() override { return make_cuda_executor(gpu_); }

 private:
  void report_host_tasks(const Schedule& schedule) const {
    std::string list;
    for (const Task& task : schedule.tasks) {
      if (task.runs_on_host())
        list += fmt::format("\n  {} ({}): {}", namer_(task.origins), task.operation, task.choice.reasons);
    }
    if (list.empty()) return;
    if (!options_.fallback) unsupported("fallback is off, and these nodes would run on the host:{}", list);
    log(options_, LogLevel::warning, "these nodes run on the host:" + list);
  }

  Options options_;
  OriginNamer namer_;
  std::shared_ptr<Gpu> gpu_;
  Target target_;
  DiskCache cache_;
  DeviceStore store_;
  std::mutex tuning_mutex_;
};

}  // namespace

std::vector<LaunchInfo> CudaProgram::launches() const {
  std::vector<LaunchInfo> list;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const Task& task = schedule.tasks[i];
    const std::optional<LoadedKernel>& loaded = kernels[i];
    list.push_back(
        {task.operation, loaded ? loaded->kernel.name() : "host (" + task.choice.reasons + ')', task.origins});
  }
  return list;
}

}  // namespace inferfuse::cuda

std::unique_ptr<inferfuse::Backend> inferfuse::make_cuda_backend(const Options& options, OriginNamer namer) {
  return std::make_unique<cuda::CudaBackend>(options, std::move(namer));
}
