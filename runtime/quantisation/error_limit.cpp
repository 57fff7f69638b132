#include "runtime/quantisation/error_limit.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "graph/support/fail.h"

namespace inferfuse::quantisation {
namespace {

/// The float model's outputs are kept in memory for so many samples.
constexpr std::size_t most_compared = 32;
/// These run once for each group.
constexpr std::size_t most_for_ranking = 3;

/// What the original model gives for some samples.
struct Reference {
  Picks picks;
  std::vector<NamedTensors> outputs;
};

/// `count` of the picks, evenly spread, since a folder's files may be sorted by kind.
Picks spread(const Picks& picks, std::size_t count) {
  Picks some(std::min(count, picks.size()));
  for (std::size_t i = 0; i < some.size(); ++i) some[i] = picks[(i + 1) * picks.size() / some.size() - 1];
  return some;
}

/// It runs the model in its own opset, so a mistake in raising that would count as an error.
Reference reference_for(const Comparison& comparison, Picks picks) {
  Reference reference{std::move(picks)};
  comparison.trials.run(importer::OnnxEditor(comparison.original), comparison.values, reference.picks,
                        [&](const NamedTensors& outputs) {
                          reference.outputs.push_back(outputs);
                          comparison.trials.tell("running in float", reference.outputs.size(), reference.picks.size());
                        });
  return reference;
}

OutputError measure(const Comparison& comparison, std::span<const CodedGroup* const> chosen, const Reference& reference,
                    std::string_view task = {}) {
  ErrorMeter meter;
  std::size_t done = 0;
  comparison.trials.run(comparison.variant(chosen), comparison.values, reference.picks,
                        [&](const NamedTensors& outputs) {
                          meter.add(outputs, reference.outputs[done++]);
                          if (!task.empty()) comparison.trials.tell(task, done, reference.picks.size());
                        });
  return meter.worst();
}

/// The calibration samples that suffer most when all are quantised. Often a few, such as pictures of little
/// contrast, make most of the error.
Reference hardest_samples(const Comparison& comparison, const Choice& all, const Picks& calibration) {
  const Reference pool = reference_for(comparison, spread(calibration, most_compared));
  std::multimap<double, std::size_t, std::greater<>> by_error;
  comparison.trials.run(comparison.variant(all), comparison.values, pool.picks, [&](const NamedTensors& outputs) {
    ErrorMeter meter;
    meter.add(outputs, pool.outputs[by_error.size()]);
    by_error.emplace(meter.worst().error, by_error.size());
    comparison.trials.tell("measuring", by_error.size(), pool.picks.size());
  });
  Reference hardest;
  for (const auto& [error, number] : by_error) {
    if (hardest.picks.size() == most_for_ranking) break;
    hardest.picks.push_back(pool.picks[number]);
    hardest.outputs.push_back(pool.outputs[number]);
  }
  return hardest;
}

/// Puts first the groups that do the least harm on their own.
void rank(const Comparison& comparison, Choice& chosen, const Picks& calibration) {
  const Reference reference = hardest_samples(comparison, chosen, calibration);
  std::map<const CodedGroup*, double> errors;
  for (const CodedGroup* group : chosen) {
    comparison.trials.tell("ranking layers", errors.size(), chosen.size());
    errors.emplace(group, measure(comparison, {&group, 1}, reference).error);
  }
  comparison.trials.tell("ranking layers", chosen.size(), chosen.size());
  std::ranges::stable_sort(chosen, {}, [&](const CodedGroup* group) { return errors.at(group); });
}

}  // namespace

SampleSplit::SampleSplit(std::size_t count) {
  Picks all(count);
  std::iota(all.begin(), all.end(), 0);
  held_out = spread(all, std::clamp<std::size_t>(count / 4, 1, most_compared));
  std::ranges::set_difference(all, held_out, std::back_inserter(calibration));
}

std::map<std::string, DataType> measured_values(const OnnxModel& original, const Wiring& wiring) {
  std::map<std::string, DataType> values;
  for (const DeclaredTensor& output : original.outputs()) {
    values[output.name] = output.type;
    const OnnxNode* producer = wiring.producer(output.name);
    if (producer == nullptr || producer->type != "Concat" || !producer->domain.empty()) continue;
    for (const std::string& part : producer->inputs) {
      if (wiring.producer(part) != nullptr) values[part] = output.type;
    }
  }
  return values;
}

Fit fit_error_limit(Choice& groups, const Comparison& comparison, const SampleSplit& samples, double limit) {
  const Reference reference = reference_for(comparison, samples.held_out);
  const auto with_first = [&](std::size_t count) {
    return Fit{count, measure(comparison, std::span(groups).first(count), reference, "measuring")};
  };
  Fit bad = with_first(groups.size());
  if (bad.worst.error <= limit) return bad;
  if (groups.size() > 1) rank(comparison, groups, samples.calibration);
  // The error need not grow with every group, but the count that is taken has been measured.
  Fit good;
  while (bad.count - good.count > 1) {
    const Fit middle = with_first(std::midpoint(good.count, bad.count));
    (middle.worst.error <= limit ? good : bad) = middle;
  }
  if (good.count == 0) {
    failed("{}: even its least sensitive layer gives an error of {:.3g} in '{}', and the limit is {}",
           comparison.trials.name, bad.worst.error, bad.worst.output, limit);
  }
  return good;
}

}  // namespace inferfuse::quantisation
