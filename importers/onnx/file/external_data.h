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

  /// Throws if `location`, or a link on its way, leads out of the model's folder.
  const MappedFile& open(const std::string& location);

 private:
  std::filesystem::path model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace inferfuse::importer
