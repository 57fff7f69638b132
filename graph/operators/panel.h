// What the reference convolution and matrix product share.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "graph/ir/operator.h"
#include "graph/tensors/element.h"

namespace inferfuse {

/// A product's first input in float64, less its zero point if it has one.
inline Tensor centred_left(Tensors inputs) {
  Tensor x = inputs[0].cast(DataType::float64);
  if (inputs.size() < 3) return x;
  const double zero = to_doubles(inputs[2])[0];
  Tensor centred(DataType::float64, x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) centred.elements<double>()[i] = x.elements<double>()[i] - zero;
  return centred;
}

/// Adds a product's bias, if it has one, to its float64 sums. Their `axis` counts the filters.
inline Tensor with_bias(Tensor sums, Tensors inputs, std::size_t axis) {
  if (inputs.size() < 4) return sums;
  const std::vector<double> biases = to_doubles(inputs[3]);
  const std::int64_t stride = element_count(std::span(sums.shape()).subspan(axis + 1));
  for (std::int64_t i = 0; double& sum : sums.elements<double>()) sum += biases[i++ / stride % std::ssize(biases)];
  return sums;
}

/// Few enough columns for their sums to stay in registers.
constexpr std::int64_t panel_width = 16;

/// One row of a panel, which is a matrix of `panel_width` columns.
template <class T>
using PanelRow = std::array<T, panel_width>;

/// The product of a row vector and a panel with as many rows as the vector has elements.
template <class T>
PanelRow<T> multiply_panel(const T* vector, std::span<const PanelRow<T>> panel) {
  PanelRow<T> sums{};
  for (const PanelRow<T>& row : panel) {
    const T factor = *vector++;
#pragma GCC unroll 16
    for (std::int64_t column = 0; column < panel_width; ++column) sums[column] += factor * row[column];
  }
  return sums;
}

}  // namespace inferfuse
