// A convolution or a matrix product, as cuDNN and cuBLASLt want to see it.
#pragma once

#include "kernels/cuda/families/libraries/division.h"

namespace inferfuse::cuda {

class LibraryProduct {
 public:
  /// `node` is a Conv or a MatMul, and must outlive this.
  LibraryProduct(const Node& node, const Target& target);

  /// Why neither library can do it; empty if one can.
  std::string objection() const;
  std::optional<Wish> wish(Value input) const;

  bool is_convolution() const { return !window_.empty(); }
  bool is_depthwise() const;
  /// Whether its groups are too narrow to fill a tensor core's tile each, but wider than one channel.
  bool has_narrow_groups() const;
  /// Whether cuBLASLt can do it.
  bool is_matrix_product() const;
  /// The type in which the libraries read the operands.
  DataType element() const { return element_; }

  /// The call in which the library does what it can of the epilogue. What is left goes to its run-time compiler if
  /// `compiles`, and otherwise to our pointwise kernel. There may be no such call.
  std::optional<LibraryCall> call(const Problem& problem, Anchored nodes, Library library, const Abilities& abilities,
                                  bool compiles) const;

 private:
  /// The axes of the result and of a convolution's operands, outermost first.
  Axes order() const;
  std::int64_t column_axis() const;
  bool is_packed(const Layout& layout) const;
  /// Whether the library can write its results, of type `element`, straight to `output`.
  bool can_write(const Layout& output, DataType element, Library library) const;
  /// A layout of the rank of the result or of the left operand, in the library's terms.
  std::optional<Layout> restate(const Layout& layout, Library library) const;
  Operand restate(const Operand& operand, Library library) const;
  Operand restate_right(const Operand& right, Library library) const;
  /// Likewise for one element for each column, given in any shape.
  Operand restate_per_column(const Operand& operand, Library library) const;

  const Node& node_;
  const Target& target_;
  DataType element_;
  Window window_;
};

}  // namespace inferfuse::cuda
