#include "graph/operators/sample.h"

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

constexpr double most_neighbours = 1 << 16;

/// The pixels around a point, numbered in row-major order, with their weights.
template <class Real>
std::vector<Tap<double>> find_neighbours(const Sample& op, const double* point, std::span<const std::int64_t> extents) {
  std::vector<Tap<double>> neighbours{{0, 1}};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const auto taps = find_taps(op, static_cast<Real>(point[extents.size() - 1 - axis]), extents[axis]);
    std::vector<Tap<double>> extended;
    for (const auto& [index, weight] : neighbours) {
      for (const Tap<Real>& tap : std::span(taps).first(op.taps())) {
        if (tap.weight != 0) extended.push_back({index * extents[axis] + tap.index, weight * tap.weight});
      }
    }
    neighbours = std::move(extended);
  }
  return neighbours;
}

}  // namespace

std::string Sample::attributes() const {
  constexpr std::array modes{"nearest", "linear", "cubic"};
  constexpr std::array borders{"zeros", "repeat", "reflect"};
  constexpr std::array all_units{"pixels", "centres", "edges"};
  return fmt::format("{} border={} units={}", modes.at(static_cast<std::size_t>(mode)),
                     borders.at(static_cast<std::size_t>(border)), all_units.at(static_cast<std::size_t>(units)));
}

std::vector<SizedType> Sample::infer(SizedTypes inputs) const {
  const Sizes& image = inputs[0].shape;
  const Sizes& points = inputs[1].shape;
  const std::int64_t rank = std::ssize(image) - 2;
  if (!is_floating(inputs[0].element) || !is_floating(inputs[1].element) || rank < 1 || points.size() < 2 ||
      points[0] != image[0] || points.back() != rank) {
    invalid("expected floats: an image [batch, channels, ...] and a grid [batch, ..., {}], not {} and {}", rank,
            to_string(inputs[0]), to_string(inputs[1]));
  }
  if (element_count(std::span(image).subspan(2)) == 0) invalid("the image is empty");
  if (std::pow(taps(), rank) > most_neighbours) unsupported("a point has over {} neighbours", most_neighbours);
  Sizes shape{image[0], image[1]};
  shape.insert(shape.end(), points.begin() + 1, points.end() - 1);
  return {{inputs[0].element, shape}};
}

double Sample::operations(TensorTypes inputs) const {
  return 2 * std::pow(taps(), inputs[1].shape.back()) * static_cast<double>(element_count(result_type(inputs).shape));
}

std::vector<Tensor> Sample::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const std::span<const std::int64_t> extents = std::span(inputs[0].shape()).subspan(2);
  const std::int64_t pixels = element_count(extents);
  const std::int64_t channels = type.shape[1];
  const std::int64_t places = element_count(std::span(type.shape).subspan(2));
  const std::vector<double> image = to_doubles(inputs[0]);
  const std::vector<double> points = to_doubles(inputs[1]);
  const auto find = inputs[1].type() == DataType::float64 ? find_neighbours<double> : find_neighbours<float>;

  std::vector<double> sums(element_count(type.shape));
  for (std::int64_t point = 0; point < type.shape[0] * places; ++point) {
    const std::int64_t first_plane = point / places * channels;
    for (const auto& [index, weight] : find(*this, &points[point * extents.size()], extents)) {
      for (std::int64_t plane = first_plane; plane < first_plane + channels; ++plane)
        sums[plane * places + point % places] += weight * image[plane * pixels + index];
    }
  }
  return {make_tensor(type.element, type.shape, sums)};
}

}  // namespace inferfuse
