// What lies between attention's two products. A warp has 16 queries, and takes their scores a tile of keys at a time.
#pragma once

#include "kernels/cuda/families/attention/scores.cuh"

namespace inferfuse {

template <int Patches>
__forceinline__ void for_each_in_rows(Patch<float> (&patches)[Patches], const auto& visit) {
#pragma unroll
  for (int i = 0; i < Patches * 8; ++i) visit(patches[i / 8][i % 8], row_in_patch(i));
}

template <int Patches>
__forceinline__ void scale_rows(Patch<float> (&patches)[Patches], const Vector<float, 2>& factors) {
  for_each_in_rows(patches, [&](float& value, int row) { value *= factors[row]; });
}

__forceinline__ uint32 add_halves(uint32 a, uint32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// A thread's part of one row's total, for half the instructions that float32 takes. Adding in a tree rounds no weight
/// more than five times.
template <int Patches>
__forceinline__ float total_of_halves(const Vector<uint32, 4> (&weights)[Patches], int row) {
  uint32 sums[Patches];
#pragma unroll
  for (int i = 0; i < Patches; ++i) sums[i] = add_halves(weights[i][row], weights[i][row + 2]);
#pragma unroll
  for (int step = 1; step < Patches; step *= 2) {
#pragma unroll
    for (int i = 0; i + step < Patches; i += 2 * step) sums[i] = add_halves(sums[i], sums[i + step]);
  }
  const auto both = convert<float>(bit_cast<Vector<float16, 2>>(sums[0]));
  return both[0] + both[1];
}

/// The state of the two rows that a thread shares with the rest of its quad: the largest score so far, and the total of
/// the weights. The quick exponential suits float32 too, since its error grows only where the weight vanishes.
class OnlineSoftmax {
 public:
  struct alignas(16) State {
    Vector<float, 2> peak, total;
  };
  struct Factors {
    Vector<float, 2> own, other;
  };

  __forceinline__ State state() const { return {peak_, total_}; }

  /// Takes in the state of other keys, and returns the factors by which the sums of both must shrink.
  __forceinline__ Factors join(const State& other) {
    Factors factors;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float peak = fmaxf(peak_[row], other.peak[row]);
      const float shift = peak == -infinity() ? 0 : peak;
      factors.own[row] = primitive::coarse::exp(peak_[row] - shift);
      factors.other[row] = primitive::coarse::exp(other.peak[row] - shift);
      total_[row] = total_[row] * factors.own[row] + other.total[row] * factors.other[row];
      peak_[row] = peak;
    }
    return factors;
  }

  /// Turns scores, times a positive scale, into weights in place. Returns the factors by which earlier sums must
  /// shrink. The weights will be rounded to Element.
  template <class Element, int Patches>
  __forceinline__ Vector<float, 2> absorb(Patch<float> (&scores)[Patches], float scale) {
    Vector<float, 2> peak = splat<2>(-infinity());
    for_each_in_rows(scores, [&](float score, int row) { peak[row] = fmaxf(peak[row], score); });
    Vector<float, 2> shift;
    Vector<float, 2> shrink;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      peak[row] = fmaxf(peak[row], __shfl_xor_sync(whole_warp, peak[row], 1));
      peak[row] = fmaxf(peak[row], __shfl_xor_sync(whole_warp, peak[row], 2));
      peak[row] = fmaxf(peak_[row], __fmul_rn(peak[row], scale));
      // A row may be masked so far, and not later.
      shift[row] = peak[row] == -infinity() ? 0 : peak[row];
      shrink[row] = primitive::coarse::exp(peak_[row] - shift[row]);
      total_[row] *= shrink[row];
    }
    peak_ = peak;
    // One instruction can scale and shift, but it rounds the shift. So a large one is subtracted first.
    if (!is_short_float<Element> || __any_sync(whole_warp, fmaxf(fabsf(shift[0]), fabsf(shift[1])) > large_peak)) {
      for_each_in_rows(scores, [&](float& score, int row) { score = __fmul_rn(score, scale) - shift[row]; });
      scale = 1;
      shift = {};
    }
    using primitive::coarse::log2_e;
    for_each_in_rows(scores, [&](float& score, int row) {
      score = primitive::coarse::exp2(fmaf(score, scale * log2_e, shift[row] * -log2_e));
      total_[row] += score;
    });
    return shrink;
  }

  /// Any number near the peak serves as well as the peak itself. So this keeps the old one, which spares the search for
  /// the new and the shrinking of the sums. It gives the rounded weights of a warp's scores, unless some would grow too
  /// large for float16. Then it returns false, and absorb() must be called.
  template <class Element, int Patches>
  __forceinline__ bool absorb_with_old_peak(const Patch<float> (&scores)[Patches], float scale,
                                            Vector<uint32, 4> (&weights)[Patches]) {
    using primitive::coarse::log2_e;
    constexpr float largest_total = 4096;
    Vector<float, 2> total{};
#pragma unroll
    for (int patch = 0; patch < Patches; ++patch) {
      Patch<float> exact;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        exact[i] = primitive::coarse::exp2(fmaf(scores[patch][i], scale * log2_e, peak_[row_in_patch(i)] * -log2_e));
        if (!is_same<Element, float16>) total[row_in_patch(i)] += exact[i];
      }
      weights[patch] = bit_cast<Vector<uint32, 4>>(convert<Element>(exact));
    }
    if constexpr (is_same<Element, float16>) total = {total_of_halves(weights, 0), total_of_halves(weights, 1)};
    const bool fits = total[0] + total[1] <= largest_total && fmaxf(fabsf(peak_[0]), fabsf(peak_[1])) <= large_peak;
    if (__any_sync(whole_warp, !fits)) return false;
    total_[0] += total[0];
    total_[1] += total[1];
    return true;
  }

  /// Turns scores into weights once all have been absorbed.
  template <int Patches>
  __forceinline__ void weigh(Patch<float> (&scores)[Patches], float scale) const {
    for_each_in_rows(scores, [&](float& score, int row) {
      score = primitive::coarse::exp(__fmul_rn(score, scale) - (peak_[row] == -infinity() ? 0 : peak_[row]));
    });
  }

  /// Returns the function that divides patches of weighted sums by their rows' totals. A row without a positive total
  /// becomes NaN, or zeros if Guarded.
  template <bool Guarded>
  __forceinline__ auto normaliser() const {
    const Vector<float, 2> total{quad_sum(total_[0]), quad_sum(total_[1])};
    const Vector<float, 2> scale{primitive::coarse::reciprocal(total[0]), primitive::coarse::reciprocal(total[1])};
    return [=](auto& sums) {
      for_each_in_rows(sums, [&](float& sum, int row) { sum = !Guarded || total[row] > 0 ? sum * scale[row] : 0.0f; });
    };
  }

 private:
  static constexpr float large_peak = 512;

  Vector<float, 2> peak_{-infinity(), -infinity()};
  Vector<float, 2> total_{};
};

/// For a softmax whose results the model rounds. It must have absorbed all keys.
template <class P, int Patches>
__forceinline__ void quantise_weights(const OnlineSoftmax& softmax, Patch<float> (&weights)[Patches]) {
  softmax.template normaliser<P::guarded>()(weights);
#pragma unroll
  for (int patch = 0; patch < Patches; ++patch) weights[patch] = P::WeightEpilogue::apply(weights[patch]);
}

}  // namespace inferfuse
