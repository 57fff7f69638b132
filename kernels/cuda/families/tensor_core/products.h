#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/families/tensor_core/sources.h"

namespace inferfuse::cuda::tensor_core {

/// One product, or two convolutions whose sum takes its place, with the epilogue.
struct Products {
  /// Without the result's partner: an inner product of the same left operand, as in a gated MLP.
  std::vector<const Node*> nodes;
  Anchored result;

  /// Takes them from the body, if they come next.
  static Products take(BodyReader& reader);

  explicit operator bool() const { return !nodes.empty(); }
  /// With any partner.
  std::vector<const Node*> all() const;
  /// Why the tensor cores cannot run them; empty if they can.
  std::string objection(const Target& target) const;
  std::optional<Wish> wish(Value input, const Target& target) const;
  /// The device's Element for a left operand that is stored so.
  std::string multiplied_type(DataType stored) const;
  std::vector<Source> sources(const Problem& problem, const Target& target) const;
};

}  // namespace inferfuse::cuda::tensor_core
