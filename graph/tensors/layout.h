#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// Where a tensor's elements lie in a buffer: element `i` is at `offset + sum(i[a] * strides[a])`, in elements.
struct Layout {
  DataType element = DataType::float32;
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;

  bool operator==(const Layout&) const = default;

  /// Row-major.
  static Layout dense(const TensorType& type);
  /// Axes nested as in `order`, outermost first, with the innermost padded to a multiple of `padding` elements.
  static Layout ordered(const TensorType& type, const Axes& order, std::int64_t padding = 1);

  std::int64_t rank() const { return std::ssize(shape); }
  /// Whether the elements are row-major without gaps. The offset may be anything.
  bool is_dense() const;
  /// The axes from the largest stride to the smallest.
  Axes order() const;

  /// Axis `a` of the result is axis `permutation[a]` of this.
  Layout transposed(const Axes& permutation) const;
  /// `size` elements along `axis`, from `start` on, `step` apart. The step may be negative.
  Layout sliced(std::int64_t axis, std::int64_t start, std::int64_t size, std::int64_t step = 1) const;
  /// Repeats the elements to fill `target`, as NumPy does.
  Layout broadcast(const Shape& target) const;
  /// The same elements in row-major order under another shape, if strides can express that.
  std::optional<Layout> reshaped(const Shape& target) const;
};

/// The order that makes axis 1 the innermost.
Axes channels_last(std::int64_t rank);

/// Rewrites layouts of one shape with as few axes as visit the same elements in the same order.
void coalesce(std::span<Layout> layouts);

/// Copies between two layouts of the same shape and element type.
void copy_elements(const std::byte* source, const Layout& from, std::byte* destination, const Layout& to);

/// The elements that `layout` picks out of `buffer`, as a tensor of their own.
Tensor gather_elements(const std::byte* buffer, const Layout& layout);

}  // namespace inferfuse
