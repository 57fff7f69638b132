#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inferfuse/model.h"
#include "tools/cli/pictures/preprocessing.h"

namespace inferfuse::cli {

/// Reads files and works out which input each tensor is for. It never goes by their order: two inputs of one shape
/// could swap unnoticed.
class InputFiles {
 public:
  /// `needed` must outlive this object.
  InputFiles(std::span<const TensorInfo> needed, std::span<const TensorInfo> optional, Preprocessing preprocessing);

  /// Reads "[NAME=]FILE".
  void add_argument(std::string_view argument);
  /// Reads NAME.npy for each input that has no tensor yet. Only an optional input's may be absent.
  void add_folder(const std::filesystem::path& folder);

  /// Reads a file that holds all the needed inputs, and returns them.
  NamedTensors read_sample(const std::filesystem::path& file);

  bool has_picture() const { return has_picture_; }
  const std::vector<std::filesystem::path>& read() const { return read_; }
  /// Throws if a needed input has no tensor.
  NamedTensors all_inputs() const;

 private:
  /// `named` is null if the user did not say which input the file is for.
  void add_file(const std::filesystem::path& file, const TensorInfo* named);
  void add_tensor(const Tensor& tensor, const TensorInfo& input, const std::filesystem::path& file);
  const TensorInfo& infer_input(const std::filesystem::path& file, std::string_view stored_name) const;

  std::span<const TensorInfo> needed_;
  /// The needed ones, and then the optional ones.
  std::vector<TensorInfo> inputs_;
  Preprocessing preprocessing_;
  NamedTensors tensors_;
  std::vector<std::filesystem::path> read_;
  bool has_picture_ = false;
};

}  // namespace inferfuse::cli
