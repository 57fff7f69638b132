// A GPU's plan without the GPU, which playing_executor.cpp runs.

#include <array>

#include "graph/support/fail.h"
#include "runtime/backends/cuda/gpu_backend.h"

namespace inferfuse::cuda {
namespace {

struct NamedTarget {
  std::string_view name;
  Target target;
};

/// The sizes are those of the T4, A100, A10, L40S and H100 SXM.
constexpr auto targets = std::to_array<NamedTarget>({
    {"sm_75", {75, 40, 64 * 1024}},
    {"sm_80", {80, 108, 164 * 1024}},
    {"sm_86", {86, 72, 100 * 1024}},
    {"sm_89", {89, 142, 100 * 1024}},
    {"sm_90", {90, 132, 228 * 1024}},
});

Target find_target(const std::string& name) {
  std::string known;
  for (const NamedTarget& entry : targets) {
    if (entry.name == name) return entry.target;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", entry.name);
  }
  invalid("there is no target '{}'; the targets are {}", name, known);
}

class PlanningBackend final : public GpuBackend {
 public:
  PlanningBackend(const Options& options, OriginNamer namer, MemoryBudget budget)
      : GpuBackend(options, std::move(namer), find_target(options.target)), budget_(std::move(budget)) {}

  std::string name() const override { return options().target + " (planned on the host)"; }

 private:
  void add_kernels(CudaProgram& program, const TuningRequest& /*tuning*/) override {
    program.adopt(load(program.first_candidates()));
  }

  std::vector<LoadedKernel> load(std::vector<Kernel> kernels) override {
    std::vector<LoadedKernel> loaded;
    loaded.reserve(kernels.size());
    for (Kernel& kernel : kernels) loaded.push_back({std::move(kernel)});
    return loaded;
  }

  std::unique_ptr<GpuExecutor> make_plain_executor() override { return make_playing_executor(budget_); }

  MemoryBudget budget_;
};

}  // namespace
}  // namespace inferfuse::cuda

std::unique_ptr<inferfuse::Backend> inferfuse::make_planning_backend(const Options& options, OriginNamer namer,
                                                                     MemoryBudget budget) {
  return std::make_unique<cuda::PlanningBackend>(options, std::move(namer), std::move(budget));
}
