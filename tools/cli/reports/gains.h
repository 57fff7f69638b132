// The figures that every form of a profile derives from the measurements.
#pragma once

#include <string>
#include <vector>

#include "inferfuse/analysis.h"
#include "tools/cli/reports/overview.h"

namespace inferfuse::cli {

/// A rate or a ratio is NaN where the kernel's time is not above zero, as overlap and noise can make it.
struct KernelGain {
  /// Among the fused kernels.
  int position = 0;
  double milliseconds = 0;
  /// The positions of the unfused kernels whose work it took over, and their time.
  std::vector<int> replaced;
  double replaced_milliseconds = 0;
  /// Their time over its own.
  double gain = 0;
  double tflops = 0;
  double gigabytes_per_second = 0;
  /// The least time that the ceilings allow, and that over the kernel's time.
  double roofline_milliseconds = 0;
  double roofline_share = 0;
  bool is_compute_bound = false;
  /// The time of the libraries' side for the same work, if the profile has that side.
  double libraries_milliseconds = 0;
};

/// One for each fused kernel, in the order of launch.
std::vector<KernelGain> kernel_gains(const Profile& profile);
/// Puts first the kernel that takes the most time beyond its roofline.
std::vector<KernelGain> worst_first(std::vector<KernelGain> gains);

struct Totals {
  std::int64_t bytes = 0;
  /// The arena and the workspace.
  std::int64_t peak_bytes = 0;
  double kernel_milliseconds = 0;
};

Totals totals_of(const TimedPlan& plan);

/// Why the kernels' times do not add up to exactly the latency on this device.
std::string explain_remainder(const Overview& overview);

}  // namespace inferfuse::cli
