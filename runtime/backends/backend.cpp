#include "runtime/backends/backend.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "runtime/api/check_tensors.h"

namespace inferfuse {
namespace {

void require_host(Location location) {
  if (location != Location::host) invalid("a tensor is in GPU memory, and the model does not run on a GPU");
}

}  // namespace

Tensor Executor::fetch(const TensorView<const void>& view, CallerStream /*stream*/) {
  require_host(view.location);
  return borrow(view);
}

void Executor::deliver(const Tensor& tensor, const TensorView<void>& view, CallerStream /*stream*/) {
  require_host(view.location);
  std::ranges::copy(tensor.bytes(), static_cast<std::byte*>(view.data));
}

}  // namespace inferfuse
