// The host's side of hopper/row_moments.cuh, for a product that uses a norm's results without reading them.
//
// It multiplies the norm's input by weights whose columns sum to zero, which takes the mean out, and scales each row
// of sums. Where the epilogue uses the norm's results, it computes them from that input too.
#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/families/tensor_core/products.h"

namespace inferfuse::cuda::tensor_core {

struct FoldedNorm {
  /// A Standardise node.
  const Node& norm;
  const Products& products;

  /// Why the kernel cannot do it; empty if it can.
  std::string objection() const;
  /// The problem with the norm's input in place of its results, and with the weights to match.
  Problem restate(const Problem& problem, const Target& target) const;
  /// Makes an epilogue of the restated problem give the original's results.
  void correct(Epilogue& epilogue) const;
  /// Returns the types of the operands that `correct` has added.
  std::vector<std::string> write(KernelWriter& writer, const Problem& problem) const;

 private:
  bool is_multiplied() const { return products.nodes[0]->input(0) == norm.output(); }
  bool needs_mean() const;
};

}  // namespace inferfuse::cuda::tensor_core
