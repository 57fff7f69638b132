#include "kernels/cpu/positions.h"

#include <algorithm>

namespace inferfuse::cpu {

Positions::Positions(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Axis& inner = outer_.empty() ? run_ : outer_.back();
    if (inner.size == 1) {
      inner = {shape[axis], strides[axis]};
    } else if (strides[axis] == inner.size * inner.stride) {
      inner.size *= shape[axis];
    } else {
      outer_.push_back({shape[axis], strides[axis]});
    }
    count_ *= shape[axis];
  }
}

Positions::Positions(const Layout& layout, std::int64_t first, std::int64_t last)
    : Positions(std::span(layout.shape).subspan(first, last - first),
                std::span(layout.strides).subspan(first, last - first)) {}

void Positions::list(std::int64_t first, std::span<std::int64_t> offsets) const {
  const std::int64_t stride = run_stride();
  while (!offsets.empty()) {
    const std::int64_t length = std::min<std::int64_t>(run_length() - first % run_length(), std::ssize(offsets));
    const std::int64_t start = offset(first);
    for (std::int64_t i = 0; i < length; ++i) offsets[i] = start + i * stride;
    offsets = offsets.subspan(length);
    first += length;
  }
}

}  // namespace inferfuse::cpu
