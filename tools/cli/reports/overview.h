#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// What a model is and how it ran.
struct Overview {
  std::string model;
  std::string device;
  Precision precision = Precision::fp32;
  std::int64_t node_count = 0;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The shape that each input had in the run.
  std::map<std::string, Shape> shapes;
  /// Absent where a command does not count them.
  std::optional<std::int64_t> kernel_count;
};

/// Without a count of kernels.
Overview overview_of(std::string name, const Model& model, const NamedTensors& inputs);

}  // namespace inferfuse::cli
