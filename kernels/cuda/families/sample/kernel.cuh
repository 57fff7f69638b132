// GridSample and RoiAlign, as graph/operators/sample.h and pool_regions.h define them. A thread computes a few channels
// of one point or bin.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/extents.cuh"

namespace inferfuse {

template <class P>
struct Sampler {
  using Real = Wide<typename P::Coordinates::Stored>;
  using T = Wide<typename P::Image::Stored>;
  using Values = Vector<T, P::vector>;

  struct Tap {
    int index;
    Real weight;
  };

  int point;
  int channel;

  /// Neighbouring threads follow whichever is contiguous in the image.
  __forceinline__ explicit Sampler(const auto& arguments) {
    const int thread = blockIdx.x * P::threads + threadIdx.x;
    point = P::follows_channels ? thread / P::vectors : thread % P::points;
    channel = (P::follows_channels ? thread % P::vectors : thread / P::points) * P::vector;
    let_next_kernel_start(arguments);
    wait_for_earlier_kernels();
  }

  __forceinline__ bool is_idle() const { return point >= P::points || channel >= P::vectors * P::vector; }

  /// Zeros for a pixel without weight, whatever it holds.
  __forceinline__ Values weighted(const auto& arguments, int pixel, Real weight) const {
    if (weight == 0) return {};
    Values values = P::Image::template load<P::vector>(arguments, pixel, channel);
#pragma unroll
    for (int i = 0; i < P::vector; ++i) values[i] *= T(weight);
    return values;
  }
};

template <class P>
struct SampleKernel {
  using Real = typename Sampler<P>::Real;
  using Tap = typename Sampler<P>::Tap;
  enum Border { zeros, repeat, reflect };
  enum Units { pixels, centres, edges };
  static constexpr int rank = P::Shape::rank;
  static constexpr int tap_bits = P::taps / 2;

  static __forceinline__ Tap inside(int index, Real weight, int extent) {
    if (uint32(index) < uint32(extent)) return {index, weight};
    if (P::border == zeros) return {0, 0};
    if (P::border == repeat) return {index < 0 ? 0 : extent - 1, weight};
    const uint32 period = P::units == centres ? 2u * larger(extent - 1, 1) : 2u * extent;
    const uint32 phase = uint32(index >= 0 ? index : P::units == centres ? -index : -index - 1) % period;
    return {smaller(phase < extent ? phase : period - phase - (P::units == centres ? 0 : 1), extent - 1), weight};
  }

  static __forceinline__ void find_taps(Real coordinate, int extent, Tap (&taps)[P::taps]) {
    constexpr Real farthest = 1 << 30;
    const Real unbounded = P::units == pixels    ? coordinate
                           : P::units == centres ? (coordinate + 1) / 2 * (extent - 1)
                                                 : (rounded_product(coordinate + 1, Real(extent)) - 1) / 2;
    const Real position = primitive::min(primitive::max(unbounded, -farthest), farthest);
    const int low = convert<int>(P::taps == 1 ? primitive::round(position) : floor(position));
    const Real t = position - floor(position);
    constexpr Real a = -0.75;
    const auto inner = [](Real distance) { return ((a + 2) * distance - (a + 3)) * distance * distance + 1; };
    const auto outer = [](Real distance) { return a * (((distance - 5) * distance + 8) * distance - 4); };
    const Real linear[] = {1 - t, t};
    const Real cubic[] = {outer(t + 1), inner(t), inner(1 - t), outer(2 - t)};
#pragma unroll
    for (int i = 0; i < P::taps; ++i)
      taps[i] = inside(low + i - P::taps / 4, P::taps == 1 ? 1 : P::taps == 2 ? linear[i % 2] : cubic[i], extent);
  }

  /// Fusing it with the next subtraction would move a point that lies between two pixels.
  static __forceinline__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
  static __forceinline__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }

