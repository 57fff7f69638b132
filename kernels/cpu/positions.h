#pragma once

#include <span>
#include <vector>

#include "graph/tensors/layout.h"

namespace inferfuse::cpu {

/// The offsets of the positions along some axes of a layout, numbered in row-major order.
class Positions {
 public:
  Positions(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides);
  /// Along the axes from `first` to before `last`.
  Positions(const Layout& layout, std::int64_t first, std::int64_t last);

  std::int64_t count() const { return count_; }
  /// Positions come in runs of this many, evenly spaced.
  std::int64_t run_length() const { return run_.size; }
  std::int64_t run_stride() const { return run_.stride; }

  std::int64_t offset(std::int64_t number) const {
    std::int64_t total = 0;
    const Axis* axis = &run_;
    for (const Axis& next : outer_) {
      total += number % axis->size * axis->stride;
      number /= axis->size;
      axis = &next;
    }
    return total + number * axis->stride;
  }

  /// The offsets from position `first` on.
  void list(std::int64_t first, std::span<std::int64_t> offsets) const;

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;
  };

  Axis run_{1, 1};
  /// The other axes, innermost first. Those that continue each other are one, so mostly there are none.
  std::vector<Axis> outer_;
  std::int64_t count_ = 1;
};

}  // namespace inferfuse::cpu
