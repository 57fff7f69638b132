#include "importers/onnx/operator_table.h"

#include <algorithm>
#include <unordered_map>

#include "graph/support/fail.h"
#include "importers/onnx/bytecode.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/file/narrow_type.h"
#include "importers/onnx/limits.h"

namespace inferfuse::importer {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return words;
}

std::string qualified_name(std::string_view domain, std::string_view type) {
  return domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type);
}

/// The value, if it is not among `choices`. One of the wrong kind is left for Call to report as invalid.
std::optional<std::string> find_unsupported_value(const Attribute& value, std::string_view choices) {
  const auto* number = std::get_if<std::int64_t>(&value);
  if (choices.starts_with("TYPE")) {
    if (number == nullptr || *number <= 0 || find_element_type(*number)) return std::nullopt;
    if (choices == "TYPE|NARROW" && find_narrow_type(*number) != nullptr) return std::nullopt;
    return element_type_name(*number);
  }
  std::vector<std::string> words;
  if (number != nullptr) words.push_back(std::to_string(*number));
  if (const auto* text = std::get_if<std::string>(&value)) words.push_back(*text);
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) words = *texts;
  const std::vector<std::string_view> accepted = split(choices, '|');
  for (const std::string& word : words) {
    if (std::ranges::find(accepted, word) == accepted.end()) return word;
  }
  return std::nullopt;
}

std::optional<std::string> find_attribute_gap(const OnnxOperator& op, std::string_view name, const Attribute& value) {
  if (const auto* unreadable = std::get_if<UnsupportedValue>(&value)) return unreadable->reason;
  for (const std::string_view entry : split(op.attributes, ' ')) {
    const std::size_t equals = entry.find('=');
    if (entry.substr(0, equals) != name) continue;
    if (equals == std::string_view::npos) return std::nullopt;
    const std::optional<std::string> word = find_unsupported_value(value, entry.substr(equals + 1));
    return word ? std::optional(fmt::format("{}={}", name, *word)) : std::nullopt;
  }
  return fmt::format("the attribute '{}'", name);
}

}  // namespace

std::vector<Topic> supported_operators() {
  return {
      {"Activations", activation_operators()},
      {"Arithmetic and logic", arithmetic_operators()},
      {"Attention", attention_operators()},
      {"Constants", constant_operators()},
      {"Control flow", control_flow_operators()},
      {"Convolution", convolution_operators()},
      {"Indexing", indexing_operators()},
      {"Linear attention", linear_attention_operators()},
      {"Losses", loss_operators()},
      {"Matrices", matrix_operators()},
      {"Normalisation", normalization_operators()},
      {"ONNX Runtime's extensions", microsoft_operators()},
      {"ONNX Runtime's QOperator format", qlinear_operators()},
      {"Packed codes", packing_operators()},
      {"Pooling", pooling_operators()},
      {"Quantisation", quantization_operators()},
      {"Random numbers", random_operators()},
      {"Recurrent layers", recurrent_operators()},
      {"Reductions", reduction_operators()},
      {"Resizing", resize_operators()},
      {"Sampling", sampling_operators()},
      {"Selection", selection_operators()},
      {"Sequences and optionals", sequence_operators()},
      {"Shapes", shape_operators()},
      {"Signals", signal_operators()},
  };
}

const OnnxOperator* find_operator(std::string_view domain, std::string_view type) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const OnnxOperator*> operators;
    for (const Topic& topic : supported_operators()) {
      for (const OnnxOperator& op : topic.operators) operators[op.name] = &op;
    }
    return operators;
  }();
  const auto entry = by_name.find(qualified_name(domain, type));
  return entry != by_name.end() ? entry->second : nullptr;
}

std::optional<std::string> find_gap(const Instruction& instruction) {
  const OnnxNode& node = *instruction.node;
  const OnnxOperator* op = instruction.op;
  if (op == nullptr) return qualified_name(node.domain, node.type);
  if (!node.overload.empty()) return fmt::format("{} with the overload '{}'", op->name, node.overload);
  // Other domains have had only one version, and some exporters leave out its import.
  const bool known_version = node.domain.empty()
                                 ? instruction.opset >= op->oldest_opset && instruction.opset <= newest_opset
                                 : instruction.opset <= 1;
  if (!known_version) return fmt::format("{} of opset {}", op->name, instruction.opset);
  for (const auto& [name, value] : instruction.attributes) {
    if (const auto gap = find_attribute_gap(*op, name, *value)) return fmt::format("{} with {}", op->name, *gap);
  }
  return std::nullopt;
}

}  // namespace inferfuse::importer
