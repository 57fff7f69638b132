#include "runtime/quantisation/coded_group.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "runtime/quantisation/smoothing.h"
#include "runtime/quantisation/tied_scales.h"

namespace inferfuse::quantisation {
namespace {

using importer::OnnxEditor;

/// FLOAT8E4M3FN in TensorProto.DataType.
constexpr int e4m3 = 17;

bool is_symmetric(Range range) { return range.low == -range.high; }

/// The scale at which 8-bit integers cover the range.
float integer_scale(Range range) {
  return is_symmetric(range) ? scale_for(range.magnitude(), largest_int8) : scale_for(range.high - range.low, 255);
}

Filters filters_of(const Layer& layer) {
  return with_context([&] { return fmt::format("node '{}'", layer.node->name); },
                      [&] { return Filters(layer.weights, layer.filter_axis); });
}

/// A scale and a zero point in a model, and the nodes that use them.
class Steps {
 public:
  Steps(OnnxEditor& editor, const std::string& name, Range range, bool is_fp8) : editor_(editor) {
    const bool is_signed = is_fp8 || is_symmetric(range);
    const float scale = is_fp8 ? scale_for(range.magnitude(), largest_e4m3) : integer_scale(range);
    const Tensor zero =
        make_tensor(is_signed ? DataType::int8 : DataType::uint8, {}, {is_signed ? 0 : std::round(-range.low / scale)});
    scale_ = editor.add_initializer(name + "_scale", make_tensor(DataType::float32, {}, {scale}));
    zero_ = editor.add_initializer(name + "_zero_point", zero, is_fp8 ? e4m3 : 0);
  }

  std::string quantise(const std::string& value) const {
    return editor_.add_node(value + "_quantized", "QuantizeLinear", {value, scale_, zero_});
  }
  std::string dequantise(const std::string& name, const std::string& codes) const {
    return editor_.add_node(name + "_dequantized", "DequantizeLinear", {codes, scale_, zero_});
  }

