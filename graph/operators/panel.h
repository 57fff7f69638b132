// The inner loop that the reference convolution and matrix product share.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace inferfuse {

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
