#include "graph/operators/arg_extreme.h"

#include <cmath>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

template <class T>
void find_extremes(const ArgExtreme& op, const Tensor& x, std::span<std::int64_t> positions) {
  const std::int64_t extent = x.shape()[op.axis];
  const std::int64_t inner = element_count(std::span(x.shape()).subspan(op.axis + 1));
  const auto beats = [&](T a, T b) { return (op.largest ? a > b : a < b) || (std::isnan(a) && !std::isnan(b)); };
  for (std::int64_t line = 0; line < std::ssize(positions); ++line) {
    const T* first = &x.elements<T>()[line / inner * extent * inner + line % inner];
    std::int64_t& best = positions[line];
    for (std::int64_t i = 1; i < extent; ++i) {
      if (op.last ? !beats(first[best * inner], first[i * inner]) : beats(first[i * inner], first[best * inner]))
        best = i;
    }
  }
}

}  // namespace

std::string ArgExtreme::attributes() const { return fmt::format("axis={}{}", axis, last ? " last" : ""); }

std::vector<SizedType> ArgExtreme::infer(SizedTypes inputs) const {
  Sizes shape = inputs[0].shape;
  if (axis < 0 || axis >= std::ssize(shape)) invalid("{} has no axis {}", to_string(shape), axis);
  if (shape[axis] == 0) invalid("axis {} is empty, so it has no extreme", axis);
  shape[axis] = 1;
  return {{DataType::int64, shape}};
}

std::vector<Tensor> ArgExtreme::evaluate(Tensors inputs) const {
  Tensor result(DataType::int64, result_type(inputs).shape);
  const Tensor& x = inputs[0];
  if (is_floating(x.type())) {
    find_extremes<double>(*this, x.cast(DataType::float64), result.elements<std::int64_t>());
  } else if (x.type() == DataType::uint64) {
    find_extremes<std::uint64_t>(*this, x, result.elements<std::int64_t>());
  } else {
    find_extremes<std::int64_t>(*this, x.cast(DataType::int64), result.elements<std::int64_t>());
  }
  return {result};
}

}  // namespace inferfuse