 private:
  OnnxEditor& editor_;
  std::string scale_;
  std::string zero_;
};

void rewire_readers(OnnxEditor& editor, const Wiring& wiring, const std::string& value, const std::string& other) {
  for (const OnnxNode* reader : wiring.readers(value)) {
    for (int index = 0; index < std::ssize(reader->inputs); ++index) {
      if (reader->inputs[index] == value) editor.set_input(reader->position, index, other);
    }
  }
}

/// The axis of the filters in the node's own second input.
int stored_axis(const Layer& layer) { return layer.is_transposed ? 1 - layer.filter_axis : layer.filter_axis; }

/// The codes and the scales, which a table and an output layer with the same weights store once.
OnnxEditor::Names add_blocks(OnnxEditor& editor, const Layer& layer, const CodedWeights& weights) {
  return {editor.share_initializer(layer.weights_name() + "_quantized", weights.codes),
          editor.share_initializer(layer.weights_name() + "_scale", weights.scales)};
}

void write_table(OnnxEditor& editor, const Layer& layer, const CodedWeights& weights) {
  const OnnxEditor::Names blocks = add_blocks(editor, layer, weights);
  const std::string shape =
      editor.add_initializer(layer.weights_name() + "_rows", make_integers({2}, {layer.filters(), -1}));
  const auto by_rows = [&](const std::string& name) {
    return editor.add_node(name + "_by_rows", "Reshape", {name, shape});
  };
  // GatherBlockQuantized gives zeros for an index outside the table, so a Gather of the rows' numbers checks it first.
  Tensor numbers(DataType::int32, {layer.filters()});
  std::iota(numbers.elements<std::int32_t>().begin(), numbers.elements<std::int32_t>().end(), 0);
  const std::string rows =
      editor.add_node(layer.node->name + "/rows", "Gather",
                      {editor.share_initializer(layer.weights_name() + "_numbers", numbers), layer.input()});
  editor.redefine_node(layer.node->position, "com.microsoft.GatherBlockQuantized",
                       {by_rows(blocks[0]), rows, by_rows(blocks[1])}, {{"bits", 8}, {"block_size", block_size}});
}

void write_product(OnnxEditor& editor, const Layer& layer, const CodedWeights& weights) {
  const OnnxNode& node = *layer.node;
  const OnnxEditor::Names blocks = add_blocks(editor, layer, weights);
  const OnnxEditor::Names inputs{layer.input(), blocks[0], blocks[1]};
  // Level 4 lets a CPU round each block of the input to int8.
  const OnnxEditor::Attributes attributes{{"K", layer.depth()},
                                          {"N", layer.filters()},
                                          {"bits", layer.is_head ? 8 : 4},
                                          {"block_size", block_size},
                                          {"accuracy_level", 4}};
  const std::string type = "com.microsoft.MatMulNBits";
  if (node.inputs.size() > 2 && !node.inputs[2].empty()) {
    const std::string product = editor.add_node(node.name + "/MatMulNBits", type, inputs, attributes);
    editor.redefine_node(node.position, "Add", {product, node.inputs[2]});
  } else {
    editor.redefine_node(node.position, type, inputs, attributes);
  }
}

}  // namespace

bool CodedGroup::is_observed() const {
  return std::ranges::all_of(group_.layers,
                             [](const Layer& layer) { return !layer.is_table() && layer.scope.empty(); });
}

void CodedGroup::list_observed(std::map<std::string, DataType>& values) const {
  if (!is_observed()) return;
  const DataType type = group_.layers[0].weights.type();
  for (const std::string& source : group_.sources) values[source] = type;
  for (const Layer& layer : group_.layers) {
    values[layer.input()] = type;
    if (layer.main_path != nullptr) values[layer.node->outputs[0]] = type;
  }
}

void CodedGroup::observe(const NamedTensors& values) {
  if (!is_observed()) return;
  const auto look_at = [&](const std::string& name, const auto& add) {
    with_context([&] { return fmt::format("the value '{}'", name); },
                 [&] { add(values.at(name).cast(DataType::float32)); });
  };
  for (const std::string& source : group_.sources) {
    if (group_.is_shared) look_at(source, [&](const Tensor& x) { histogram_.add(x.elements<float>()); });
  }
  std::set<std::string> seen;
  for (const Layer& layer : group_.layers) {
    const auto add_input = [&](const Tensor& x) {
      inputs_[layer.input()].add(x, layer.is_conv() ? 1 : x.shape().size() - 1);
    };
    if (seen.insert(layer.input()).second) look_at(layer.input(), add_input);
    const std::string& result = layer.node->outputs[0];
    if (layer.main_path != nullptr)
      look_at(result, [&](const Tensor& x) { shortcuts_[result].add(x.elements<float>()); });
  }
}

void CodedGroup::choose_ranges() {
  if (!group_.is_shared) return;
  // Kernels pad with 0, so a padded convolution multiplies in 8 bits only if that is the zero point.
  range_ = histogram_.best_range(std::ranges::any_of(group_.layers, &Layer::is_padded));
  for (const auto& [result, histogram] : shortcuts_) shortcut_ranges_[result] = histogram.best_range(false);
}

void CodedGroup::tie_shortcuts(CodedGroup& other) {
  // One product takes inputs of one type, without zero points.
  const bool are_unsigned = range_.low == 0 && other.range_.low == 0;
  const bool are_symmetric = is_symmetric(range_) && is_symmetric(other.range_);
  if (!are_unsigned && !are_symmetric) return;
  for (const Layer& shortcut : group_.layers) {
    const auto main_path = std::ranges::find(other.group_.layers, shortcut.main_path, &Layer::node);
    if (main_path == other.group_.layers.end()) continue;
    const Channels& input = inputs_.at(shortcut.input());
    const Channels& main_input = other.inputs_.at(main_path->input());
    const auto is_plain = [](const Layer& layer, const Channels& channels) {
      return layer.weights.shape().size() <= 4 && layer.weights.shape()[1] == std::ssize(channels.squares);
    };
    if (!is_plain(shortcut, input) || !is_plain(*main_path, main_input) || shortcut.filters() != main_path->filters())
      continue;
    const std::string& result = shortcut.node->outputs[0];
    const auto scales = tie_scales({Summand{filters_of(shortcut), input, integer_scale(range_)},
                                    Summand{filters_of(*main_path), main_input, integer_scale(other.range_)}},
                                   integer_scale(shortcut_ranges_.at(result)));
    if (!scales) continue;
    tied_scales_[shortcut.node] = scales->front();
    other.tied_scales_[main_path->node] = scales->back();
    shortcut_ranges_.erase(result);
  }
}

void CodedGroup::encode(int threads) {
  std::vector<Filters> layers;
  std::ranges::transform(group_.layers, std::back_inserter(layers), filters_of);
  if (!group_.is_shared) {
    // Fp8 has less need of it, but ONNX Runtime fails on a Clip that leads straight to its QuantizeLinear.
    if (format_ != QuantizedFormat::int4) smooth(layers);
    // A transformer depends on its outliers, so nothing is clipped.
    for (const Range& range : inputs_[group_.sources[0]].ranges)
      range_ = {std::min(range_.low, range.low), std::max(range_.high, range.high)};
  }

  for (std::size_t number = 0; number < layers.size(); ++number) {
    const Layer& layer = group_.layers[number];
    const Channels& input = inputs_[layer.input()];
    if (format_ == QuantizedFormat::int4) {
      // The head's errors reach the logits undamped, and a table's reach every layer, so these keep 8 bits.
      const auto [codes, scales] = layer.is_head || layer.is_table() ? to_int8_blocks(layers[number])
                                                                     : to_int4(layers[number], input.squares, threads);
      weights_.push_back({codes, scales.cast(layer.weights.type())});
    } else if (format_ == QuantizedFormat::fp8) {
      weights_.push_back(to_fp8(layers[number], stored_axis(layer)));
    } else if (layer.is_conv()) {
      const auto [codes, scales] =
          to_int8(layers[number], 0, input, layer.depth() / layer.weights.shape()[1], tied_scales_[layer.node]);
      weights_.push_back({codes.reshaped(layer.weights.shape()), scales});
    } else {
      weights_.push_back(to_int8(layers[number], stored_axis(layer), input, 1));
    }
  }
}

void CodedGroup::smooth(std::vector<Filters>& layers) {
  Channels& input = inputs_.at(group_.sources[0]);
  const std::vector<float> factors = smoothing_factors(input, layers, format_ == QuantizedFormat::int8);
  smoothing_ = make_tensor(DataType::float32, {std::ssize(factors)}, {factors.begin(), factors.end()});
  input.scale(factors);
  for (Filters& filters : layers) {
    for (std::int64_t filter = 0; filter < filters.rows; ++filter)
      std::ranges::transform(filters.row(filter), factors, filters.row(filter).begin(), std::divides());
  }
}

void CodedGroup::write(OnnxEditor& editor, const Wiring& wiring) const {
  if (format_ == QuantizedFormat::int4) {
    for (std::size_t number = 0; number < weights_.size(); ++number) {
      const Layer& layer = group_.layers[number];
      editor.work_in(layer.scope);
      (layer.is_table() ? write_table : write_product)(editor, layer, weights_[number]);
    }
    editor.work_in({});
  } else {
    write_8_bits(editor, wiring);
  }
}

// The float nodes all stay. Those that lose their readers go when the model is tidied.
void CodedGroup::write_8_bits(OnnxEditor& editor, const Wiring& wiring) const {
  const bool is_fp8 = format_ == QuantizedFormat::fp8;
  const Steps steps(editor, group_.sources[0], range_, is_fp8);
  std::map<std::string, std::string> codes;
  for (const std::string& source : group_.sources) {
    codes[source] = steps.quantise(
        smoothing_ ? editor.add_node(source + "_smoothed", "Mul",
                                     {source, editor.add_initializer(source + "_smoothing", *smoothing_)})
                   : source);
  }
  for (const OnnxNode* mover : group_.movers) {
    OnnxEditor::Names inputs = mover->inputs;
    for (std::string& input : inputs) input = codes.contains(input) ? codes[input] : input;
    const OnnxEditor::Names outputs = editor.copy_node(mover->position, inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index) codes[mover->outputs[index]] = outputs[index];
  }
  std::map<std::string, std::string> dequantised;
  for (const auto& [value, code] : codes) {
    dequantised[value] = steps.dequantise(value, code);
    if (group_.is_shared && wiring.producer(value) != nullptr)
      rewire_readers(editor, wiring, value, dequantised[value]);
  }

  for (std::size_t number = 0; number < weights_.size(); ++number) {
    const Layer& layer = group_.layers[number];
    const auto& [weights, scales] = weights_[number];
    const std::string& name = layer.weights_name();
    const int element = is_fp8 ? e4m3 : 0;
    const OnnxEditor::Names inputs{
        editor.add_initializer(name + "_quantized", weights, element), editor.add_initializer(name + "_scale", scales),
        editor.add_initializer(name + "_zero_point", Tensor(DataType::int8, scales.shape()), element)};
    editor.set_input(layer.node->position, 0, dequantised.at(layer.input()));
    editor.set_input(
        layer.node->position, 1,
        editor.add_node(name + "_dequantized", "DequantizeLinear", inputs, {{"axis", stored_axis(layer)}}));
  }
  for (const auto& [result, range] : shortcut_ranges_) {
    const Steps own(editor, result, range, false);
    rewire_readers(editor, wiring, result, own.dequantise(result, own.quantise(result)));
  }
}

}  // namespace inferfuse::quantisation
