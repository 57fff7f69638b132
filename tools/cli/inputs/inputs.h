#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "inferfuse/model.h"
#include "tools/cli/pictures/preprocessing.h"

namespace inferfuse::cli {

/// What the command line says about the inputs.
struct InputRequest {
  /// Each --input as typed. Names and paths may both hold '=', so only the model's names can split it.
  std::vector<std::string> files;
  std::filesystem::path folder;
  /// Each --shape as typed.
  std::vector<std::string> shapes;
  std::uint64_t seed = 0;
  Preprocessing preprocessing;

  bool is_random() const { return files.empty() && folder.empty(); }
};

/// A tensor of the declared type and shape for each input: all from files, or all random. One of `optional`
/// gets a tensor only if there is a file for it. The files are added to `files_read`.
NamedTensors gather_inputs(std::span<const TensorInfo> declared, const InputRequest& request,
                           std::span<const TensorInfo> optional = {},
                           std::vector<std::filesystem::path>* files_read = nullptr);

}  // namespace inferfuse::cli
