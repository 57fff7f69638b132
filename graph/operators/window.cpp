#include "graph/operators/window.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {

std::string to_string(const Window& window) {
  const auto list = [&](std::int64_t WindowAxis::* member) {
    Shape values;
    for (const WindowAxis& axis : window) values.push_back(axis.*member);
    return to_string(values);
  };
  return fmt::format("size={} stride={} dilation={} before={} after={}", list(&WindowAxis::size),
                     list(&WindowAxis::stride), list(&WindowAxis::dilation), list(&WindowAxis::pad_before),
                     list(&WindowAxis::pad_after));
}

std::int64_t tap_count(const Window& window) {
  Shape sizes;
  for (const WindowAxis& axis : window) sizes.push_back(axis.size);
  return element_count(sizes);
}

void check_window(const Window& window) {
  // The product of two such numbers cannot overflow.
  constexpr std::int64_t limit = std::int64_t{1} << 30;
  for (const WindowAxis& axis : window) {
    if (std::min({axis.size, axis.stride, axis.dilation}) < 1 || std::min(axis.pad_before, axis.pad_after) < 0) {
      invalid("the window {} needs positive sizes, strides and dilations, and no negative pad", to_string(window));
    }
    if (std::max({axis.size, axis.stride, axis.dilation, axis.pad_before, axis.pad_after}) > limit) {
      invalid("the window {} is too large", to_string(window));
    }
  }
  if (tap_count(window) > max_window_taps)
    unsupported("the window {} has over {} taps", to_string(window), max_window_taps);
}

Sizes window_output_shape(const Window& window, const Sizes& input) {
  check_window(window);
  if (window.empty() || input.size() != window.size() + 2) {
    invalid("a window of {} axes does not suit {}, which must be [batch, channels, spatial...]", window.size(),
            to_string(input));
  }
  Sizes output = input;
  for (std::size_t index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    if (axis.span() > input[index + 2] + axis.pad_before + axis.pad_after) {
      invalid("the window {} does not fit in {}", to_string(window), to_string(input));
    }
    output[index + 2] = axis.output_size(input[index + 2]);
  }
  return output;
}

std::vector<std::int64_t> tap_offsets(const Window& window, const Shape& input, const Shape& position) {
  std::vector<std::int64_t> offsets(1, 0);
  for (std::size_t index = 0; index < window.size(); ++index) {
    const WindowAxis& axis = window[index];
    const std::int64_t extent = input[index + 2];
    std::vector<std::int64_t> extended;
    extended.reserve(offsets.size() * axis.size);
    for (const std::int64_t outer : offsets) {
      for (std::int64_t tap = 0; tap < axis.size; ++tap) {
        const std::int64_t at = position[index] * axis.stride - axis.pad_before + tap * axis.dilation;
        extended.push_back(outer < 0 || at < 0 || at >= extent ? -1 : outer * extent + at);
      }
    }
    offsets = std::move(extended);
  }
  return offsets;
}

}  // namespace inferfuse
