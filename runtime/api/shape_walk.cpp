#include "runtime/api/shape_walk.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// A shape whose plan exists takes a few microseconds.
constexpr std::int64_t most_points = 10'000'000;

/// Dimensions that move together.
struct Coordinate {
  SizeRange range;
  std::string name;
  std::vector<std::int64_t*> dimensions;
};

std::string name_of(const TensorInfo& input, std::size_t axis) {
  const bool is_named = input.shape && axis < input.shape->size() && !(*input.shape)[axis].symbol.empty();
  return is_named ? "named " + (*input.shape)[axis].symbol : fmt::format("axis {}", axis);
}

}  // namespace

void walk_shapes(const std::vector<TensorInfo>& inputs, const std::vector<ShapeRange>& ranges,
                 const std::function<void(const std::vector<Shape>&)>& visit) {
  if (ranges.size() != inputs.size()) invalid("the model needs {} shapes, and got {}", inputs.size(), ranges.size());
  std::vector<Shape> shapes(ranges.size());
  std::vector<Coordinate> coordinates;
  Shape counts;
  std::int64_t points = 1;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    shapes[input].resize(ranges[input].size());
    for (std::size_t axis = 0; axis < ranges[input].size(); ++axis) {
      const SizeRange& range = ranges[input][axis];
      if (range.least < 0 || range.most < range.least || range.step < 1)
        invalid("input '{}': {} to {} in steps of {} is no range of sizes", inputs[input].name, range.least, range.most,
                range.step);
      const std::string name = name_of(inputs[input], axis);
      auto same = std::ranges::find_if(
          coordinates, [&](const Coordinate& each) { return each.name == name && each.range == range; });
      if (same == coordinates.end()) {
        same = coordinates.insert(same, {range, name});
        points *= counts.emplace_back(std::min((range.most - range.least) / range.step, most_points) + 1);
        if (points > most_points) invalid("the ranges hold more than {} shapes; give them steps", most_points);
      }
      same->dimensions.push_back(&shapes[input][axis]);
    }
  }

  Shape position(counts.size());
  do {
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const SizeRange& range = coordinates[i].range;
      for (std::int64_t* dimension : coordinates[i].dimensions)
        *dimension = range.least + (counts[i] - 1 - position[i]) * range.step;
    }
    visit(shapes);
  } while (next_index(position, counts));
}

}  // namespace inferfuse
