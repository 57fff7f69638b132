#pragma once

#include <functional>

#include "graph/tensors/shape.h"
#include "inferfuse/model.h"

namespace inferfuse {

/// The inputs' shapes at the points of some ranges. Context::warm_up_range says which dimensions move together.
class ShapeGrid {
 public:
  using Visit = std::function<void(const std::vector<Shape>&)>;
  /// Gives equal numbers to shapes that are served alike.
  using Probe = std::function<std::size_t(const std::vector<Shape>&)>;

  ShapeGrid(const std::vector<TensorInfo>& inputs, const std::vector<ShapeRange>& ranges);

  /// Visits every point, from the largest to the smallest.
  void walk(const Visit& visit) const;
  /// For work that is too slow for every point. It halves the boxes whose largest and smallest points differ, the large
  /// boxes first, and stops after `most` probes.
  void bisect(const Probe& probe, std::size_t most) const;

 private:
  /// A position counts the steps down from the largest size.
  std::vector<Shape> shapes_at(const Shape& position) const;

  std::vector<ShapeRange> ranges_;
  /// For each dimension of each input, the axis of the grid that it follows.
  std::vector<Axes> axes_;
  Shape counts_;
};

}  // namespace inferfuse
