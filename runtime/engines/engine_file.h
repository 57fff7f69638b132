// Engine files. docs/engines.md gives the format.
#pragma once

#include "importers/onnx/model.h"
#include "inferfuse/model.h"
#include "runtime/engines/kernel_archive.h"

namespace inferfuse {

/// The options that decide what a model computes.
struct EngineSettings {
  Precision precision = Precision::fp32;
  bool fuse = true;
  std::vector<std::string> disabled_rules;
  std::vector<std::string> keep_float32;
  KernelSet kernels = KernelSet::automatic;
  std::int64_t workspace_limit = Options().workspace_limit;
};

struct Engine {
  OnnxBytes onnx;
  EngineSettings settings;
  KernelArchive kernels;
  /// As Model::built_shapes().
  std::vector<Shape> shapes;
};

/// Whether the file begins as an engine does.
bool is_engine(const importer::FileBytes& file);
/// The result's model and data are parts of the file. Throws if the file is damaged, or of a later format.
Engine read_engine(const importer::FileBytes& file);
/// Throws if a file that the model came from has changed since.
void write_engine(const std::filesystem::path& file, const Engine& engine);

}  // namespace inferfuse
