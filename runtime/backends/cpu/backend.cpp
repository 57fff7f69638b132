#include <algorithm>
#include <cstdlib>

#include "graph/rewriting/rules/match_integers.h"
#include "graph/support/fail.h"
#include "kernels/cpu/quantised_routines.h"
#include "runtime/backends/cpu/executor.h"
#include "runtime/backends/cpu/resizable.h"
#include "runtime/backends/cpu/schedule.h"
#include "runtime/backends/passes.h"

namespace inferfuse {
namespace cpu {
namespace {

std::string_view environment(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

const Routines* choose_routines() {
  const std::string_view wanted = environment("INFERFUSE_CPU_INSTRUCTIONS");
  std::string names;
  for (const Routines& routines : supported_routines()) {
    if (wanted.empty() || wanted == routines.name) return &routines;
    names.append(names.empty() ? "" : ", ").append(routines.name);
  }
  invalid("INFERFUSE_CPU_INSTRUCTIONS is '{}', and this processor has: {}", wanted, names);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Options& options, OriginNamer namer, MemoryBudget budget)
      : namer_(std::move(namer)), cores_(process_cores()), weights_(std::move(budget)) {
    const int cores = cores_->count();
    const Routines* routines = choose_routines();
    target_ = {routines, options.threads > 0 ? std::min(options.threads, cores) : cores};
    if (options.threads > cores)
      log(options, LogLevel::info, fmt::format("using {} threads, one for each available core", cores));
    log(options, LogLevel::debug,
        fmt::format("cpu: {} instructions, {} threads", target_.routines->name, target_.threads));
  }

  std::string name() const override { return "cpu"; }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors /*samples*/, RewriteOptions rewrites) override {
    const Target target = optimise_for_target(*graph, rewrites);
    return make_schedule(std::move(graph), target, weights_);
  }

  ProgramPtr compile_for_bucket(std::unique_ptr<Graph> graph, RewriteOptions rewrites, bool /*hides_sizes*/,
                                const TuningRequest& /*tuning*/) override {
    if (!graph->has_free_sizes()) return compile(std::move(graph), {}, std::move(rewrites));
    const Target target = optimise_for_target(*graph, rewrites);
    return std::make_shared<Resizable>(*graph, target, weights_);
  }

  ProgramPtr resize(const ProgramPtr& program, const SizeValues& sizes) override {
    return dynamic_cast<const Resizable&>(*program).at(sizes, weights_);
  }

  std::unique_ptr<Executor> make_executor() override {
    return cpu::make_executor(cores_, target_.threads, namer_, weights_.budget());
  }

 private:
  Target optimise_for_target(Graph& graph, const RewriteOptions& rewrites) const {
    Target target = target_;
    target.exact = rules::has_integer_convolution(graph);
    optimise(graph, cpu_passes(target.routines->quantised->steps_in_word == 4), rewrites);
    return target;
  }

  OriginNamer namer_;
  std::shared_ptr<Cores> cores_;
  Target target_;
  WeightStore weights_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const Options& options, OriginNamer namer, MemoryBudget budget) {
  return std::make_unique<cpu::CpuBackend>(options, std::move(namer), std::move(budget));
}

}  // namespace inferfuse
