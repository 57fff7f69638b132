#include "graph/operators/reduce.h"

#include <array>
#include <cmath>
#include <numeric>

#include "graph/operators/rows.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

/// The type's highest value for a positive `sign`, else its lowest, as a T.
template <class T>
T extreme(DataType type, double sign, DataType wide) {
  const double bound = type == DataType::boolean && sign < 0 ? 0 : sign * std::numeric_limits<double>::infinity();
  return make_tensor(type, {}, {bound}).cast(wide).elements<T>()[0];
}

/// T is double, int64 or uint64. `type` is what the rows were widened from.
template <class T>
Tensor reduce_rows(Reduce::Kind kind, const Tensor& rows, std::int64_t length, const TensorType& type) {
  // Unsigned arithmetic wraps where signed would overflow.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const T lowest = extreme<T>(type.element, -1, rows.type());
  const T highest = extreme<T>(type.element, 1, rows.type());
  const auto reduce = [&](std::span<const T> row) -> T {
    const auto fold = [&](auto start, auto combine) {
      return static_cast<T>(std::accumulate(row.begin(), row.end(), start, combine));
    };
    switch (kind) {
      case Reduce::Kind::min:
        return fold(highest, [](T best, T x) { return x < best || std::isnan(x) ? x : best; });
      case Reduce::Kind::max:
        return fold(lowest, [](T best, T x) { return x > best || std::isnan(x) ? x : best; });
      case Reduce::Kind::product:
        return fold(Sum{1}, std::multiplies<Sum>());
      case Reduce::Kind::sum:
        return fold(Sum{0}, std::plus<Sum>());
      case Reduce::Kind::mean:
        break;
    }
    return std::is_integral_v<T> && length == 0 ? 0 : fold(Sum{0}, std::plus<Sum>()) / static_cast<T>(length);
  };

  Tensor result(rows.type(), type.shape);
  std::span<const T> rest = rows.elements<T>();
  for (T& element : result.elements<T>()) {
    element = reduce(rest.first(length));
    rest = rest.subspan(length);
  }
  return result.cast(type.element);
}

}  // namespace

std::string Reduce::attributes() const {
  constexpr std::array names{"sum", "mean", "product", "min", "max"};
  return fmt::format("{} axes={}", names.at(static_cast<std::size_t>(kind)), to_string(axes));
}

std::vector<SizedType> Reduce::infer(SizedTypes inputs) const {
  SizedType result = inputs[0];
  check_row_axes(axes, result.shape);
  if (result.element == DataType::boolean && kind != Kind::min && kind != Kind::max) {
    invalid("booleans only have a minimum and a maximum");
  }
  for (const std::int64_t axis : axes) result.shape[axis] = 1;
  return {result};
}

double Reduce::operations(TensorTypes inputs) const { return static_cast<double>(element_count(inputs[0].shape)); }

std::vector<Tensor> Reduce::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const Tensor rows = gather_rows(inputs[0], axes);
  const std::int64_t length = element_count(select_axes(inputs[0].shape(), axes));
  if (is_floating(type.element)) return {reduce_rows<double>(kind, rows.cast(DataType::float64), length, type)};
  if (type.element == DataType::uint64) return {reduce_rows<std::uint64_t>(kind, rows, length, type)};
  return {reduce_rows<std::int64_t>(kind, rows.cast(DataType::int64), length, type)};
}

}  // namespace inferfuse
