#include <algorithm>
#include <cstdlib>

#include "graph/fail.h"
#include "graph/optimise.h"
#include "kernels/cpu/families.h"
#include "runtime/cpu/executor.h"
#include "runtime/cpu/integer_products.h"
#include "runtime/cpu/schedule.h"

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
  for (const Routines* routines : supported_routines()) {
    if (wanted.empty() || wanted == routines->name) return routines;
    names.append(names.empty() ? "" : ", ").append(routines->name);
  }
  invalid("INFERFUSE_CPU_INSTRUCTIONS is '{}', and this processor has: {}", wanted, names);
}

/// Our routines are the faster wherever they use the same instructions, but oneDNN has code for more processors.
bool onednn_has_wider_code(const Routines& routines) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx")) return false;
#endif
  return &routines == supported_routines().back();
}

bool choose_onednn(const Routines& routines) {
  const std::string_view wanted = environment("INFERFUSE_CPU_ONEDNN");
  if (wanted.empty()) return has_onednn() && onednn_has_wider_code(routines);
  if (wanted == "never") return false;
  if (wanted != "always") invalid("INFERFUSE_CPU_ONEDNN is '{}'; expected always or never", wanted);
  if (!has_onednn()) invalid("INFERFUSE_CPU_ONEDNN is 'always', and this build has no oneDNN");
  return true;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Options& options, OriginNamer namer) : namer_(std::move(namer)), cores_(process_cores()) {
    const int cores = cores_->count();
    const Routines* routines = choose_routines();
    target_ = {routines, options.threads > 0 ? std::min(options.threads, cores) : cores, choose_onednn(*routines)};
    if (onednn_has_wider_code(*routines) && !has_onednn())
      log(options, LogLevel::warning, "this build has no oneDNN, and is slow on this processor without it");
    if (options.threads > cores)
      log(options, LogLevel::info, fmt::format("using {} threads, one for each available core", cores));
    log(options, LogLevel::debug,
        fmt::format("cpu: {} instructions, {} threads", target_.routines->name, target_.threads));
  }

  std::string name() const override { return "cpu"; }

  ProgramPtr compile(std::unique_ptr<Graph> graph, Tensors /*samples*/, RewriteOptions rewrites) override {
    Target target = target_;
    target.exact = compute_integer_products_in_floats(*graph, rewrites);
    optimise(*graph, rewrites);
    return make_schedule(std::move(graph), target, weights_);
  }

  std::unique_ptr<Executor> make_executor() override { return cpu::make_executor(cores_, target_.threads, namer_); }

 private:
  OriginNamer namer_;
  std::shared_ptr<Cores> cores_;
  Target target_;
  WeightStore weights_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const Options& options, OriginNamer namer) {
  return std::make_unique<cpu::CpuBackend>(options, std::move(namer));
}

}  // namespace inferfuse
