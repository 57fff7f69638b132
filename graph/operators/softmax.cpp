#include "graph/operators/softmax.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/rows.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::string Softmax::attributes() const { return fmt::format("axes={}{}", to_string(axes), logarithm ? " log" : ""); }

std::vector<TensorType> Softmax::infer(TensorTypes inputs) const {
  check_row_axes(axes, inputs[0].shape);
  if (!is_floating(inputs[0].element)) invalid("softmax needs floats, not {}", to_string(inputs[0]));
  return {inputs[0]};
}

double Softmax::operations(TensorTypes inputs) const {
  // A comparison, a subtraction, an exponential, an addition and a division.
  return 5 * static_cast<double>(element_count(inputs[0].shape));
}

std::vector<Tensor> Softmax::evaluate(Tensors inputs) const {
  return {transform_rows(inputs[0], axes, [this](std::span<double> row) {
    const double largest = std::ranges::max(row);
    double total = 0;
    for (const double x : row) total += std::exp(x - largest);
    for (double& x : row) x = logarithm ? x - largest - std::log(total) : std::exp(x - largest) / total;
  })};
}

}  // namespace inferfuse