  static __forceinline__ void run(const auto& arguments) {
    const Sampler<P> sampler(arguments);
    if (sampler.is_idle()) return;
    Tap taps[rank][P::taps];
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      find_taps(P::Coordinates::template load<1>(arguments, sampler.point, rank - 1 - axis)[0], P::Shape::at(axis),
                taps[axis]);
    }
    typename Sampler<P>::Values sums{};
#pragma unroll 16
    for (int corner = 0; corner < 1 << (tap_bits * rank); ++corner) {
      Tap pixel{sampler.point / P::places, 1};
#pragma unroll
      for (int axis = 0; axis < rank; ++axis) {
        const Tap tap = taps[axis][(corner >> (tap_bits * axis)) % P::taps];
        pixel = {pixel.index * P::Shape::at(axis) + tap.index,
                 tap.weight == 0 || pixel.weight == 0 ? 0 : pixel.weight * tap.weight};
      }
      combine_into<Sum>(sums, sampler.weighted(arguments, pixel.index, pixel.weight));
    }
    P::Epilogue::finish(arguments, sampler.point, sampler.channel, sums);
  }
};

template <class P>
struct RegionsKernel {
  using Real = typename Sampler<P>::Real;
  using T = typename Sampler<P>::T;
  using Tap = typename Sampler<P>::Tap;

  /// The samples of a bin along one axis. Only `count` of them, from `first` on, can be near the image.
  struct Side {
    int extent;
    Real start;
    Real size;
    Real samples;
    Real first;
    int count;

    __forceinline__ Side(const auto& arguments, int region, int axis, int bin) : extent(P::Shape::at(axis)) {
      const auto edge = [&](int column) {
        return P::Coordinates::template load<1>(arguments, region, column)[0] * P::scale -
               Real(P::half_pixel ? 0.5 : 0);
      };
      const Real length = edge(3 - axis) - edge(1 - axis);
      size = (P::half_pixel ? length : primitive::max(length, Real(1))) / (axis == 0 ? P::bins_down : P::bins_across);
      samples = P::samples > 0 ? Real(P::samples) : fmax(Real(0), ceil(size));
      start = edge(1 - axis) + bin * size;
      first = P::samples > 0 ? 0 : fmax(Real(0), floor((-1 - start) / (size / samples)) - 1);
      count = P::samples > 0 ? P::samples : convert<int>(fmin(samples - first, Real(2) * extent + 8));
    }

    /// Whether the sample is near the image.
    __forceinline__ bool find_taps(int number, Tap (&taps)[2]) const {
      const Real position = start + (first + number + Real(0.5)) * size / samples;
      const Real inside = fmin(fmax(position, Real(0)), Real(extent - 1));
      const int low = smaller(int(inside), extent - 1);
      taps[0] = {low, 1 - (inside - low)};
      taps[1] = {smaller(low + 1, extent - 1), inside - low};
      return position >= -1 && position <= extent;
    }
  };

  static __forceinline__ int image_of(const auto& arguments, int region) {
    int64 number = P::Numbers::template load<1>(arguments, region, 0)[0];
    if (number < 0) number += P::images;
    if (uint64(number) < P::images) return int(number);
    arguments.flags().bad_index = 1;
    return 0;
  }

  static __forceinline__ void run(const auto& arguments) {
    using How = If<P::maximum != 0, Maximum, Sum>;
    const Sampler<P> sampler(arguments);
    if (sampler.is_idle()) return;
    const int region = sampler.point / P::places;
    const int image = image_of(arguments, region);
    const Side down(arguments, region, 0, sampler.point / P::bins_across % P::bins_down);
    const Side across(arguments, region, 1, sampler.point % P::bins_across);

    auto totals = splat<P::vector>(How::template identity<T>());
    int taken = 0;
    for (int y = 0; y < down.count; ++y) {
      Tap rows[2];
      if (!down.find_taps(y, rows)) continue;
      for (int x = 0; x < across.count; ++x) {
        Tap columns[2];
        if (!across.find_taps(x, columns)) continue;
        ++taken;
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          const Tap row = rows[corner / 2];
          const Tap column = columns[corner % 2];
          const int pixel = (image * down.extent + row.index) * across.extent + column.index;
          combine_into<How>(totals, sampler.weighted(arguments, pixel, row.weight * column.weight));
        }
      }
    }
    const Real samples = fmax(down.samples * across.samples, Real(1));
    if (taken < samples) combine_into<How>(totals, splat<P::vector>(T(0)));
#pragma unroll
    for (int i = 0; i < P::vector; ++i) totals[i] /= P::maximum ? 1 : T(samples);
    P::Epilogue::finish(arguments, sampler.point, sampler.channel, totals);
  }
};

}  // namespace inferfuse
