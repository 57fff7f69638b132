#pragma once

#include <memory>

#include "graph/tensors/shape.h"

namespace inferfuse::cuda {

/// Host memory for results. The system zeroes each fresh page when it is first touched, which takes longer than
/// fetching a result from the GPU, so large blocks that callers have let go of are used again. Tensors may outlive it,
/// and be dropped on any thread.
class HostBlocks {
 public:
  HostBlocks();

  /// Its elements are arbitrary.
  Tensor make_tensor(const TensorType& type);

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
};

}  // namespace inferfuse::cuda
