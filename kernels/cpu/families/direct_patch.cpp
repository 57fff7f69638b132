#include "kernels/cpu/families/direct_patch.h"

#include <algorithm>

namespace inferfuse::cpu {

DirectPatch::DirectPatch(const Request& request, int size)
    : budget_(request.weights.budget()),
      weights_(*request.anchor->input(1).constant()),
      outputs_{weights_.type().shape.size() == 4 ? size : 1, size},
      taps_{outputs_.rows > 1 ? weights_.type().shape[2] : 1, weights_.type().shape.back()},
      channels_(weights_.type().shape[1]),
      panels_(*request.target.routines, taps_.rows * taps_.columns * channels_, weights_.type().shape[0]) {}

bool DirectPatch::prepare() const try {
  const std::scoped_lock lock(mutex_);
  if (packed_) return true;
  const std::int64_t depth = panels_.depth();
  depth_offsets_.resize(depth);
  const std::int64_t taps = taps_.rows * taps_.columns;
  for (std::int64_t k = 0; k < depth; ++k) {
    const std::int64_t pixel = k % taps / taps_.columns * side() + k % taps_.columns;
    depth_offsets_[k] = static_cast<std::int32_t>(pixel * channels_ + k / taps);
  }

  const Tensor weights = weights_.value().cast(DataType::float32);
  packed_ = budget_.allocate(panels_.size() * std::int64_t{sizeof(float)});
  auto* packed = reinterpret_cast<float*>(packed_.get());
  std::fill_n(packed, panels_.size(), 0.0F);
  for (std::int64_t panel = 0; panel < panels_.count(); ++panel) {
    for (std::int64_t column = 0; column < panels_.columns(panel, panel + 1); ++column) {
      const float* filter = &weights.elements<float>()[(panels_.first_column(panel) + column) * depth];
      for (std::int64_t k = 0; k < depth; ++k) packed[panels_.offset(panel, k) + column] = filter[k];
    }
  }
  return true;
} catch (const std::exception&) {
  return false;
}

void DirectPatch::convolve(const float* const* pixels, float* gathered, Panels::Part group, Tile line,
                           std::int64_t line_stride) const {
  for (std::int64_t pixel = 0; pixel < (outputs_.rows + taps_.rows - 1) * side(); ++pixel)
    std::copy_n(pixels[pixel], channels_, gathered + pixel * channels_);
  const std::array<std::int64_t, 4> row_offsets{0, channels_, 2 * channels_, 3 * channels_};
  group.packed = reinterpret_cast<const float*>(packed_.get());
  for (std::int64_t y = 0; y < outputs_.rows; ++y) {
    panels_.multiply({.extent = {outputs_.columns},
                      .left = gathered + y * side() * channels_,
                      .row_offsets = row_offsets.data(),
                      .depth_offsets = depth_offsets_.data(),
                      .depth = panels_.depth(),
                      .finish = {{line.data + y * line_stride, line.stride}}},
                     group, group);
  }
}

}  // namespace inferfuse::cpu
