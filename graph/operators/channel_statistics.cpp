#include "graph/operators/channel_statistics.h"

#include <cmath>
#include <numeric>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {

std::string ChannelStatistics::attributes() const { return fmt::format("groups={} epsilon={}", groups, epsilon); }

std::vector<SizedType> ChannelStatistics::infer(SizedTypes inputs) const {
  const Sizes& shape = inputs[0].shape;
  if (!is_floating(inputs[0].element) || shape.size() < 3 || groups < 1 || shape[1] % groups != 0)
    invalid("{} are not images of floats in {} groups", to_string(inputs[0]), groups);
  SizedType result{DataType::float32, Sizes(shape.size(), 1)};
  std::copy_n(shape.begin(), 2, result.shape.begin());
  return {result, result};
}

double ChannelStatistics::operations(TensorTypes inputs) const {
  return 4 * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Tensor> ChannelStatistics::evaluate(Tensors inputs) const {
  const Shape shape = result_type(inputs).shape;
  const std::vector<double> values = to_doubles(inputs[0]);
  const std::int64_t width = shape[1] / groups;
  const std::int64_t length = width * element_count(std::span(inputs[0].shape()).subspan(2));
  std::vector<double> means;
  std::vector<double> factors;
  for (std::int64_t group = 0; group < shape[0] * groups; ++group) {
    const auto row = std::span(values).subspan(group * length, length);
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(length);
    double squares = 0;
    for (const double x : row) squares += (x - mean) * (x - mean);
    means.insert(means.end(), width, mean);
    factors.insert(factors.end(), width, 1 / std::sqrt(squares / static_cast<double>(length) + epsilon));
  }
  return {make_tensor(DataType::float32, shape, means), make_tensor(DataType::float32, shape, factors)};
}

}  // namespace inferfuse
