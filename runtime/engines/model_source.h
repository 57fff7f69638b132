#pragma once

#include "runtime/engines/engine_file.h"

namespace inferfuse {

/// A parsed model, with what its engine file adds if it came from one.
struct ModelSource {
  /// For messages.
  std::string name;
  OnnxModel onnx;
  /// The caller's, with an engine's settings in the place of defaults.
  Options options;
  std::optional<KernelArchive> kernels;
  std::vector<Shape> built_shapes;
  std::vector<std::filesystem::path> files;

  Model open() &&;
};

ModelSource read_model(const std::filesystem::path& file, Options options);
ModelSource read_model(std::span<const std::byte> contents, Options options);

}  // namespace inferfuse
