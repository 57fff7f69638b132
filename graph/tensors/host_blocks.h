#pragma once

#include <memory>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// Host memory for results. The system zeroes each fresh page when it is first touched, which can take longer than
/// making the result, so large blocks that callers have let go of are used again. Tensors may outlive it, and be
/// dropped on any thread.
class HostBlocks {
 public:
  /// With `spare_memory` it keeps no block.
  explicit HostBlocks(bool spare_memory = false);

  /// Its elements are arbitrary.
  Tensor make_tensor(const TensorType& type);

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
};

}  // namespace inferfuse
