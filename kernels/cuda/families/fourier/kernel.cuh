// Fast Fourier transforms of any length, by Stockham's algorithm. A block takes one frame after another, in shared
// memory if they fit. A length with a large factor becomes a convolution with a chirp (Bluestein's algorithm), and an
// inverse transform is the conjugate of the forward transform of the conjugate.
#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/workspace.cuh"

namespace inferfuse {

template <class P>
class FourierKernel {
  using Real = Wide<typename P::Output::Stored>;

  struct alignas(2 * sizeof(Real)) Point {
    Real real;
    Real imaginary;

    __forceinline__ Point operator+(Point other) const { return {real + other.real, imaginary + other.imaginary}; }
    __forceinline__ Point operator*(Real factor) const { return {real * factor, imaginary * factor}; }
    __forceinline__ Point operator*(Point other) const {
      return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
    }
    __forceinline__ Point conjugate() const { return {real, -imaginary}; }
  };

  /// `exp(-2 pi i * part / whole)`.
  static __forceinline__ Point turn(int part, int whole) {
    const Real half_turns = Real(2 * part > whole ? whole - part : -part) * 2 / whole;
    if constexpr (is_same<Real, float>) {
      return {cospif(half_turns), sinpif(half_turns)};
    } else {
      return {cospi(half_turns), sinpi(half_turns)};
    }
  }

  static __forceinline__ Point chirp(int i) { return turn(int(int64{i} * i % (2 * P::length)), 2 * P::length); }

  /// As in graph/operators/fourier.h.
  static __forceinline__ int working_length() {
    int rest = P::length;
#pragma unroll 1
    for (int factor = 2; factor <= P::largest_radix && rest > 1; ++factor) {
      while (rest % factor == 0) rest /= factor;
    }
    return rest == 1 ? int(P::length) : 1 << (32 - __clz(2 * P::length - 2));
  }

  /// Calls `body(i)` for `count` numbers, and waits for the whole block.
  static __forceinline__ void each(int count, const auto& body) {
    for (int i = threadIdx.x; i < count; i += P::threads) body(i);
    __syncthreads();
  }

  int room_ = working_length();
  Point* points_;
  Point* spare_;
  Point* roots_;
  /// The spectrum of the chirp's conjugate.
  Point* response_;

  __forceinline__ bool convolves() const { return room_ != P::length; }

  /// Each pass makes transforms of `span` points from those of `done`.
  __forceinline__ void transform() {
    for (int done = 1; done < room_;) {
      int radix = room_ / done % 4 == 0 ? 4 : 2;
      while (room_ / done % radix != 0) ++radix;
      const int span = done * radix;
      each(room_, [&](int i) {
        const Point* term = points_ + i / span * done + i % done;
        const int step = i % span * (room_ / span);
        Point sum = *term;
        for (int j = 1, power = 0; j < radix; ++j) {
          power += power + step < room_ ? step : step - room_;
          sum = sum + term[j * (room_ / radix)] * roots_[power];
        }
        spare_[i] = sum;
      });
      Point* const result = spare_;
      spare_ = points_;
      points_ = result;
      done = span;
    }
  }

  explicit __forceinline__ FourierKernel(const auto& arguments) {
    const bool fits = (convolves() ? 4 : 3) * int64{room_} * sizeof(Point) <= P::shared_bytes;
    points_ =
        fits ? &dynamic_shared<Point>() : workspace_of<Point, P>(arguments) + int64{blockIdx.x} * P::points_per_block;
    spare_ = points_ + room_;
    roots_ = spare_ + room_;
    response_ = roots_ + room_;
    each(room_, [&](int i) { roots_[i] = turn(i, room_); });
    if (!convolves()) return;
    each(room_, [&](int i) {
      const int distance = smaller(i, room_ - i);
      points_[i] = distance < P::length ? chirp(distance).conjugate() * (Real(1) / room_) : Point{};
    });
    transform();
    each(room_, [&](int i) { response_[i] = points_[i]; });
  }

  static __forceinline__ Point load(const auto& arguments, int frame, int i) {
    const int sample = frame % P::frames * P::hop + i;
    if (i >= (P::gives_real ? P::length / 2 + 1 : P::length) || sample >= P::samples) return {};
    const auto part = [&](int number) -> Real {
      return P::Signal::template load<1>(arguments, frame / P::frames * P::samples + sample, number)[0];
    };
    Point x{part(0), P::parts > 1 ? part(1) : 0};
    if (P::has_window) x = x * Real(P::Window::template load<1>(arguments, i, 0)[0]);
    const bool has_mirror = P::gives_real && i != 0 && 2 * i != P::length;
    return P::inverse ? x.conjugate() * (Real(has_mirror ? 2 : 1) / int(P::length)) : x;
  }

  __forceinline__ void run_frame(const auto& arguments, int frame) {
    each(room_,
         [&](int i) { points_[i] = convolves() ? load(arguments, frame, i) * chirp(i) : load(arguments, frame, i); });
    transform();
    if (convolves()) {
      each(room_, [&](int i) { points_[i] = (points_[i] * response_[i]).conjugate(); });
      transform();
    }
    each(P::bins, [&](int i) {
      const Point bin = convolves() ? points_[i].conjugate() * chirp(i) : points_[i];
      P::Output::store(arguments, frame * P::bins + i, 0, splat<1>(bin.real));
      // Adding zero keeps the phase of a real bin from depending on the sign.
      const Real imaginary = (P::inverse ? -bin.imaginary : bin.imaginary) + 0;
      if (!P::gives_real) P::Output::store(arguments, frame * P::bins + i, 1, splat<1>(imaginary));
    });
  }

 public:
  static __forceinline__ void run(const auto& arguments) {
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
    FourierKernel block(arguments);
    for (int frame = blockIdx.x; frame < P::transforms; frame += P::blocks) block.run_frame(arguments, frame);
  }
};

}  // namespace inferfuse
