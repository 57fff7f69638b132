// What the families for convolutions and matrix products have in common.
#pragma once

#include <optional>

#include "graph/operators/window.h"
#include "kernels/cuda/codegen/body.h"

namespace inferfuse::cuda {

/// Matches a whole body that is a Conv or a MatMul, with an optional epilogue.
Anchored match_product(const Graph& body);

/// The groups of a Conv or a DeformConv, and their window. Absent for anything else.
struct Convolving {
  const Window& window;
  std::int64_t groups;

  static std::optional<Convolving> of(const Node& node);
};

/// Such a convolution or a MatMul as `batches` products of [rows x depth] and [depth x columns]. A convolution's batch
/// is its group.
template <class Number>
struct BasicProductSizes {
  Number batches;
  Number rows;
  Number columns;
  Number depth;
  /// Whether weights settle the columns and the depth, which may otherwise follow a model's input shapes.
  bool has_weights;
};

using PlannedProduct = BasicProductSizes<std::int64_t>;

struct ProductSizes : BasicProductSizes<Size> {
  static ProductSizes of(const Node& product);
  /// Each as planned_size() gives it.
  PlannedProduct planned(const Target& target) const;
};

/// Whether one right matrix serves all rows of a MatMul, so that the left operand's batch axes are simply more rows.
bool shares_right_matrix(const Node& matmul);
/// Whether it is a MatMul, or a convolution that does no more than one.
bool multiplies_matrices(const Node& product);
/// Whether it has 8-bit operands, and so many that its sums could overflow 32 bits, if `sharers` such products add to
/// them.
bool may_overflow(const Node& product, std::int64_t sharers = 1);

/// The type in which one of its operands is multiplied, or nothing for a type that is not for tensor cores.
std::optional<DataType> operand_element(Value operand, const Node& product, const Target& target);
/// The layout with the depth innermost, for the input that is one of the product's operands.
std::optional<Wish> operand_wish(Value input, const Node& product, const Target& target);

}  // namespace inferfuse::cuda
