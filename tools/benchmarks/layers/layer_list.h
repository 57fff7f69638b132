// The layers to time. Listing them needs no GPU.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "inferfuse/model.h"
#include "runtime/backends/cuda/schedule.h"

namespace inferfuse::benchmark {

/// A layer in the layouts that one set of kernels gives it within its model.
struct Side {
  cuda::Target target;
  /// It has one task.
  cuda::Schedule schedule;
};

struct ListedLayer {
  /// Empty for a square product.
  std::string model;
  std::int64_t batch = 0;
  Precision precision = Precision::fp32;
  std::string description;
  double operations = 0;
  double bytes = 0;
  Side ours;
  Side theirs;
};

/// Each distinct convolution and matrix product of the model, with its epilogue and at each precision.
std::vector<ListedLayer> layers_of(const std::filesystem::path& file, const std::vector<Precision>& precisions,
                                   const cuda::Target& gpu);

/// The product of two matrices of `side` by `side`.
ListedLayer square_product(std::int64_t side, Precision precision, const cuda::Target& gpu);

/// Numbers between -1 and 1 that `narrowest` can hold. A GPU draws less power on zeros, and so runs faster.
Tensor noise(const TensorType& type, DataType narrowest);

}  // namespace inferfuse::benchmark
