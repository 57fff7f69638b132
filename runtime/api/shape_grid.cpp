#include "runtime/api/shape_grid.h"

#include <algorithm>
#include <deque>
#include <map>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// A shape whose plan exists takes a few microseconds.
constexpr std::int64_t most_points = 10'000'000;

/// Dimensions that move together.
struct Coordinate {
  SizeRange range;
  std::string name;
};

std::string name_of(const TensorInfo& input, std::size_t axis) {
  const bool is_named = input.shape && axis < input.shape->size() && !(*input.shape)[axis].symbol.empty();
  return is_named ? "named " + (*input.shape)[axis].symbol : fmt::format("axis {}", axis);
}

}  // namespace

ShapeGrid::ShapeGrid(const std::vector<TensorInfo>& inputs, const std::vector<ShapeRange>& ranges)
    : ranges_(ranges), axes_(ranges.size()) {
  if (ranges.size() != inputs.size()) invalid("the model needs {} shapes, and got {}", inputs.size(), ranges.size());
  std::vector<Coordinate> coordinates;
  std::int64_t points = 1;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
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
        points *= counts_.emplace_back(std::min((range.most - range.least) / range.step, most_points) + 1);
        if (points > most_points) invalid("the ranges hold more than {} shapes; give them steps", most_points);
      }
      axes_[input].push_back(same - coordinates.begin());
    }
  }
}

std::vector<Shape> ShapeGrid::shapes_at(const Shape& position) const {
  std::vector<Shape> shapes(ranges_.size());
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    for (const std::int64_t axis : axes_[input]) {
      const SizeRange& range = ranges_[input][shapes[input].size()];
      shapes[input].push_back(range.least + (counts_[axis] - 1 - position[axis]) * range.step);
    }
  }
  return shapes;
}

void ShapeGrid::walk(const Visit& visit) const {
  Shape position(counts_.size());
  do {
    visit(shapes_at(position));
  } while (next_index(position, counts_));
}

void ShapeGrid::bisect(const Probe& probe, std::size_t most) const {
  std::map<Shape, std::size_t> known;
  const auto at = [&](const Shape& position) {
    const auto found = known.find(position);
    return found != known.end() ? found->second : known.emplace(position, probe(shapes_at(position))).first->second;
  };
  Shape end = counts_;
  for (std::int64_t& last : end) --last;
  for (std::deque<std::pair<Shape, Shape>> boxes{{Shape(end.size()), end}}; !boxes.empty() && known.size() < most;
       boxes.pop_front()) {
    const auto& [first, last] = boxes.front();
    if (const std::size_t largest = at(first); largest == at(last)) continue;
    const std::int64_t axis =
        std::ranges::max(all_axes(std::ssize(end)), {},
                         [&box = boxes.front()](std::int64_t each) { return box.second[each] - box.first[each]; });
    const std::int64_t middle = (first[axis] + last[axis]) / 2;
    boxes.emplace_back(first, last).second[axis] = middle;
    boxes.emplace_back(first, last).first[axis] = middle + 1;
  }
}

}  // namespace inferfuse
