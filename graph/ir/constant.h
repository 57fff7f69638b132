#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "graph/ir/operator.h"
#include "graph/support/hash.h"

namespace inferfuse {

/// A constant tensor, held as data or as the recipe that computes it. Rewrites and weight packing only extend
/// recipes, so a weight is computed when it is uploaded and its intermediate forms are never kept.
class Constant {
 public:
  /// Hashes the tensor, so make one Constant per weight and copy that.
  explicit Constant(Tensor tensor);
  /// The results of `op` on constants. Small ones are computed at once, unless they may be dequantised weights.
  static std::vector<Constant> fold(const OperatorPtr& op, std::vector<Constant> inputs);

  const TensorType& type() const;
  /// Constants of the same digest hold the same tensor.
  const Digest& digest() const;
  /// The tensor, which must not be changed. A recipe is computed again on each call.
  Tensor value() const;
  /// The last step of the recipe, and what it takes. Data has neither.
  const OperatorPtr& recipe() const;
  std::span<const Constant> ingredients() const;
  /// Frees the data of this constant and all its copies, for a back end that holds the same elements in another order.
  /// `restore` gives the tensor from then on. A recipe is left as it is.
  void release(std::function<Tensor()> restore) const;

 private:
  struct State;
  explicit Constant(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace inferfuse
