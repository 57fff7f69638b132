#include "graph/operators/moments.h"

#include <algorithm>
#include <cmath>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {

std::string Moments::attributes() const { return fmt::format("group={}", group); }

std::vector<SizedType> Moments::infer(SizedTypes inputs) const {
  Sizes shape = inputs[0].shape;
  if (!is_floating(inputs[0].element) || shape.empty() || group < 1 || shape.back() % group != 0) {
    invalid("{} has no groups of {} floats", to_string(inputs[0]), group);
  }
  shape.back() = shape.back() / group * 2;
  return {{DataType::float32, shape}};
}

double Moments::operations(TensorTypes inputs) const { return 3 * static_cast<double>(element_count(inputs[0].shape)); }

std::vector<Tensor> Moments::evaluate(Tensors inputs) const {
  const std::vector<double> values = to_doubles(inputs[0]);
  std::vector<double> sums(values.size() / group * 2);
  for (std::size_t i = 0; i < values.size(); ++i) {
    sums[i / group * 2] += values[i];
    sums[i / group * 2 + 1] += values[i] * values[i];
  }
  return {make_tensor(DataType::float32, result_type(inputs).shape, sums)};
}

std::string Standardise::attributes() const { return fmt::format("epsilon={}{}", epsilon, centre ? " centre" : ""); }

std::vector<SizedType> Standardise::infer(SizedTypes inputs) const {
  const Sizes& shape = inputs[0].shape;
  const Sizes& moments = inputs[1].shape;
  if (shape.empty() || moments.size() != shape.size() || moments.back() % 2 != 0 ||
      !std::equal(shape.begin(), shape.end() - 1, moments.begin())) {
    invalid("{} are not the moments of {}", to_string(inputs[1]), to_string(inputs[0]));
  }
  return {inputs[0]};
}

double Standardise::operations(TensorTypes inputs) const {
  return (centre ? 2 : 1) * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Tensor> Standardise::evaluate(Tensors inputs) const {
  std::vector<double> values = to_doubles(inputs[0]);
  const std::vector<double> moments = to_doubles(inputs[1]);
  const std::int64_t length = inputs[0].shape().back();
  const std::int64_t width = inputs[1].shape().back();
  for (std::int64_t row = 0; row * length < std::ssize(values); ++row) {
    std::array<double, 2> means{};
    for (std::int64_t i = 0; i < width; ++i) means.at(i % 2) += moments[row * width + i] / static_cast<double>(length);
    const double mean = centre ? means[0] : 0;
    const double deviation = std::sqrt(std::max(means[1] - mean * mean, 0.0) + epsilon);
    for (double& x : std::span(values).subspan(row * length, length)) x = (x - mean) / deviation;
  }
  return {make_tensor(inputs[0].type(), inputs[0].shape(), values)};
}

}  // namespace inferfuse
