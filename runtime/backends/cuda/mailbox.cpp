#include "runtime/backends/cuda/mailbox.h"

#include <algorithm>

#include "graph/tensors/shape.h"
#include "kernels/cuda/toolkit/pinned_memory.h"
#include "runtime/backends/memory_planner.h"

namespace inferfuse::cuda {

OutputViews Mailbox::divert(OutputViews outputs) {
  constexpr std::int64_t most_numbers = 8;
  destination_ = {};
  if (outputs.empty()) return outputs;
  TensorView<void>& last = outputs.back();
  const std::int64_t count = element_count(last.shape);
  if (last.location != Location::host || is_floating(last.type) || count > most_numbers) return outputs;
  if (!memory_) memory_ = allocate_pinned(gpu_, arena_alignment);
  destination_ = {static_cast<std::byte*>(last.data), static_cast<std::size_t>(count * size_of(last.type))};
  last.data = memory_.get();
  last.location = Location::device;
  return outputs;
}

void Mailbox::deliver() { std::copy_n(memory_.get(), destination_.size(), destination_.begin()); }

}  // namespace inferfuse::cuda
