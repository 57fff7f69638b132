// Questions that several rules ask of a graph.
#pragma once

#include <algorithm>
#include <optional>

#include "graph/expressions/expression.h"
#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rewrite.h"

namespace inferfuse::rules {

/// A kernel for a 1x1 convolution and the depthwise one after it moves so many channels at a time.
constexpr std::int64_t expansion_channel_unit = 8;

/// Whether the value comes from a Conv or a MatMul of floats.
bool is_float_product(Value value);

struct WithConstant {
  Value variable;
  Value constant;
};

/// Matches the commutative `primitive` on a constant and a value that already has the result's shape.
std::optional<WithConstant> match_with_constant(const Node& node, Primitive primitive);

struct WithNumber {
  Value variable;
  double number;
};

/// Matches `primitive` on a value and then a literal, or in the other order too if that is the same.
std::optional<WithNumber> match_with_number(const Node& node, Primitive primitive);

/// The node's operator if it is a T, with or without an epilogue.
template <class T>
const T* leading(const Node& node) {
  const auto* fused = node.as<Fused>();
  if (fused == nullptr) return node.as<T>();
  const auto computes = [](const Node& member) { return member.op() != nullptr; };
  return std::ranges::find_if(fused->body->nodes(), computes)->template as<T>();
}

/// Whether the value is a matrix product with constant weights of rank 2.
bool is_inner_product(Value value);

/// Whether the node is a reshape or a transposition.
bool is_reversible_view(const Node& node);

/// The value itself, unless it is a view.
Value behind_views(Value value);

/// The node's operator, if it takes a fixed run of positions along `axis`.
const Slice* fixed_run(const Node& node, std::int64_t axis);

/// `value` with leading axes of size 1 added.
Value with_rank(Value value, std::int64_t rank);

/// A new node like the root, for a rule that builds on the root's result and so cannot add its nodes before that.
Value computed_again(const Site& site);

/// Whether the back end has a kernel for the node by itself, in the precision that the root's work is to have.
bool has_kernel_for(const Site& site, const Node& node);

/// The patch that replaces the region's outputs with those of one Fused node.
Patch replace_region(const Site& site, const Region& region);
/// The patch that replaces `members`, which are in order and include the root, with one Fused node.
Patch fuse(const Site& site, const std::vector<const Node*>& members);
/// Likewise, but only if the back end has a kernel for it.
Patch fuse_if_supported(const Site& site, const std::vector<const Node*>& members);

}  // namespace inferfuse::rules
