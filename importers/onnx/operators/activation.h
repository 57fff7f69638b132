// The activations that other operators name in their attributes.
#pragma once

#include <optional>
#include <string_view>

#include "graph/ir/graph.h"

namespace inferfuse::importer {

struct NamedActivation {
  std::string_view name;
  Value (*apply)(Value x, double first, double second);
  /// The defaults of the parameters that it has, such as alpha and beta.
  std::optional<float> first = std::nullopt;
  std::optional<float> second = std::nullopt;
};

/// Throws if there is none of this name.
const NamedActivation& find_activation(std::string_view name);

Value leaky_relu(Value x, double alpha);
Value elu(Value x, double alpha);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softplus(Value x);
/// `x * sigmoid(alpha * x)`.
Value swish(Value x, double alpha);
Value gelu(Value x);
/// GELU's approximation by tanh.
Value fast_gelu(Value x);

}  // namespace inferfuse::importer
