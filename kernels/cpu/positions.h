#pragma once

#include <span>

#include "graph/tensors/layout.h"

namespace inferfuse::cpu {

/// The offsets of the positions along some axes of a layout, numbered in row-major order.
class Positions {
 public:
  Positions(Shape shape, Shape strides);
  /// Along the axes from `first` to before `last`.
  Positions(const Layout& layout, std::int64_t first, std::int64_t last);

  std::int64_t count() const { return count_; }
  /// Positions come in runs of this many, evenly spaced.
  std::int64_t run_length() const { return shape_.back(); }
  std::int64_t run_stride() const { return strides_.back(); }

  std::int64_t offset(std::int64_t number) const {
    std::int64_t total = 0;
    for (std::size_t axis = shape_.size() - 1; axis > 0; --axis) {
      total += number % shape_[axis] * strides_[axis];
      number /= shape_[axis];
    }
    return total + number * strides_.front();
  }

  /// The offsets from position `first` on.
  void list(std::int64_t first, std::span<std::int64_t> offsets) const;

 private:
  Shape shape_;
  Shape strides_;
  std::int64_t count_;
};

}  // namespace inferfuse::cpu
