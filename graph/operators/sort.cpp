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
  std::vector<std::int64_t> order(keys.shape().rbegin()[1]);
  for (std::int64_t row = 0; row * shape.back() < result.size(); ++row) {
    const auto key = [&](std::int64_t index) { return letters.subspan((row * order.size() + index) * length, length); };
    std::iota(order.begin(), order.end(), std::int64_t{0});
    std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
      return std::ranges::lexicographical_compare(key(descending ? b : a), key(descending ? a : b), is_below);
    });
    std::copy_n(order.begin(), shape.back(), &result.elements<std::int64_t>()[row * shape.back()]);
  }
  return result;
}

}  // namespace

std::string Sort::attributes() const {
  return fmt::format("{} count={}", descending ? "descending" : "ascending", count);
}

std::vector<SizedType> Sort::infer(SizedTypes inputs) const {
  const Sizes& shape = inputs[0].shape;
  if (shape.size() < 2) invalid("keys must be [batch..., n, k], not {}", to_string(shape));
  Sizes order(shape.begin(), shape.end() - 1);
  if (count < 0 || count > order.back()) invalid("cannot take {} of {} keys", count, order.back());
  order.back() = count;
  return {{DataType::int64, order}};
}

std::vector<Tensor> Sort::evaluate(Tensors inputs) const {
  const Tensor& keys = inputs[0];
  const Shape shape = result_type(inputs).shape;
  if (is_floating(keys.type())) return {sort_keys<double>(keys.cast(DataType::float64), shape, descending)};
  if (keys.type() == DataType::uint64) return {sort_keys<std::uint64_t>(keys, shape, descending)};
  return {sort_keys<std::int64_t>(keys.cast(DataType::int64), shape, descending)};
}

}  // namespace inferfuse
