// The activations that other operators name in their attributes.
#pragma once

#include "graph/ir/graph.h"

namespace inferfuse::importer {

Value leaky_relu(Value x, double alpha);
Value thresholded_relu(Value x, double alpha);
Value elu(Value x, double alpha);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softplus(Value x);
Value softsign(Value x);
Value gelu(Value x);
/// GELU's approximation by tanh.
Value fast_gelu(Value x);

}  // namespace inferfuse::importer
