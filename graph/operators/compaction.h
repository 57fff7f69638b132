// Listing the true elements of a mask takes two passes, since their number decides the size of the list. Both work on
// chunks of the mask, which are independent of each other.
#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// How many elements of a mask, in row-major order, make a chunk.
constexpr std::int64_t mask_chunk = 4096;

/// The int64 [chunks] number of true elements in each chunk of a mask.
struct CountTrue final : Operator {
  std::string_view name() const override { return "count_true"; }
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// The int64 [rank, count] coordinates of a mask's true elements, in row-major order. Input 1 is the running sum of
/// CountTrue's result, which ends in `count`.
struct LocateTrue final : Operator {
  Size count;

  explicit LocateTrue(Size true_elements) : count(true_elements) {}

  std::string_view name() const override { return "locate_true"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !count.is_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override { return std::make_shared<LocateTrue>(map(count)); }
};

}  // namespace inferfuse
