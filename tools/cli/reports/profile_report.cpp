#include "tools/cli/reports/profile_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <sstream>

#include "tools/cli/reports/gains.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/layout.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

constexpr std::string_view page =
#include "profile_page.inc"
    ;

std::string number(double value, int decimals, std::string_view unit = "") {
  return std::isfinite(value) ? fmt::format("{:.{}f}{}", value, decimals, unit) : "-";
}

void print_totals(const Profile& profile, std::ostream& out) {
  std::vector others{&profile.unfused};
  if (profile.libraries) others.push_back(&*profile.libraries);
  const auto row = [&](std::string_view heading, const auto& measure, const auto& format) {
    const auto fused = measure(profile.fused);
    out << fmt::format("{:<15}{:>12}", heading, format(fused));
    for (const TimedPlan* other : others) {
      const auto value = measure(*other);
      out << fmt::format("{:>12}{:>9}", format(value),
                         number(static_cast<double>(value) / static_cast<double>(fused), 2, "x"));
    }
    out << '\n';
  };
  out << fmt::format("\n{:>27}{:>12}{:>9}", "fused", "unfused", "ratio");
  out << (profile.libraries ? fmt::format("{:>12}{:>9}\n", "libraries", "ratio") : "\n");
  row("latency", [](const TimedPlan& plan) { return plan.milliseconds; }, format_duration);
  row("sum of kernels", [](const TimedPlan& plan) { return totals_of(plan).kernel_milliseconds; }, format_duration);
  row("launches", [](const TimedPlan& plan) { return plan.kernels.size(); }, std::identity());
  row("bytes moved", [](const TimedPlan& plan) { return totals_of(plan).bytes; }, format_bytes);
  row("peak memory", [](const TimedPlan& plan) { return totals_of(plan).peak_bytes; }, format_bytes);
  out << '\n';
}

/// Of the kernels that a fused one replaced, the first with the most operations; if there are none, itself.
const KernelDetail& main_work(const Profile& profile, const KernelGain& gain) {
  if (gain.replaced.empty()) return profile.fused.kernels[gain.position];
  const std::vector<KernelDetail>& kernels = profile.unfused.kernels;
  return kernels[std::ranges::max(gain.replaced, {}, [&](int position) { return kernels[position].operations; })];
}

/// "conv      /layer1/conv1/Conv +2": the operator and the node of the main work, and how many more nodes there are.
std::string label(const Profile& profile, const KernelGain& gain, std::size_t columns) {
  const KernelDetail& work = main_work(profile, gain);
  const std::vector<std::string>& nodes = work.onnx_nodes;
  const std::size_t count = profile.fused.kernels[gain.position].onnx_nodes.size();
  const std::string kind = fmt::format("{:<9.9} ", printable(work.operation.substr(0, work.operation.find('+'))));
  const std::string more = count > 1 ? fmt::format(" +{}", count - 1) : "";
  const std::size_t taken = std::min(columns, kind.size() + more.size());
  return kind + shortened(nodes.empty() ? "" : nodes[0], columns - taken) + more;
}

void print_kernels(const Profile& profile, std::ostream& out) {
  constexpr std::string_view columns = "{:>4} {:>8} {:>8} {:>4} {:>6}{} {:>7} {:>6} {:>5}  ";
  const auto library = [&](std::string_view text) { return profile.libraries ? fmt::format(" {:>8}", text) : ""; };
  out << '\n'
      << fmt::format(columns, "#", "us", "unfused", "from", "gain", library("library"), "TFLOP/s", "GB/s", "roof")
      << "kernel\n";
  for (const KernelGain& gain : worst_first(kernel_gains(profile))) {
    const std::string figures = fmt::format(
        columns, gain.position + 1, number(1000 * gain.milliseconds, 1), number(1000 * gain.replaced_milliseconds, 1),
        gain.replaced.size(), number(gain.gain, 2, "x"), library(number(1000 * gain.libraries_milliseconds, 1)),
        number(gain.tflops, gain.tflops < 10 ? 3 : 1),
        number(gain.gigabytes_per_second, gain.gigabytes_per_second < 100 ? 1 : 0),
        number(100 * gain.roofline_share, 0, "%"));
    out << figures << label(profile, gain, report_width - figures.size()) << '\n';
  }

  int removed = 0;
  double milliseconds = 0;
  for (std::size_t position = 0; position < profile.replaced_by.size(); ++position) {
    if (profile.replaced_by[position] >= 0) continue;
    ++removed;
    milliseconds += profile.unfused.kernel_milliseconds[position];
  }
  if (removed > 0)
    out << fmt::format(columns, "", "", number(1000 * milliseconds, 1), removed, "", library(""), "", "", "")
        << "no longer needed\n";
}

}  // namespace

void print_profile(const Overview& overview, const Profile& profile, std::ostream& out) {
  print_totals(profile, out);
  print_row(
      "outputs",
      fmt::format("differ by at most {:.2g}, which is {:.2g} of the largest value", profile.difference, profile.error),
      out);
  print_row("ceilings",
            fmt::format("{:.3g} TFLOP/s and {:.4g} GB/s, measured on this device",
                        profile.ceilings.operations_per_second / 1e12, profile.ceilings.bytes_per_second / 1e9),
            out);
  print_wrapped("sums", explain_remainder(overview), out);
  print_kernels(profile, out);
}

void print_profile_page(const Overview& overview, const Profile& profile, std::ostream& out) {
  constexpr std::string_view slot = "PROFILE_JSON";
  std::ostringstream json;
  print_profile_json(overview, profile, json);
  out << page.substr(0, page.find(slot));
  // With no '<' in it, no name can end the script element that holds it.
  for (const char character : json.view()) character == '<' ? out << "\\u003c" : out << character;
  out << page.substr(page.find(slot) + slot.size());
}

}  // namespace inferfuse::cli
