// The host's side of sources.cuh: how the operands of a Conv or a MatMul node become tensor maps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/staging.h"

namespace inferfuse::cuda::tensor_core {

/// Why tensor maps cannot describe the node's operands; empty if they can.
std::string objection_to_source(const Node& product, DataType element);

StackAxes result_axes(const Node& product);

/// The right operand of a product, with rank 4 and the depth last. A convolution's is [1, tap, filter, channel].
Operand weight_stack(const Problem& problem, const Node& product);

/// What one step copies of the two operands.
struct Boxes {
  std::int64_t left_rows;
  std::int64_t right_rows;
  std::int64_t row_bytes = step_bytes;
};

class Source {
 public:
  Source(const Problem& problem, const Node& product, const Target& target);

  /// Gives the right half of each tile to other weights of the same shape. Their map follows that of the first.
  void pair_with(Operand weights) { partner_ = std::move(weights); }

  DataType element() const { return left_.layout.element; }
  bool has_constant_weights() const { return right_.constant() != nullptr; }
  /// Whether float32 operands must keep their accuracy. The weights then have two maps, for their high and low parts.
  bool takes_three_products() const { return three_products_; }
  /// The width that tiles must have for a convolution in groups; otherwise 0.
  std::int64_t span() const { return span_; }
  std::int64_t steps() const;
  /// The 32-byte slices of its steps, without those at the end that hold only zeros.
  std::int64_t slices() const;
  /// The shortest step that takes as much of the depth as the longest. Copies cost by their length, even in zeros.
  std::int64_t shortest_step_bytes() const;
  /// Passes the maps, and returns the device's type.
  std::string write(KernelWriter& writer, const Boxes& boxes) const;

 private:
  void describe_convolution(const Window& window);
  /// The elements that each result takes from one tap.
  std::int64_t depth() const { return right_.layout.shape[3].pin(); }

  /// Both have rank 4 and the depth last.
  Operand left_;
  Operand right_;
  std::optional<Operand> partner_;
  bool three_products_;
  std::int64_t span_ = 0;
  std::int64_t group_width_ = 0;
  std::optional<Im2col> im2col_;
  /// What the im2col map gathers: the window, over an input of this shape.
  Window window_;
  Sizes images_;
};

/// Defines the type Sources.
void write_sources(KernelWriter& writer, const std::vector<Source>& sources, const Boxes& boxes);

}  // namespace inferfuse::cuda::tensor_core
