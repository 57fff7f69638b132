#include "runtime/quantisation/layers.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "graph/support/fail.h"
#include "runtime/quantisation/weights.h"

namespace inferfuse::quantisation {
namespace {

constexpr std::int64_t large_weights = 1 << 20;

template <class T>
T attribute(const OnnxNode& node, std::string_view name, const T& otherwise) {
  const auto found = node.attributes.find(name);
  const T* value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? *value : otherwise;
}

bool is(const OnnxNode* node, std::string_view type) {
  return node != nullptr && node->domain.empty() && node->type == type;
}

bool flag(const OnnxNode& node, std::string_view name) { return attribute<std::int64_t>(node, name, 0) != 0; }

/// A model whose output layer shares its embedding table transposes the weights for one of the two.
std::optional<Layer> match_layer(const OnnxNode& node, const Wiring& wiring, QuantizedFormat format) {
  const bool is_conv = is(&node, "Conv") || is(&node, "ConvTranspose");
  const bool is_table =
      format == QuantizedFormat::int4 && is(&node, "Gather") && attribute<std::int64_t>(node, "axis", 0) == 0;
  if (!(is_conv || is_table || is(&node, "MatMul") || is(&node, "Gemm"))) return std::nullopt;
  if (node.inputs.size() < 2 || node.outputs.size() != 1) return std::nullopt;
  Layer layer{&node};
  const OnnxNode* before = wiring.producer(layer.weights_name());
  layer.is_transposed = !is_conv && is(before, "Transpose") && !before->inputs.empty() &&
                        attribute<Shape>(*before, "perm", {1, 0}) == Shape{1, 0};
  const std::optional<Constant> weights =
      wiring.constant(layer.is_transposed ? before->inputs[0] : layer.weights_name());
  if (!weights || wiring.constant(layer.input())) return std::nullopt;
  layer.weights = weights->value();
  // Smaller tables, such as those of positions, are not worth any error.
  if (is_table && (layer.weights.size() < large_weights || !is_floating(layer.weights.type()))) return std::nullopt;
  const bool is_by_rows = is_conv || is_table || flag(node, "transB");
  layer.filter_axis = is_by_rows != layer.is_transposed ? 0 : 1;
  return layer;
}

std::string why_unfit(const Layer& layer, QuantizedFormat format) {
  const OnnxNode& node = *layer.node;
  const DataType type = layer.weights.type();
  if (node.type == "ConvTranspose") return "a transposed convolution";
  // The values in there cannot be observed, and 8 bits need their ranges.
  if (!layer.scope.empty() && format != QuantizedFormat::int4) return "in a subgraph, which only int4 takes";
  if (layer.is_conv() && format != QuantizedFormat::int8) return "a convolution, which only int8 takes";
  if (type == DataType::float16 && format != QuantizedFormat::int4) return "float16 weights, which only int4 takes";
  if (type != DataType::float32 && type != DataType::float16) return fmt::format("weights of type {}", to_string(type));
  const std::size_t rank = layer.weights.shape().size();
  if (layer.weights.size() == 0 || (layer.is_conv() ? rank < 3 : rank != 2)) return "weights that are no matrix";
  if (layer.is_table() && layer.depth() % block_size != 0)
    return fmt::format("a table whose width is no multiple of {}", block_size);
  if (flag(node, "transA") || attribute(node, "alpha", 1.0F) != 1 || attribute(node, "beta", 1.0F) != 1)
    return "a Gemm with transA, alpha or beta";
  return {};
}

bool only_moves(const OnnxNode* node) {
  if (is(node, "Resize")) {
    return attribute<std::string>(*node, "mode", "nearest") == "nearest" &&
           attribute<std::string>(*node, "coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  if (is(node, "MaxPool")) return node->outputs.size() == 1;
  const auto types = {"Concat", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"};
  return std::ranges::any_of(types, [&](const char* type) { return is(node, type); }) &&
         std::ranges::count(node->outputs, "") == 0;
}

/// Sets of values, each known by one of them.
class Partition {
 public:
  std::string find(std::string value) {
    for (auto link = parents_.find(value); link != parents_.end(); link = parents_.find(value)) {
      if (const auto next = parents_.find(link->second); next != parents_.end()) link->second = next->second;
      value = link->second;
    }
    return value;
  }

  void join(const std::string& a, const std::string& b) {
    if (find(a) != find(b)) parents_[find(a)] = find(b);
  }

 private:
  std::map<std::string, std::string> parents_;
};

/// Of two convolutions that meet in a sum, the one with the earlier input is the shortcut.
void mark_shortcuts(std::vector<Layer>& layers, const Wiring& wiring) {
  std::map<const OnnxNode*, Layer*> first_operands;
  const auto age = [&](const Layer& layer) {
    const OnnxNode* producer = wiring.producer(layer.input());
    return producer != nullptr ? producer->position : -1;
  };
  for (Layer& layer : layers) {
    const std::vector<const OnnxNode*>& readers = wiring.readers(layer.node->outputs[0]);
    if (!layer.is_conv() || readers.size() != 1 || !is(readers[0], "Add")) continue;
    if (const auto [first, is_new] = first_operands.emplace(readers[0], &layer); !is_new) {
      Layer& other = *first->second;
      if (age(layer) < age(other)) {
        layer.main_path = other.node;
      } else {
        other.main_path = layer.node;
      }
    }
  }
}

}  // namespace

Wiring::Wiring(const importer::OnnxGraph& graph, const Wiring* outer) : outer_(outer) {
  for (const importer::Declaration& input : graph.inputs) producers_[input.tensor.name] = nullptr;
  for (const auto& [name, value] : graph.initializers) {
    producers_[name] = nullptr;
    if (value) constants_.emplace(name, *value);
  }
  for (const OnnxNode& node : graph.nodes) {
    for (const std::string& input : node.inputs) readers_[input].push_back(&node);
    for (const std::string& output : node.outputs) producers_[output] = &node;
    if (node.outputs.size() != 1) continue;
    if (is(&node, "Constant") && node.attributes.contains("value")) {
      if (const auto* value = std::get_if<Constant>(&node.attributes.at("value")))
        constants_.emplace(node.outputs[0], *value);
    } else if (is(&node, "Identity") && node.inputs.size() == 1) {
      if (const std::optional<Constant> same = constant(node.inputs[0])) constants_.emplace(node.outputs[0], *same);
    }
  }
}

const OnnxNode* Wiring::producer(const std::string& value) const {
  if (producers_.contains(value)) return producers_.at(value);
  return outer_ != nullptr ? outer_->producer(value) : nullptr;
}

const std::vector<const OnnxNode*>& Wiring::readers(const std::string& value) const {
  static const std::vector<const OnnxNode*> none;
  return readers_.contains(value) ? readers_.at(value) : none;
}

std::optional<Constant> Wiring::constant(const std::string& value) const {
  if (constants_.contains(value)) return constants_.at(value);
  return outer_ != nullptr && !producers_.contains(value) ? outer_->constant(value) : std::nullopt;
}

bool Layer::is_padded() const {
  return attribute<std::string>(*node, "auto_pad", "").starts_with("SAME") ||
         std::ranges::any_of(attribute<Shape>(*node, "pads", {}), [](std::int64_t pad) { return pad != 0; });
}

std::vector<Layer> find_layers(const importer::OnnxGraph& graph, const Wiring& wiring, QuantizedFormat format,
                               std::vector<FloatLayer>& left, const importer::Scope& scope) {
  std::vector<Layer> layers;
  std::vector<Layer> nested;
  for (const OnnxNode& node : graph.nodes) {
    for (const auto& [name, value] : node.attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<const importer::OnnxGraph>>(&value);
      if (subgraph == nullptr) continue;
      importer::Scope inner = scope;
      inner.emplace_back(node.position, name);
      std::ranges::move(find_layers(**subgraph, Wiring(**subgraph, &wiring), format, left, inner),
                        std::back_inserter(nested));
    }
    std::optional<Layer> layer = match_layer(node, wiring, format);
    if (!layer) continue;
    layer->scope = scope;
    if (std::string reason = why_unfit(*layer, format); !reason.empty()) {
      left.push_back({node.name, std::move(reason)});
    } else {
      layers.push_back(*layer);
    }
  }
  const auto is_narrower = [&](const Layer& layer) {
    return layer.is_table() || 2 * layer.filters() <= layers.back().filters();
  };
  if (layers.size() > 1) layers.back().is_head = std::all_of(layers.begin(), layers.end() - 1, is_narrower);
  std::ranges::move(nested, std::back_inserter(layers));
  return layers;
}

std::string why_no_faster(const Layer& layer, const std::map<std::string, Shape>& shapes) {
  // Tensor cores take 32 bytes of a sum's terms at a time, and at least 8 filters.
  constexpr std::int64_t least_depth = 32;
  constexpr std::int64_t least_filters = 8;
  // An image's first layer and depthwise ones also have fused kernels in float.
  if (layer.is_conv() && layer.weights.shape()[1] <= 4) return "too few channels to gain";
  // With one row for each item, as in a squeeze-and-excite gate, only large weights take longer than a launch.
  const bool has_one_row = layer.is_conv() && std::ranges::all_of(shapes.at(layer.input()) | std::views::drop(2),
                                                                  [](std::int64_t size) { return size == 1; });
  if (layer.depth() < least_depth || layer.filters() < least_filters ||
      (has_one_row && layer.weights.size() < large_weights))
    return "too small to gain";
  return {};
}

std::vector<Group> group_layers(std::vector<Layer> layers, const importer::OnnxGraph& graph, const Wiring& wiring) {
  mark_shortcuts(layers, wiring);

  // A convolution's input has 8 bits from the epilogue that computes it on. A transformer's residual stream would not
  // bear that, so a matrix product's input is quantised for it alone.
  std::set<std::string> wanted;
  for (const Layer& layer : layers) {
    if (layer.is_conv()) wanted.insert(layer.input());
  }
  Partition partition;
  std::vector<const OnnxNode*> movers;
  for (const OnnxNode& node : graph.nodes | std::views::reverse) {
    const auto is_wanted = [&](const std::string& value) { return wanted.contains(value); };
    if (!only_moves(&node) || node.inputs.empty() || std::ranges::none_of(node.outputs, is_wanted)) continue;
    movers.push_back(&node);
    for (const std::string& input : std::span(node.inputs).first(node.type == "Concat" ? node.inputs.size() : 1))
      partition.join(*wanted.insert(input).first, node.outputs[0]);
    for (const std::string& output : node.outputs) partition.join(output, node.outputs[0]);
  }

  std::vector<Group> groups;
  std::map<std::pair<bool, std::string>, std::size_t> numbers;
  for (const Layer& layer : layers) {
    const std::pair key{layer.is_conv(), layer.is_conv() ? partition.find(layer.input()) : layer.input()};
    if (numbers.emplace(key, groups.size()).second) {
      groups.push_back({.is_shared = layer.is_conv()});
      if (!layer.is_conv()) groups.back().sources = {layer.input()};
    }
    groups[numbers[key]].layers.push_back(layer);
  }
  const auto group_of = [&](const std::string& value) -> Group& {
    return groups[numbers.at({true, partition.find(value)})];
  };
  for (const OnnxNode* mover : movers | std::views::reverse) {
    group_of(mover->outputs[0]).movers.push_back(mover);
    for (const std::string& output : mover->outputs) wanted.erase(output);
  }
  for (const std::string& source : wanted) group_of(source).sources.push_back(source);
  return groups;
}

}  // namespace inferfuse::quantisation
