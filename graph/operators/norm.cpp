#include "graph/operators/norm.h"

#include <cmath>
#include <numeric>

#include "graph/operators/rows.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::string Norm::attributes() const {
  return fmt::format("axes={} epsilon={}{}", to_string(axes), epsilon, centre ? " centre" : "");
}

std::vector<SizedType> Norm::infer(SizedTypes inputs) const {
  check_row_axes(axes, inputs[0].shape);
  if (!is_floating(inputs[0].element)) invalid("a norm needs floats, not {}", to_string(inputs[0]));
  return {inputs[0]};
}

double Norm::operations(TensorTypes inputs) const {
  // A multiply-add and a scaling; centring adds a sum and a subtraction.
  return (centre ? 5 : 3) * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Tensor> Norm::evaluate(Tensors inputs) const {
  return {transform_rows(inputs[0], axes, [this](std::span<double> row) {
    const auto length = static_cast<double>(row.size());
    const double mean = centre ? std::accumulate(row.begin(), row.end(), 0.0) / length : 0;
    double squares = 0;
    for (const double x : row) squares += (x - mean) * (x - mean);
    const double deviation = std::sqrt(squares / length + epsilon);
    for (double& x : row) x = (x - mean) / deviation;
  })};
}

}  // namespace inferfuse
