// The supported ONNX operators. To add one, write its function and its row in a file of operators/.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "importers/onnx/call.h"

namespace inferfuse::importer {

constexpr int any_number = std::numeric_limits<int>::max();

struct OnnxOperator {
  /// "Conv", or outside the default domain "com.microsoft.Gelu".
  std::string_view name;
  int max_inputs = 0;
  /// The attributes that `lower` honours, between spaces; a node with any other is refused. "mode=a|b" also limits
  /// the values, and "to=TYPE" limits them to the element types that inferfuse has.
  std::string_view attributes;
  /// Adds the node's work to the graph and returns its outputs. It may leave off trailing ones that are not wanted.
  std::variant<Value (*)(Value), Value (*)(Call&), Values (*)(Call&), Bindings (*)(Call&)> lower;
  /// Older opsets gave it a meaning that is not supported.
  std::int64_t oldest_opset = 1;
};

using OperatorTable = std::span<const OnnxOperator>;

struct Topic {
  std::string_view title;
  OperatorTable operators;
};

/// Every supported operator.
std::vector<Topic> supported_operators();

/// Null if there is none.
const OnnxOperator* find_operator(std::string_view domain, std::string_view type);

/// Why the node cannot be lowered, as far as that shows without shapes.
std::optional<std::string> find_gap(const Instruction& instruction);

// Each is defined beside its functions.
OperatorTable activation_operators();
OperatorTable arithmetic_operators();
OperatorTable attention_operators();
OperatorTable constant_operators();
OperatorTable control_flow_operators();
OperatorTable convolution_operators();
OperatorTable indexing_operators();
OperatorTable linear_attention_operators();
OperatorTable loss_operators();
OperatorTable matrix_operators();
OperatorTable microsoft_operators();
OperatorTable normalization_operators();
OperatorTable packing_operators();
OperatorTable pooling_operators();
OperatorTable qlinear_operators();
OperatorTable quantization_operators();
OperatorTable random_operators();
OperatorTable recurrent_operators();
OperatorTable reduction_operators();
OperatorTable resize_operators();
OperatorTable sampling_operators();
OperatorTable selection_operators();
OperatorTable sequence_operators();
OperatorTable shape_operators();
OperatorTable signal_operators();

}  // namespace inferfuse::importer
