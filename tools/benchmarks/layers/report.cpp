#include "tools/benchmarks/layers/report.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

namespace inferfuse::benchmark {
namespace {

struct PrecisionFacts {
  const char* name;
  /// How far two right answers may lie apart, as a share of the largest magnitude.
  double tolerance;
};

PrecisionFacts facts_of(Precision precision) {
  constexpr auto table =
      std::to_array<PrecisionFacts>({{"fp32", 1e-4}, {"tf32", 5e-3}, {"fp16", 5e-3}, {"bf16", 4e-2}});
  return table.at(static_cast<std::size_t>(precision));
}

struct Mean {
  double logarithms = 0;
  int count = 0;
  int wins = 0;

  void add(double ratio) {
    logarithms += std::log(ratio);
    ++count;
    wins += ratio > 1 ? 1 : 0;
  }
};

double best_time(const Outcome& outcome) {
  return std::min(outcome.ours.microseconds, outcome.theirs.microseconds > 0 ? outcome.theirs.microseconds : INFINITY);
}

}  // namespace

bool print_report(const std::vector<ListedLayer>& layers, const std::vector<std::optional<Outcome>>& outcomes,
                  double bytes_per_second) {
  // The most operations in a microsecond that any kernel reached.
  std::map<Precision, double> peaks;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    double& peak = peaks[layers[i].precision];
    if (outcomes[i]) peak = std::max(peak, layers[i].operations / best_time(*outcomes[i]));
  }

  bool is_complete = true;
  std::string heading;
  std::map<std::tuple<Precision, std::int64_t, std::string>, Mean> means;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const ListedLayer& layer = layers[i];
    const PrecisionFacts facts = facts_of(layer.precision);
    const std::string title =
        layer.model.empty() ? "Square products" : fmt::format("{} in {}", layer.model, facts.name);
    if (title != heading) {
      heading = title;
      fmt::print("\n{:<56}{:>9}{:>9}{:>7}{:>10}  Kernels\n", title, "Ours", "Library", "Gain", "Roofline");
    }
    fmt::print("{:<56}", layer.model.empty() ? layer.description + " in " + facts.name : layer.description);
    if (!outcomes[i] || outcomes[i]->theirs.microseconds == 0) {
      is_complete = false;
      fmt::print("{}\n", outcomes[i] ? fmt::format("{:>9.2f}  no library has a kernel", outcomes[i]->ours.microseconds)
                                     : "   failed");
      continue;
    }
    const auto& [ours, theirs, difference] = *outcomes[i];
    const double gain = theirs.microseconds / ours.microseconds;
    const double roofline = std::max(layer.operations / peaks[layer.precision], 1e6 * layer.bytes / bytes_per_second);
    const bool agrees = difference <= facts.tolerance;
    fmt::print("{:>9.2f}{:>9.2f}{:>6.2f}x{:>10.2f}  {}; {}{}\n", ours.microseconds, theirs.microseconds, gain, roofline,
               ours.kernel.data(), theirs.kernel.data(),
               agrees ? "" : fmt::format("; THEY DIFFER by {:.2g}", difference));
    is_complete = is_complete && agrees;
    if (layer.model.empty() || !agrees) continue;
    for (const std::string& group : {layer.model, std::string()})
      means[{layer.precision, layer.batch, group}].add(gain);
  }

  fmt::print("\nTimes are in microseconds. The roofline takes {:.0f} GB/s", bytes_per_second / 1e9);
  for (const auto& [precision, peak] : peaks)
    fmt::print(", {:.0f} TFLOP/s in {}", peak / 1e6, facts_of(precision).name);
  fmt::print(".\n\n{:<40}{:>7}{:>14}\n", "Geometric means", "Gain", "Layers won");
  for (const auto& [key, mean] : means) {
    const auto& [precision, batch, model] = key;
    const std::string group =
        model.empty() ? fmt::format("{} at batch {}", facts_of(precision).name, batch) : "  " + model;
    fmt::print("{:<40}{:>6.2f}x{:>14}\n", group, std::exp(mean.logarithms / mean.count),
               fmt::format("{} of {}", mean.wins, mean.count));
  }
  return is_complete;
}

}  // namespace inferfuse::benchmark
