// The work that a product of one row does on that row first, as for a decoder's token: a norm, pointwise work, or both.
#pragma once

#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

struct WithPrologue {
  /// Its anchor is the norm, or null.
  Anchored prologue;
  Anchored product;

  bool has_prologue() const { return prologue.anchor != nullptr || prologue.pointwise != nullptr; }
  /// Whether device/left_rows.cuh can make the product's left operand, and nothing else needs that.
  bool fits() const;
  /// The dynamic shared memory that it takes.
  std::int64_t shared_bytes() const;
  /// Defines what LeftRows needs, but for `depth`.
  void write_left(KernelWriter& writer, const Problem& problem, const MatrixAxes& axes, const Target& target) const;
};

Anchored take_prologue(BodyReader& reader);

/// Matches a whole body that is a Product with an optional prologue and epilogue. Otherwise `product` is empty.
template <class Product>
WithPrologue match_with_prologue(const Graph& body) {
  BodyReader reader(body);
  const WithPrologue nodes{take_prologue(reader), with_epilogue(reader, reader.take<Product>())};
  return nodes.product && reader.finished() && body.outputs().size() == 1 && nodes.fits() ? nodes : WithPrologue{};
}

}  // namespace inferfuse::cuda
