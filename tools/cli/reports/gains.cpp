#include "tools/cli/reports/gains.h"

#include <algorithm>
#include <cmath>

namespace inferfuse::cli {

std::vector<KernelGain> kernel_gains(const Profile& profile) {
  std::vector<KernelGain> gains(profile.fused.kernels.size());
  for (int position = 0; position < std::ssize(profile.replaced_by); ++position) {
    if (profile.replaced_by[position] < 0) continue;
    KernelGain& gain = gains[profile.replaced_by[position]];
    gain.replaced.push_back(position);
    gain.replaced_milliseconds += profile.unfused.kernel_milliseconds[position];
  }
  for (std::size_t position = 0; position < profile.libraries_replaced_by.size(); ++position) {
    if (const int owner = profile.libraries_replaced_by[position]; owner >= 0)
      gains[owner].libraries_milliseconds += profile.libraries->kernel_milliseconds[position];
  }
  for (int position = 0; position < std::ssize(gains); ++position) {
    const KernelDetail& kernel = profile.fused.kernels[position];
    const auto bytes = static_cast<double>(kernel.bytes);
    const double computing = 1000 * kernel.operations / profile.ceilings.operations_per_second;
    const double moving = 1000 * bytes / profile.ceilings.bytes_per_second;
    KernelGain& gain = gains[position];
    gain.position = position;
    gain.milliseconds = profile.fused.kernel_milliseconds[position];
    const double divisor = gain.milliseconds > 0 ? gain.milliseconds : NAN;
    gain.gain = gain.replaced.empty() ? NAN : gain.replaced_milliseconds / divisor;
    gain.tflops = kernel.operations / divisor / 1e9;
    gain.gigabytes_per_second = bytes / divisor / 1e6;
    gain.roofline_milliseconds = std::max(computing, moving);
    gain.roofline_share = gain.roofline_milliseconds / divisor;
    gain.is_compute_bound = computing > moving;
  }
  return gains;
}

std::vector<KernelGain> worst_first(std::vector<KernelGain> gains) {
  std::ranges::sort(gains, {}, [](const KernelGain& gain) {
    return std::pair(gain.roofline_milliseconds - gain.milliseconds, gain.position);
  });
  return gains;
}

Totals totals_of(const TimedPlan& plan) {
  Totals totals{.peak_bytes = plan.arena_bytes + plan.workspace_bytes};
  for (const KernelDetail& kernel : plan.kernels) totals.bytes += kernel.bytes;
  for (const double milliseconds : plan.kernel_milliseconds) totals.kernel_milliseconds += milliseconds;
  return totals;
}

std::string explain_remainder(const Overview& overview) {
  if (overview.device == "cpu") {
    return "Kernels run one after another. Their sum leaves out the copying of the outputs, and is timed in other runs "
           "than the latency, so any other load on the machine shows as a difference.";
  }
  return "Kernels overlap, so each is timed by what it adds to those before it. Their sum leaves out the fixed cost of "
         "timing a run, and holds the noise of each of those differences.";
}

}  // namespace inferfuse::cli
