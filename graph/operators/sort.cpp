#include "graph/operators/sort.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

template <class T>
Tensor sort_keys(const Tensor& keys, const Shape& shape, bool descending) {
  Tensor result(DataType::int64, shape);
  const std::span<const T> letters = keys.elements<T>();
  const std::int64_t length = keys.shape().back();
  const auto is_below = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  for (std::int64_t first = 0; first < result.size(); first += shape.back()) {
    const auto key = [&](std::int64_t index) { return letters.subspan((first + index) * length, length); };
    const std::span<std::int64_t> order = result.elements<std::int64_t>().subspan(first, shape.back());
    std::iota(order.begin(), order.end(), std::int64_t{0});
    std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
      return std::ranges::lexicographical_compare(key(descending ? b : a), key(descending ? a : b), is_below);
    });
  }
  return result;
}

}  // namespace

std::vector<SizedType> Sort::infer(SizedTypes inputs) const {
  const Sizes& shape = inputs[0].shape;
  if (shape.size() < 2) invalid("keys must be [batch..., n, k], not {}", to_string(shape));
  return {{DataType::int64, {shape.begin(), shape.end() - 1}}};
}

std::vector<Tensor> Sort::evaluate(Tensors inputs) const {
  const Tensor& keys = inputs[0];
  const Shape shape = result_type(inputs).shape;
  if (is_floating(keys.type())) return {sort_keys<double>(keys.cast(DataType::float64), shape, descending)};
  if (keys.type() == DataType::uint64) return {sort_keys<std::uint64_t>(keys, shape, descending)};
  return {sort_keys<std::int64_t>(keys.cast(DataType::int64), shape, descending)};
}

}  // namespace inferfuse
