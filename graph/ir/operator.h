#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

using TensorTypes = std::span<const TensorType>;
using Tensors = std::span<const Tensor>;

/// A core operator with its attributes. One subclass holds all that the graph knows about an operator.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual std::string_view name() const = 0;
  /// The attributes as text. Operators of the same name and text are interchangeable, so leave none out.
  virtual std::string attributes() const { return {}; }
  /// The shape rule. It throws unless `evaluate` is safe on inputs of these types.
  virtual std::vector<TensorType> infer(TensorTypes inputs) const = 0;
  /// Arithmetic operations, counting a multiply-add as two.
  virtual double operations(TensorTypes /*inputs*/) const { return 0; }
  /// The reference evaluation: plain, and accurate to the rounding of the result.
  virtual std::vector<Tensor> evaluate(Tensors inputs) const = 0;

 protected:
  Operator() = default;
  Operator(const Operator&) = default;
  Operator& operator=(const Operator&) = default;
};

using OperatorPtr = std::shared_ptr<const Operator>;

std::vector<TensorType> types_of(Tensors tensors);

}  // namespace inferfuse
