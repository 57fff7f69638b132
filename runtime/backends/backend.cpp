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

void Executor::deliver(const TensorView<const void>& from, const TensorView<void>& to, CallerStream /*stream*/) {
  require_host(to.location);
  std::copy_n(static_cast<const std::byte*>(from.data), byte_count({from.type, from.shape}),
              static_cast<std::byte*>(to.data));
}

std::shared_ptr<std::byte> Executor::allocate(std::int64_t bytes) {
  const auto zeros = std::make_shared<Tensor>(DataType::uint8, Shape{bytes + arena_alignment});
  void* start = zeros->bytes().data();
  std::size_t room = zeros->bytes().size();
  return {zeros, static_cast<std::byte*>(std::align(arena_alignment, bytes, start, room))};
}

void Executor::copy(std::span<const MemoryCopy> copies) {
  for (const auto& [to, from, bytes] : copies) std::copy_n(from, bytes, to);
}

}  // namespace inferfuse
