// Whether boxes overlap by more than a threshold, to the bit as the reference decides it.
#pragma once

#include "kernels/cuda/device/core.cuh"

namespace inferfuse {

/// The low corner and then the high one.
using Box = Vector<float, 4>;

/// The intersection over the union exceeds t where the intersection exceeds t / (1 + t) of the two areas' sum. That
/// needs no division and no branch, and settles all pairs but those within rounding of the threshold.
class OverlapTest {
 public:
  explicit __forceinline__ OverlapTest(float most) : most_(most) {
    // A NaN leaves every pair in doubt.
    const float share = most > 0 ? most / (1 + most) : bit_cast<float>(~0U);
    low_share_ = 0.9999F * share;
    high_share_ = 1.0001F * share;
  }

  /// Whether any of the `others` overlaps the box by more.
  __forceinline__ bool is_hidden(const Box& box, const Box* others, int count) const {
    bool is_possible = false;
    bool is_sure = false;
#pragma unroll 4
    for (int i = 0; i < count; ++i) {
      const Box other = others[i];
      const float common = intersection(other, box);
      const float areas = area(other) + area(box);
      is_possible |= !(common < low_share_ * areas);
      is_sure |= common > high_share_ * areas;
    }
#pragma unroll 1
    for (int i = 0; is_possible && !is_sure && i < count; ++i) {
      const float common = intersection(others[i], box);
      is_sure = (common > 0 ? common / (area(others[i]) + area(box) - common) : 0) > most_;
    }
    return is_sure;
  }

 private:
  // Products are rounded by themselves, as the reference's are.
  static __forceinline__ float area(const Box& box) { return __fmul_rn(box[2] - box[0], box[3] - box[1]); }
  static __forceinline__ float intersection(const Box& a, const Box& b) {
    const auto side = [&](int axis) { return fmaxf(fminf(a[axis + 2], b[axis + 2]) - fmaxf(a[axis], b[axis]), 0); };
    return __fmul_rn(side(0), side(1));
  }

  float most_;
  float low_share_;
  float high_share_;
};

}  // namespace inferfuse
