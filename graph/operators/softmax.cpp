#include "graph/operators/softmax.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/rows.h"
#include "graph/support/fail.h"

namespace inferfuse {

std::string Softmax::attributes() const {
  return fmt::format("axes={}{}{}", to_string(axes), logarithm ? " log" : "", guarded ? " guarded" : "");
}

std::vector<SizedType> Softmax::infer(SizedTypes inputs) const {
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
    const double* peak = &*std::ranges::max_element(row);
    const double largest = *peak;
    // The total less the peak's 1, beside which small terms would vanish from a logarithm near 0.
    double rest = 0;
    for (const double& x : row) rest += &x == peak ? x - largest : std::exp(x - largest);
    for (double& x : row) x = logarithm ? x - largest - std::log1p(rest) : std::exp(x - largest) / (1 + rest);
    if (guarded && std::isnan(rest)) std::ranges::fill(row, 0);
  })};
}

}  // namespace inferfuse
