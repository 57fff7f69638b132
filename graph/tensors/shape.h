#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/tensors/size.h"
#include "inferfuse/tensor.h"

namespace inferfuse {

/// Axis numbers, counted from 0.
using Axes = std::vector<std::int64_t>;

/// The type of a value in a graph, whose dimensions may follow the model's input shapes.
struct SizedType {
  DataType element = DataType::float32;
  Sizes shape;

  bool operator==(const SizedType&) const = default;
};

/// The type of a tensor in memory.
struct TensorType {
  DataType element = DataType::float32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
  operator SizedType() const { return {element, shape}; }  // NOLINT(google-explicit-constructor)
};

inline TensorType type_of(const Tensor& tensor) { return {tensor.type(), tensor.shape()}; }

/// "float32[1,3,224,224]".
std::string to_string(const TensorType& type);
std::string to_string(const SizedType& type);

/// The product of the dimensions. Throws if one is negative or the product is beyond any memory.
std::int64_t element_count(std::span<const std::int64_t> shape);
Size element_count(std::span<const Size> shape);
std::int64_t byte_count(const TensorType& type);

/// The shape that NumPy's broadcasting gives. Throws if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Sizes broadcast_shapes(const Sizes& a, const Sizes& b);

/// 0, 1, ..., rank - 1.
Axes all_axes(std::int64_t rank);
/// `values[axes[0]], values[axes[1]], ...`
Shape select_axes(const Shape& values, const Axes& axes);
Sizes select_axes(const Sizes& values, const Axes& axes);
Axes invert_permutation(const Axes& permutation);

/// Steps `index` to the next position of `shape` in row-major order. Returns false after the last.
bool next_index(std::span<std::int64_t> index, std::span<const std::int64_t> shape);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace inferfuse
