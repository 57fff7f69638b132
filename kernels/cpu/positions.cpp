#include "kernels/cpu/positions.h"

#include <algorithm>

namespace inferfuse::cpu {

Positions::Positions(Shape shape, Shape strides) : count_(element_count(shape)) {
  Layout layout{{}, std::move(shape), std::move(strides)};
  coalesce({&layout, 1});
  shape_ = std::move(layout.shape);
  strides_ = std::move(layout.strides);
}

Positions::Positions(const Layout& layout, std::int64_t first, std::int64_t last)
    : Positions({layout.shape.begin() + first, layout.shape.begin() + last},
                {layout.strides.begin() + first, layout.strides.begin() + last}) {}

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
