// Depthwise convolution and pooling along one row of outputs.

#include "kernels/cpu/simd/finish.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

using Outputs = Sums<window_block, 1>;

/// One vector of channels along one line of the image, from the first pixel under a block's windows on.
struct Line {
  const float* pixels;
  std::int64_t stride;
  std::int64_t start;
  std::int64_t width;
  std::int64_t channels;

  bool has(std::int64_t x) const { return static_cast<std::uint64_t>(start + x) < static_cast<std::uint64_t>(width); }
};

template <WindowKind Kind>
struct Tap {
  static constexpr float identity = Kind == WindowKind::max ? -infinity : 0;

  static Vector weight(const WindowRow& row, std::int64_t offset, std::int64_t tap, std::int64_t channels) {
    return Kind == WindowKind::convolve ? load(row.weights.data + offset + tap * row.weights.stride, channels)
                                        : splat(1);
  }
  static Vector add(Vector sum, Vector pixel, Vector weight) {
    return Kind == WindowKind::max ? maximum(sum, pixel) : sum + pixel * weight;
  }
};

/// With the window's size and stride known, each pixel is loaded once for all the outputs that see it, and only the
/// outermost can lie in the padding.
template <WindowKind Kind, int Size, int Stride>
struct FixedWindow : Tap<Kind> {
  static constexpr int span = (window_block - 1) * Stride + Size;
  static constexpr int margin = Size / 2;

  static bool fits(const WindowRow& row) {
    const std::int64_t end = row.start + (row.extent.rows - 1) * Stride + Size;
    return row.across.size == Size && row.across.stride == Stride && row.across.dilation == 1 &&
           row.extent.rows >= window_block && row.start >= -margin && end <= row.width + margin;
  }

  static void add_line(Outputs& outputs, const WindowRow& row, const Line& line, std::int64_t weights) {
    std::array<Vector, Size> taps;
#pragma GCC unroll 8
    for (int tap = 0; tap < Size; ++tap) taps[tap] = Tap<Kind>::weight(row, weights, tap, line.channels);
    const float* address = line.pixels;
#pragma GCC unroll 32
    for (int x = 0; x < span; ++x, address += line.stride) {
      // Otherwise the compiler keeps an address for each pixel, in more registers than there are.
      asm("" : "+r"(address));
      const bool inside = (x >= margin && x < span - margin) || line.has(x);
      const Vector pixel = inside ? load(address, line.channels) : splat(Tap<Kind>::identity);
      outputs.each([&](Vector& sum, int output, int) {
        const int tap = x - output * Stride;
        if (tap >= 0 && tap < Size) sum = Tap<Kind>::add(sum, pixel, taps[tap]);
      });
    }
  }
};

template <WindowKind Kind>
struct AnyWindow : Tap<Kind> {
  static bool fits(const WindowRow& /*row*/) { return true; }

  static void add_line(Outputs& outputs, const WindowRow& row, const Line& line, std::int64_t weights) {
    for (std::int64_t tap = 0; tap < row.across.size; ++tap) {
      const Vector weight = Tap<Kind>::weight(row, weights, tap, line.channels);
      outputs.each([&](Vector& sum, int output, int) {
        const std::int64_t x = tap * row.across.dilation + output * row.across.stride;
        if (line.has(x)) sum = Tap<Kind>::add(sum, load(line.pixels + x * line.stride, line.channels), weight);
      });
    }
  }
};

/// Returns whether the row was one for this Window.
template <class Window>
[[gnu::flatten, gnu::noinline]] bool slide_with(const WindowRow& row) {
  if (!Window::fits(row)) return false;
  const std::int64_t last_block = row.extent.rows > window_block ? row.extent.rows - window_block : 0;
  for (std::int64_t done = 0; done < row.extent.rows; done += window_block) {
    // The last block moves back to be whole, and computes some outputs again.
    const std::int64_t first = least(done, last_block);
    const std::int64_t start = row.start + first * row.across.stride;
    each_vector(row.extent.columns, [&](std::int64_t channel, std::int64_t count) {
      Outputs outputs;
      outputs.each([](Vector& sum, int, int) { sum = splat(Window::identity); });
      Line line{row.image + start * row.pixel_stride + channel, row.pixel_stride, start, row.width, count};
      for (std::int64_t y = 0; y < row.lines; ++y, line.pixels += row.line_stride) {
        Window::add_line(outputs, row, line, y * row.across.size * row.weights.stride + channel);
      }
      outputs.finish(row.finish, row.extent, first, channel);
    });
  }
  return true;
}

template <class... Windows>
void slide_with_first_of(const WindowRow& row) {
  static_cast<void>((... || (Windows::fits(row) && slide_with<Windows>(row))));
}

}  // namespace

void slide(const WindowRow& row) {
  using enum WindowKind;
  if (row.kind == convolve) {
    slide_with_first_of<FixedWindow<convolve, 3, 1>, FixedWindow<convolve, 3, 2>, FixedWindow<convolve, 5, 1>,
                        FixedWindow<convolve, 5, 2>, FixedWindow<convolve, 7, 1>, AnyWindow<convolve>>(row);
  } else if (row.kind == max) {
    slide_with_first_of<FixedWindow<max, 2, 1>, FixedWindow<max, 2, 2>, FixedWindow<max, 3, 1>, FixedWindow<max, 3, 2>,
                        FixedWindow<max, 5, 1>, AnyWindow<max>>(row);
  } else {
    slide_with<AnyWindow<sum>>(row);
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
