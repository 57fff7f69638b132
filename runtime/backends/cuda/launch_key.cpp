#include "runtime/backends/cuda/launch_key.h"

#include <algorithm>

namespace inferfuse::cuda {

LaunchKey::LaunchKey(const Kernel& kernel) {
  add(kernel.blocks);
  for (const Size& size : kernel.sizes) add(size);
  for (const Operand& operand : kernel.pointers) add(operand);
  for (const TensorMap& map : kernel.maps) {
    add(map.tensor);
    for (const Size& size : map.tensor.layout.shape) add(size);
    for (const Size& stride : map.tensor.layout.strides) add(stride);
  }
}

bool LaunchKey::uses(BufferId buffer) const {
  return std::ranges::any_of(starts_, [&](const auto& start) { return start.first == buffer; });
}

bool LaunchKey::matches(const Arena& arena) const {
  return std::ranges::all_of(sizes_, [&](const auto& size) { return arena.sizes()(size.first) == size.second; }) &&
         std::ranges::all_of(starts_, [&](const auto& start) { return arena.start_of(start.first) == start.second; });
}

void LaunchKey::update(const Arena& arena) {
  for (auto& [size, value] : sizes_) value = arena.sizes()(size);
  for (auto& [buffer, start] : starts_) start = arena.start_of(buffer);
}

void LaunchKey::add(const Size& size) {
  if (!size.is_constant() && std::ranges::none_of(sizes_, [&](const auto& known) { return known.first.is(size); }))
    sizes_.emplace_back(size, 0);
}

void LaunchKey::add(const Operand& operand) {
  if (const auto* buffer = std::get_if<BufferId>(&operand.memory); buffer != nullptr && !uses(*buffer))
    starts_.emplace_back(*buffer, nullptr);
  add(operand.layout.offset);
}

}  // namespace inferfuse::cuda
