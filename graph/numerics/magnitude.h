// How large the numbers in tensors and weights are.
#pragma once

#include <map>
#include <mutex>

#include "graph/ir/graph.h"

namespace inferfuse {

constexpr float largest_float16 = 65504;

struct Magnitude {
  /// The largest absolute value among the finite elements.
  float largest = 0;
  bool has_infinity = false;
  bool has_nan = false;

  static Magnitude of(const Tensor& floats);
};

/// Finds the weights that float16 cannot hold. It reads each tensor once, and follows recipes without running them
/// where it can. It is thread-safe.
class WeightCheck {
 public:
  /// The origins of the nodes that multiply by such weights, or concatenate them for a product.
  Origins find_oversized(const Graph& graph);

 private:
  bool is_oversized(Value value);
  /// No finite element is larger.
  double bound(const Constant& constant);
  double bound_of_recipe(const Constant& constant);

  std::mutex mutex_;
  std::map<Digest, double> bounds_;
};

}  // namespace inferfuse
