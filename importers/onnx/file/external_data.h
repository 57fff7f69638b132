#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "importers/onnx/file/file_bytes.h"

namespace inferfuse::importer {

/// The files beside a model that hold its weights. Each is opened once.
class ExternalData {
 public:
  /// The bytes of large weights that stay in memory. The rest is read again whenever a plan needs it.
  static constexpr std::int64_t usual_room = std::int64_t{1} << 30;

  explicit ExternalData(std::filesystem::path model, std::int64_t room = usual_room)
      : model_(std::move(model)), room_(room) {}
  /// For a model that has no folder: it gets these files and no others.
  explicit ExternalData(std::map<std::string, FileBytes> files) : files_(std::move(files)) {}

  /// Throws if `location`, or a link on its way, leads out of the model's folder or its download cache.
  const FileBytes& open(const std::string& location);
  /// Those opened so far.
  const std::map<std::string, FileBytes>& files() const { return files_; }
  /// Only the file that open() gave last.
  ExternalData latest() const;
  /// Whether a weight of this size stays in memory. If so, it takes its room.
  bool may_keep(std::int64_t bytes);

 private:
  std::filesystem::path model_;
  std::map<std::string, FileBytes> files_;
  std::string latest_;
  std::int64_t room_ = usual_room;
};

}  // namespace inferfuse::importer
