// Finds the layers that must stay in float for the error to be within its limit.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/quantisation/coded_group.h"
#include "runtime/quantisation/error_meter.h"
#include "runtime/quantisation/trials.h"

namespace inferfuse::quantisation {

struct SampleSplit {
  explicit SampleSplit(std::size_t count);

  Picks calibration;
  Picks held_out;
};

using Choice = std::vector<const CodedGroup*>;

/// The float model, and what to compare with it.
struct Comparison {
  const Trials& trials;
  const OnnxModel& original;
  std::map<std::string, DataType> values;
  /// The model with only these groups quantised.
  std::function<importer::OnnxEditor(std::span<const CodedGroup* const>)> variant;
};

/// The model's outputs, and the parts of those that are concatenations: beside a detector's boxes, errors in its
/// scores would not show.
std::map<std::string, DataType> measured_values(const OnnxModel& original, const Wiring& wiring);

struct Fit {
  std::size_t count = 0;
  OutputError worst;
};

/// How many of the first groups can be quantised, and their error on the held-out samples. Unless all can, it first
/// sorts them from the least sensitive to the most. Throws if none can.
Fit fit_error_limit(Choice& groups, const Comparison& comparison, const SampleSplit& samples, double limit);

}  // namespace inferfuse::quantisation
