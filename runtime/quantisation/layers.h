// Decides what is worth quantising, from what the back ends' kernels and fusions gain.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "importers/onnx/file/editor.h"
#include "importers/onnx/file/syntax.h"
#include "inferfuse/quantize.h"

namespace inferfuse::quantisation {

using importer::OnnxNode;

/// Who gives and who reads each value of a graph.
class Wiring {
 public:
  /// The graph must outlive it. A subgraph has the producers and the constants of the one around it too.
  explicit Wiring(const importer::OnnxGraph& graph, const Wiring* outer = nullptr);

  /// Null for an input or an initializer.
  const OnnxNode* producer(const std::string& value) const;
  const std::vector<const OnnxNode*>& readers(const std::string& value) const;
  /// An initializer or a Constant, also behind an Identity.
  std::optional<Constant> constant(const std::string& value) const;

 private:
  const Wiring* outer_;
  /// Null for an input or an initializer.
  std::map<std::string, const OnnxNode*> producers_;
  std::map<std::string, std::vector<const OnnxNode*>> readers_;
  std::map<std::string, Constant> constants_;
};

/// A Conv, MatMul or Gemm whose weights are constant, or a Gather from an embedding table.
struct Layer {
  const OnnxNode* node = nullptr;
  importer::Scope scope;
  Tensor weights;
  /// The axis of `weights` that has one entry for each filter, or for each column of the result. A table's rows count
  /// as filters.
  int filter_axis = 0;
  /// Whether `weights` are the transpose of the node's operand.
  bool is_transposed = false;
  /// If it is a shortcut, the convolution to whose result its own is added.
  const OnnxNode* main_path = nullptr;
  /// Whether it is its graph's last layer and by far the widest, as a language model's output layer is.
  bool is_head = false;

  bool is_conv() const { return node->type == "Conv"; }
  bool is_table() const { return node->type == "Gather"; }
  bool is_padded() const;
  const std::string& input() const { return node->inputs[is_table() ? 1 : 0]; }
  const std::string& weights_name() const { return node->inputs[is_table() ? 0 : 1]; }
  std::int64_t filters() const { return weights.shape()[filter_axis]; }
  /// The number of terms in each sum.
  std::int64_t depth() const { return weights.size() / filters(); }
};

/// Layers whose inputs have one scale. They are quantised together or not at all, since otherwise those inputs would
/// be stored twice.
struct Group {
  std::vector<Layer> layers;
  /// The values that are quantised.
  std::vector<std::string> sources;
  /// The nodes between those and the layers, in order. They only move elements, so they can work on the integers.
  std::vector<const OnnxNode*> movers;
  /// Whether other readers of these values take the quantised ones too, so that no float is stored.
  bool is_shared = false;
};

/// The layers that this format could hold, in subgraphs too. Those that it cannot are added to `left`.
std::vector<Layer> find_layers(const importer::OnnxGraph& graph, const Wiring& wiring, QuantizedFormat format,
                               std::vector<FloatLayer>& left, const importer::Scope& scope = {});

/// Why quantising the layer gains nothing; empty if it does. `shapes` has the input of a convolution.
std::string why_no_faster(const Layer& layer, const std::map<std::string, Shape>& shapes);

/// In the order of their first layers.
std::vector<Group> group_layers(std::vector<Layer> layers, const importer::OnnxGraph& graph, const Wiring& wiring);

}  // namespace inferfuse::quantisation
