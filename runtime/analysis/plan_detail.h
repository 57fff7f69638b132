#pragma once

#include "inferfuse/analysis.h"
#include "runtime/analysis/subject.h"

namespace inferfuse {

/// Compiles a stage, and appends its kernels and its arena to `plan`.
ProgramPtr compile_into(PlanDetail& plan, const Subject& subject, StageWork& stage);

KernelInfo summarise(const LaunchInfo& launch, const Subject& subject);

}  // namespace inferfuse
