#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "importers/onnx/file/editor.h"
#include "runtime/quantisation/layers.h"
#include "runtime/quantisation/statistics.h"
#include "runtime/quantisation/weights.h"

namespace inferfuse::quantisation {

/// A group of layers on its way to fewer bits. It sees the samples, then chooses its scales, and can then be written
/// into any number of copies of the model.
class CodedGroup {
 public:
  CodedGroup(Group group, QuantizedFormat format) : group_(std::move(group)), format_(format) {}

  const Group& group() const { return group_; }
  /// Adds the values that observe() needs.
  void list_observed(std::map<std::string, DataType>& values) const;
  void observe(const NamedTensors& values);
  void choose_ranges();
  /// Lets its shortcuts share their sums with the main paths that are in `other`, where that costs little accuracy.
  /// Both must have their ranges.
  void tie_shortcuts(CodedGroup& other);
  void encode(int threads);
  /// Shared groups must be written first, since they rewire the readers of their values, layers included.
  void write(importer::OnnxEditor& editor, const Wiring& wiring) const;

 private:
  /// There is nothing to learn from a table's indices, and a subgraph's values cannot be seen.
  bool is_observed() const;
  void smooth(std::vector<Filters>& layers);
  void write_8_bits(importer::OnnxEditor& editor, const Wiring& wiring) const;

  Group group_;
  QuantizedFormat format_;

  /// By the name of a layer's input.
  std::map<std::string, Channels> inputs_;
  /// Of a shared group's sources.
  Histogram histogram_;
  /// By the name of a shortcut's result.
  std::map<std::string, Histogram> shortcuts_;

  Range range_;
  std::map<std::string, Range> shortcut_ranges_;
  /// The weights' scales of the layers that share their sums.
  std::map<const OnnxNode*, std::vector<float>> tied_scales_;
  /// What each column of the input is multiplied by before it is quantised. The weights undo it.
  std::optional<Tensor> smoothing_;
  std::vector<CodedWeights> weights_;
};

}  // namespace inferfuse::quantisation
