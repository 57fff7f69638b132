#pragma once

#include <optional>

#include "runtime/backend.h"
#include "runtime/cuda/device_store.h"
#include "runtime/cuda/schedule.h"

namespace inferfuse::cuda {

/// One for each task of a schedule; none for a task that runs on the host.
using ChosenKernels = std::vector<std::optional<LoadedKernel>>;

struct CudaProgram final : Program {
  Schedule schedule;
  ChosenKernels kernels;

  std::vector<LaunchInfo> launches() const override;
};

std::unique_ptr<Executor> make_cuda_executor(std::shared_ptr<Gpu> gpu);

}  // namespace inferfuse::cuda
