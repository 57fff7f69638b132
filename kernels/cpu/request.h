// What a kernel family is asked to compute, and what it may ask for in turn.
#pragma once

#include "graph/ir/graph.h"
#include "kernels/cpu/kernel.h"
#include "kernels/cpu/routines.h"
#include "kernels/cpu/weight_store.h"

namespace inferfuse::cpu {

struct Target {
  const Routines* routines = nullptr;
  int threads = 1;
  /// Whether sums of products of integers must come out exactly, which rules out Winograd's algorithm.
  bool exact = false;
};

/// One node, or an anchor and the pointwise node that is its epilogue. No input or result is empty.
///
/// The virtual functions change the plan, so a family calls them only once it knows that it will not decline.
class Request {
 public:
  Request(const Target& for_target, WeightStore& store, const Node* anchor_node, const Node* pointwise_node)
      : target(for_target), weights(store), anchor(anchor_node), pointwise(pointwise_node) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  /// The anchor's operator if it is a T, else null.
  template <class T>
  const T* anchor_as() const {
    return anchor != nullptr ? anchor->as<T>() : nullptr;
  }
  Value result() const { return (pointwise != nullptr ? pointwise : anchor)->output(); }

  /// How the value lies now.
  virtual Layout layout_of(Value value) const = 0;
  virtual Operand input(Value value) = 0;
  /// The value with the element type and the strides of `layout`, copied if it lies otherwise.
  virtual Operand input_as(Value value, const Layout& layout) = 0;
  /// A place for the result with its axes nested in `order`. It may be part of a concatenation, with gaps.
  virtual Operand output(const Axes& order) = 0;
  /// Likewise, but without gaps.
  virtual Operand dense_output(const Axes& order) = 0;
  /// Memory that is the kernel's own while it runs.
  virtual Operand workspace(const Layout& layout) = 0;

  const Target& target;
  WeightStore& weights;
  /// Either may be null.
  const Node* anchor;
  const Node* pointwise;
};

/// Whether kernels compute on this type, as float32.
constexpr bool computes_as_float(DataType type) {
  return type == DataType::float32 || type == DataType::float16 || type == DataType::bfloat16;
}

/// float32 elements of the value's shape, nested in `order`.
inline Layout float_layout(Value value, const Axes& order) {
  return Layout::ordered({DataType::float32, value.shape()}, order);
}

/// The value as float32 with adjacent elements along the last axis of `order`. A copy, if it takes one, has that order.
inline Operand adjacent_floats(Request& request, Value value, const Axes& order) {
  const Layout layout = request.layout_of(value);
  const bool suits =
      layout.element == DataType::float32 && (layout.shape[order.back()] == 1 || layout.strides[order.back()] == 1);
  return suits ? request.input(value) : request.input_as(value, float_layout(value, order));
}

}  // namespace inferfuse::cpu
