#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "importers/onnx/file/editor.h"
#include "inferfuse/quantize.h"

namespace inferfuse::quantisation {

/// Positions in Samples.
using Picks = std::vector<std::size_t>;

/// Runs variants of a model on samples, on the CPU.
struct Trials {
  /// Stands for the model in messages.
  std::string name;
  const Samples& samples;
  int threads = 0;
  decltype(QuantizeOptions::progress) progress;
  /// Those of the original model. A variant that does not use one no longer has it.
  std::set<std::string> optional_inputs;

  /// Reports progress, and lets the caller give up.
  void tell(std::string_view task, std::size_t done, std::size_t total) const;
  /// Hands each sample's values to `use`. Any value of the main graph may be among `values`.
  void run(importer::OnnxEditor model, const std::map<std::string, DataType>& values, const Picks& picks,
           const std::function<void(const NamedTensors&)>& use) const;
  /// The shapes of some values for the first sample. Most models need not compute anything for that.
  std::map<std::string, Shape> shapes_of(importer::OnnxEditor model, const std::vector<std::string>& values) const;
};

}  // namespace inferfuse::quantisation
