// One spatial axis of a convolution or of a transposed one, as the halo kernel walks it.
//
// The outputs of a transposed convolution that lie a stride apart see the same taps. Each such phase is an ordinary
// convolution of stride 1, and a site is an output's position within its phase. A plain convolution has one phase.
#pragma once

#include "kernels/cuda/device/given.cuh"

namespace inferfuse {

template <auto Input, auto Output, int Size, int Stride, int Dilation, auto Padding, bool Transposed>
struct PhasedAxis {
  static constexpr auto input = Input;
  static constexpr auto output = Output;
  static constexpr int size = Size;
  static constexpr int dilation = Dilation;
  static constexpr int phases = Transposed ? Stride : 1;
  /// How far the window moves over the input from one site to the next.
  static constexpr int stride = Transposed ? 1 : Stride;
  static constexpr int most_taps = ceil_div(Size, phases);
  static constexpr int span = (most_taps - 1) * Dilation + 1;

  static __forceinline__ int sites(int phase) { return uint32(Output - phase + phases - 1) / phases; }

  static __forceinline__ int taps(int phase) {
    return Size % phases == 0 ? most_taps : ceil_div(Size - lowest_weight(phase), phases);
  }

  /// The input position under a site's first tap.
  static __forceinline__ int start(int site, int phase) {
    return Transposed ? site + (phase + Padding) / Stride - (taps(phase) - 1) : site * Stride - Padding;
  }

  /// The position among the weights of one of a phase's taps.
  static __forceinline__ int weight(int tap, int phase) {
    return Transposed ? lowest_weight(phase) + (taps(phase) - 1 - tap) * Stride : tap;
  }

 private:
  static __forceinline__ int lowest_weight(int phase) { return (phase + Padding) % phases; }
};

}  // namespace inferfuse
