#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "importers/onnx/file/mapped_file.h"

namespace inferfuse::importer {

/// The files beside a model that hold its weights. Each is mapped once.
class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}
  /// For a model that has no folder: it gets these files and no others.
  explicit ExternalData(std::map<std::string, MappedFile> files) : files_(std::move(files)) {}

  /// Throws if `location`, or a link on its way, leads out of the model's folder.
  const MappedFile& open(const std::string& location);
  /// Those opened so far.
  const std::map<std::string, MappedFile>& files() const { return files_; }

 private:
  std::filesystem::path model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace inferfuse::importer
