#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/tensors/shape.h"

namespace inferfuse {

/// How a convolution's or a pool's window moves along one spatial axis.
struct WindowAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;

  bool operator==(const WindowAxis&) const = default;

  /// The input positions from the window's first tap to its last.
  constexpr std::int64_t span() const { return (size - 1) * dilation + 1; }
  template <class Number>
  constexpr Number output_size(Number input_size) const {
    return (input_size + pad_before + pad_after - span()) / stride + 1;
  }
};

using Window = std::vector<WindowAxis>;

/// Padding lets a window outgrow its input, so the input's size does not bound the memory for its taps.
constexpr std::int64_t max_window_taps = std::int64_t{1} << 24;

std::string to_string(const Window& window);
/// The number of positions in the window.
std::int64_t tap_count(const Window& window);
/// Throws unless sizes, strides and dilations are positive, no pad is negative, and nothing can overflow.
void check_window(const Window& window);
/// `input`, which is [batch, channels, spatial...], with the spatial sizes that the window leaves.
/// Throws if the window is malformed, has a negative pad, or does not fit.
Sizes window_output_shape(const Window& window, const Sizes& input);
/// Where each tap of the window lies within one channel of `input`, for the spatial output index `position`.
/// Taps in the padding get -1.
std::vector<std::int64_t> tap_offsets(const Window& window, const Shape& input, const Shape& position);

}  // namespace inferfuse
