#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

using TensorTypes = std::span<const TensorType>;
using Tensors = std::span<const Tensor>;
using SizedTypes = std::span<const SizedType>;
/// Puts other sizes in the place of a graph's, such as their values for one request.
using SizeMap = std::function<Size(const Size&)>;

class Operator;
using OperatorPtr = std::shared_ptr<const Operator>;

/// A core operator with its attributes. One subclass holds all that the graph knows about an operator.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual std::string_view name() const = 0;
  /// The attributes as text. Operators of the same name and text are interchangeable, so leave none out.
  virtual std::string attributes() const { return {}; }
  /// The shape rule. It throws unless `evaluate` is safe on inputs of these types.
  virtual std::vector<SizedType> infer(SizedTypes inputs) const = 0;
  /// Arithmetic operations, counting a multiply-add as two.
  virtual double operations(TensorTypes /*inputs*/) const { return 0; }
  /// The reference evaluation: plain, and accurate to the rounding of the result.
  virtual std::vector<Tensor> evaluate(Tensors inputs) const = 0;

  /// An operator whose attributes hold sizes overrides these two. The second then gives a copy with other sizes.
  virtual bool has_free_sizes() const { return false; }
  virtual OperatorPtr with_sizes(const SizeMap& /*map*/) const { return nullptr; }

  /// The shape rule for tensors in memory.
  std::vector<TensorType> result_types(TensorTypes inputs) const;
  /// The first of those.
  TensorType result_type(TensorTypes inputs) const { return result_types(inputs).at(0); }
  TensorType result_type(Tensors inputs) const;

 protected:
  Operator() = default;
  Operator(const Operator&) = default;
  Operator& operator=(const Operator&) = default;
};

std::vector<TensorType> types_of(Tensors tensors);

Sizes mapped(Sizes sizes, const SizeMap& map);

}  // namespace inferfuse
