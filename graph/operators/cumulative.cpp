#include "graph/operators/cumulative.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

template <class T, class Combine>
Tensor accumulate(const Cumulative& op, const Tensor& x, T identity, const Combine& combine) {
  Tensor result(x.type(), x.shape());
  const std::span<const T> elements = x.elements<T>();
  const std::span<T> totals = result.elements<T>();
  const std::int64_t extent = x.shape()[op.axis];
  const std::int64_t inner = element_count(std::span(x.shape()).subspan(op.axis + 1));
  for (std::int64_t line = 0; line * extent < x.size(); ++line) {
    T total = identity;
    for (std::int64_t i = 0; i < extent; ++i) {
      const std::int64_t at = (line / inner * extent + (op.reverse ? extent - 1 - i : i)) * inner + line % inner;
      const T next = combine(total, elements[at]);
      totals[at] = op.exclusive ? total : next;
      total = next;
    }
  }
  return result;
}

template <class T>
Tensor sum_or_multiply(const Cumulative& op, const Tensor& x) {
  return op.kind == Cumulative::Kind::sum ? accumulate(op, x, T{0}, std::plus())
                                          : accumulate(op, x, T{1}, std::multiplies());
}

}  // namespace

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const auto [low, high] = std::minmax(a, b);
  return std::isinf(high) ? high : high + std::log1p(std::exp(low - high));
}

std::string Cumulative::attributes() const {
  constexpr std::array names{"sum", "product", "log_sum_exp"};
  return fmt::format("{} axis={}{}{}", names.at(static_cast<std::size_t>(kind)), axis, exclusive ? " exclusive" : "",
                     reverse ? " reverse" : "");
}

std::vector<SizedType> Cumulative::infer(SizedTypes inputs) const {
  const SizedType& x = inputs[0];
  if (axis < 0 || axis >= std::ssize(x.shape)) invalid("{} has no axis {}", to_string(x.shape), axis);
  if (x.element == DataType::boolean || (kind == Kind::log_sum_exp && !is_floating(x.element)))
    invalid("there is no cumulative {} of {}", attributes(), to_string(x));
  return {x};
}

std::vector<Tensor> Cumulative::evaluate(Tensors inputs) const {
  const DataType type = inputs[0].type();
  if (!is_floating(type)) return {sum_or_multiply<std::uint64_t>(*this, inputs[0].cast(DataType::uint64)).cast(type)};
  const Tensor x = inputs[0].cast(DataType::float64);
  if (kind != Kind::log_sum_exp) return {sum_or_multiply<double>(*this, x).cast(type)};
  return {accumulate(*this, x, -std::numeric_limits<double>::infinity(), log_add_exp).cast(type)};
}

}  // namespace inferfuse
