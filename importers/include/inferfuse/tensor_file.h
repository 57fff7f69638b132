#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "inferfuse/tensor.h"

namespace inferfuse {

struct StoredTensor {
  /// The name that the file gives the tensor; empty if it gives none.
  std::string name;
  Tensor tensor;
};

/// Reads every tensor of a .npy, .npz or TensorProto (.pb) file.
std::vector<StoredTensor> read_tensors(const std::filesystem::path& file);

/// Writes a .npy file, whole or not at all. NumPy has no bfloat16, so that is written as float32.
void write_npy(const std::filesystem::path& file, const Tensor& tensor);

}  // namespace inferfuse
