#include "graph/operators/resample.h"

#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/gather.h"
#include "graph/operators/rows.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"

namespace inferfuse {
namespace {

/// `taps` is [outer..., positions, taps, inner...], with the positions at `axis`. The result is in float64.
Tensor weigh_taps(const Tensor& taps, std::int64_t axis, const Tensor& table) {
  Shape shape = taps.shape();
  shape.erase(shape.begin() + axis + 1);
  const std::int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  const std::vector<double> values = to_doubles(taps);
  const std::vector<double> weights = to_doubles(table);
  Tensor result(DataType::float64, shape);
  const std::span<double> sums = result.elements<double>();
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    sums[i / inner / table.shape()[1] * inner + i % inner] += values[i] * weights[i / inner % table.size()];
  return result;
}

}  // namespace

std::string Resample::attributes() const { return fmt::format("axes={}", to_string(axes)); }

std::vector<SizedType> Resample::infer(SizedTypes inputs) const {
  SizedType result = inputs[0];
  check_row_axes(axes, result.shape);
  SizedTypes rest = inputs.subspan(1);
  for (const std::int64_t axis : axes) {
    if (rest.empty() || rest[0].element != DataType::int32 || rest[0].shape.size() != 2 || rest[0].shape[1] < 1)
      invalid("axis {} has no table of indices", axis);
    const bool weighs = rest[0].shape[1] > 1;
    if (weighs && (rest.size() < 2 || rest[1].shape != rest[0].shape || !is_floating(result.element)))
      invalid("several taps along axis {} need floats, and a weight each", axis);
    result.shape[axis] = rest[0].shape[0];
    rest = rest.subspan(weighs ? 2 : 1);
  }
  return {result};
}

double Resample::operations(TensorTypes inputs) const {
  double taps = 1;
  for (const TensorType& table : inputs.subspan(1))
    taps *= table.element == DataType::int32 ? static_cast<double>(table.shape[1]) : 1;
  return taps > 1 ? 2 * taps * static_cast<double>(element_count(result_type(inputs).shape)) : 0;
}

std::vector<Tensor> Resample::evaluate(Tensors inputs) const {
  Tensor x = inputs[0];
  auto table = inputs.begin() + 1;
  for (const std::int64_t axis : axes) {
    const Tensor& indices = *table++;
    const bool weighs = indices.shape()[1] > 1;
    x = Gather(axis).evaluate(std::array{x, weighs ? indices : indices.reshaped({indices.size()})})[0];
    if (weighs) x = weigh_taps(x, axis, *table++);
  }
  return {x.cast(inputs[0].type())};
}

std::vector<TapTable> tap_tables(const Node& node) {
  std::vector<TapTable> tables;
  auto input = node.inputs().begin() + 1;
  for (const std::int64_t axis : node.as<Resample>()->axes) {
    TapTable& table = tables.emplace_back(TapTable{axis, *input++});
    if (table.taps() > 1) table.weights = *input++;
  }
  return tables;
}

Value resample(Value x, const std::vector<TapTable>& tables) {
  Axes axes;
  Values inputs{x};
  for (const TapTable& table : tables) {
    axes.push_back(table.axis);
    inputs.push_back(table.indices);
    if (table.weights) inputs.push_back(*table.weights);
  }
  return apply(Resample(std::move(axes)), std::move(inputs));
}

Value pick(Value x, std::int64_t axis, const std::vector<std::int64_t>& indices) {
  const Tensor table = make_integers({std::ssize(indices), 1}, indices).cast(DataType::int32);
  return resample(x, {{axis, constant(x.graph(), table)}});
}

}  // namespace inferfuse
