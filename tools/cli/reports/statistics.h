#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// In milliseconds. Percentiles interpolate between neighbours, as NumPy's do.
struct Latency {
  std::int64_t iterations = 0;
  double min = 0;
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p99 = 0;
};

Latency summarise_latency(std::vector<double> milliseconds);

struct Benchmark {
  /// From inputs on the device to outputs on the device, in one context.
  Latency latency;
  CopyTimes copies;
  /// The rest is from host memory to host memory, with this many contexts at work.
  int contexts = 1;
  Latency end_to_end;
  double inferences_per_second = 0;
};

/// The minimum, maximum and mean leave NaNs out, and are NaN if nothing else is left.
struct ValueSummary {
  double min = 0;
  double max = 0;
  double mean = 0;
  std::int64_t nan_count = 0;
};

ValueSummary summarise_values(const Tensor& tensor);

/// The number of classes if the tensor looks like a classifier's scores, else 0. Scores are floats of shape
/// [classes] or [batch,classes]; further axes of size 1 may follow the batch.
std::int64_t class_count(const Tensor& tensor);

/// Whether what has the form of class scores is more likely a signal, such as audio: it is long, and its length is
/// free in the model or is that of an input.
bool is_signal(const Tensor& output, const TensorInfo& declared, const NamedTensors& inputs);

/// The positions of the `count` highest scores, highest first. A tie goes to the lower position; NaNs are left out.
std::vector<std::int64_t> top_classes(std::span<const double> scores, std::int64_t count);

}  // namespace inferfuse::cli
