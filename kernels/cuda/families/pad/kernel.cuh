// Padding with a constant, one element per thread.
#pragma once

#include "kernels/cuda/device/access.cuh"

namespace inferfuse {

template <auto Input, auto Before, auto Output>
struct PaddedAxis {
  /// Takes this axis off `output_position` and adds it to `input_position`. Returns whether it is outside the padding.
  static __forceinline__ bool step(uint32& output_position, int& input_position, int& input_scale) {
    const int position = int(output_position % Output) - Before;
    output_position = output_position / Output;
    const bool inside = uint32(position) < Input;
    if (inside) input_position += position * input_scale;
    input_scale *= Input;
    return inside;
  }
};

template <class P>
struct PadKernel {
  template <class... InnermostFirst>
  static __forceinline__ auto element(const auto& arguments, uint32 position, List<InnermostFirst...>) {
    int source = 0;
    int scale = 1;
    const bool inside = (InnermostFirst::step(position, source, scale) && ...);
    return inside ? P::Input::template load<1>(arguments, source, 0) : P::Fill::template load<1>(arguments, 0, 0);
  }

  static __forceinline__ void run(const auto& arguments) {
    const uint32 position = blockIdx.x * P::threads + threadIdx.x;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    if (position < P::elements)
      P::Output::store(arguments, position, 0, element(arguments, position, typename P::Axes{}));
  }
};

}  // namespace inferfuse
