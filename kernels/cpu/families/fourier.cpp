// Fast Fourier transforms of any length, by Stockham's algorithm, which needs no reordering. Each lane of a vector
// takes a frame of its own.

#include "graph/operators/fourier.h"

#include <complex>
#include <numbers>

#include "kernels/cpu/families.h"
#include "kernels/cpu/quad.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {
namespace {

using Factor = std::complex<float>;

/// A complex number from each of four frames.
struct Point {
  Quad real;
  Quad imaginary;

  Point operator+(const Point& other) const { return {real + other.real, imaginary + other.imaginary}; }
  Point operator-(const Point& other) const { return {real - other.real, imaginary - other.imaginary}; }
  Point operator*(float factor) const { return {real * factor, imaginary * factor}; }
  Point operator*(Factor factor) const {
    return {real * factor.real() - imaginary * factor.imag(), real * factor.imag() + imaginary * factor.real()};
  }
  Point times_minus_i() const { return {imaginary, -real}; }
  Point conjugate() const { return {real, -imaginary}; }
};

/// `exp(-2 pi i * part / whole)`.
Factor turn(std::int64_t part, std::int64_t whole) {
  return Factor(std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole)));
}

/// The forward transform of a length that has no factor above `largest_radix`.
class Stockham {
 public:
  explicit Stockham(std::int64_t length) : roots_(length) {
    for (std::int64_t i = 0; i < length; ++i)
      roots_[i] = 2 * i <= length ? turn(i, length) : std::conj(roots_[length - i]);
  }

  std::int64_t length() const { return std::ssize(roots_); }

  /// Overwrites both. The result is in `points`, and the two may have changed places.
  void transform(Point*& points, Point*& spare) const {
    for (std::int64_t done = 1; done < length(); std::swap(points, spare)) {
      const std::int64_t rest = length() / done;
      std::int64_t radix = rest % 4 == 0 ? 4 : 2;
      while (rest % radix != 0) ++radix;
      const auto pass = radix == 4   ? &Stockham::combine<4>
                        : radix == 2 ? &Stockham::combine<2>
                        : radix == 3 ? &Stockham::combine<3>
                        : radix == 5 ? &Stockham::combine<5>
                                     : &Stockham::combine<0>;
      (this->*pass)(radix, done, points, spare);
      done *= radix;
    }
  }

 private:
  /// Makes transforms of `done * radix` points from those of `done`. Known is the radix, or 0.
  template <int Known>
  void combine(std::int64_t any_radix, std::int64_t done, const Point* from, Point* to) const {
    const std::int64_t radix = Known > 0 ? Known : any_radix;
    const std::int64_t distance = length() / radix;
    const std::int64_t groups = distance / done;
    std::array<Point, (Known > 0 ? Known : largest_radix)> x;
    for (std::int64_t group = 0; group < groups; ++group) {
      for (std::int64_t k = 0; k < done; ++k) {
        x[0] = from[group * done + k];
#pragma GCC unroll 4
        for (std::int64_t i = 1; i < radix; ++i) x[i] = from[group * done + k + i * distance] * roots_[i * k * groups];
        Point* const y = to + group * done * radix + k;
        if constexpr (Known == 2) {
          y[0] = x[0] + x[1];
          y[done] = x[0] - x[1];
        } else if constexpr (Known == 4) {
          const Point turned = (x[1] - x[3]).times_minus_i();
          y[0] = x[0] + x[2] + (x[1] + x[3]);
          y[done] = x[0] - x[2] + turned;
          y[2 * done] = x[0] + x[2] - (x[1] + x[3]);
          y[3 * done] = x[0] - x[2] - turned;
        } else {
          odd_butterfly(x.data(), radix, distance, y, done);
        }
      }
    }
  }

  /// Two bins that mirror each other share their cosine and their sine terms.
  [[gnu::always_inline]] void odd_butterfly(const Point* x, std::int64_t radix, std::int64_t distance, Point* y,
                                            std::int64_t stride) const {
    Point total = x[0];
#pragma GCC unroll 2
    for (std::int64_t bin = 1; bin <= radix / 2; ++bin) {
      Point even = x[0];
      Point odd{};
#pragma GCC unroll 2
      for (std::int64_t i = 1; i <= radix / 2; ++i) {
        const Factor root = roots_[i * bin % radix * distance];
        even = even + (x[i] + x[radix - i]) * root.real();
        odd = odd + (x[i] - x[radix - i]) * root.imag();
      }
      total = total + (x[bin] + x[radix - bin]);
      y[bin * stride] = even - odd.times_minus_i();
      y[(radix - bin) * stride] = even + odd.times_minus_i();
    }
    y[0] = total;
  }

  std::vector<Factor> roots_;
};

/// The forward transform of any length. Where that has a large factor, it convolves with a chirp.
class Transform {
 public:
  explicit Transform(std::int64_t length) : stockham_(working_length(length)) {
    if (room() == length) return;
    std::vector<Point> buffers(2 * room());
    Point* filter = buffers.data();
    Point* spare = filter + room();
    for (std::int64_t i = 0; i < length; ++i) {
      chirp_.push_back(turn(i * i % (2 * length), 2 * length));
      filter[i] = filter[(room() - i) % room()] =
          Point{Quad{} + 1 / static_cast<float>(room()), {}} * std::conj(chirp_[i]);
    }
    stockham_.transform(filter, spare);
    for (const Point& bin : std::span(filter, room())) response_.emplace_back(bin.real[0], bin.imaginary[0]);
  }

  /// The points that each buffer must hold.
  std::int64_t room() const { return stockham_.length(); }

  /// Overwrites both buffers, and returns the one with the result.
  const Point* operator()(Point* points, Point* spare) const {
    if (!chirp_.empty()) {
      for (std::int64_t i = 0; i < room(); ++i) points[i] = i < std::ssize(chirp_) ? points[i] * chirp_[i] : Point{};
      stockham_.transform(points, spare);
      for (std::int64_t i = 0; i < room(); ++i) points[i] = (points[i] * response_[i]).conjugate();
    }
    stockham_.transform(points, spare);
    for (std::int64_t i = 0; i < std::ssize(chirp_); ++i) points[i] = points[i].conjugate() * chirp_[i];
    return points;
  }

 private:
  Stockham stockham_;
  std::vector<Factor> chirp_;
  /// The spectrum of the chirp's conjugate.
  std::vector<Factor> response_;
};

/// An inverse transform is the conjugate of the forward transform of the conjugate.
class FourierKernel final : public Kernel {
 public:
  FourierKernel(Request& request, const Fourier& op)
      : op_(op),
        length_(op.length.pin()),
        transform_(length_),
        shape_(request.result().shape()),
        frames_(shape_[0] * shape_[1]),
        team_(request.target.threads, static_cast<double>(16 * frames_ * transform_.room())),
        buffers_(request, team_, 2 * transform_.room() * std::int64_t{sizeof(Point) / sizeof(float)}) {
    for (const Value input : request.anchor->inputs())
      inputs_.push_back(request.input_as(input, Layout::dense(input.type())));
    output_ = request.dense_output(all_axes(4));
  }

  std::string implementation() const override { return "fourier"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, ceil_div(frames_, quad_lanes), [&](Share share) {
      auto* const points = reinterpret_cast<Point*>(buffers_.of(memory, share));
      for (std::int64_t first = share.begin * quad_lanes; first < share.end * quad_lanes; first += quad_lanes) {
        const std::int64_t lanes = std::min(quad_lanes, frames_ - first);
        std::fill_n(points, length_, Point{});
        for (std::int64_t lane = 0; lane < lanes; ++lane) load(memory, first + lane, lane, points);
        weight(memory, points);
        const Point* bins = transform_(points, points + transform_.room());
        for (std::int64_t lane = 0; lane < lanes; ++lane) store(memory, first + lane, lane, bins);
      }
    });
  }

 private:
  void load(Memory memory, std::int64_t frame, std::int64_t lane, Point* points) const {
    const Shape& signal = inputs_[0].layout.shape;
    const std::int64_t start = frame % shape_[1] * op_.hop;
    const std::int64_t count = std::min(op_.gives_real() ? length_ / 2 + 1 : length_, signal[1] - start);
    const std::int64_t parts = signal[2];
    const float* samples = inputs_[0].floats(memory) + (frame / shape_[1] * signal[1] + start) * parts;
    for (std::int64_t i = 0; i < count; ++i) points[i].real[lane] = samples[i * parts];
    for (std::int64_t i = 0; parts > 1 && i < count; ++i) points[i].imaginary[lane] = samples[2 * i + 1];
  }

  void weight(Memory memory, Point* points) const {
    if (inputs_.size() > 1) {
      const float* window = inputs_[1].floats(memory);
      for (std::int64_t i = 0; i < length_; ++i) points[i] = points[i] * window[i];
    }
    for (std::int64_t i = 0; op_.inverse && i < length_; ++i) {
      const bool has_mirror = op_.one_sided && i != 0 && 2 * i != length_;
      points[i] = points[i].conjugate() * ((has_mirror ? 2.0F : 1.0F) / static_cast<float>(length_));
    }
  }

  void store(Memory memory, std::int64_t frame, std::int64_t lane, const Point* bins) const {
    const std::int64_t count = shape_[2];
    const std::int64_t parts = shape_[3];
    const float sign = op_.inverse ? -1 : 1;
    float* const results = output_.floats(memory) + frame * count * parts;
    for (std::int64_t i = 0; i < count; ++i) results[i * parts] = bins[i].real[lane];
    // Adding zero keeps the phase of a real bin from depending on the sign.
    for (std::int64_t i = 0; parts > 1 && i < count; ++i) results[2 * i + 1] = sign * bins[i].imaginary[lane] + 0.0F;
  }

  Fourier op_;
  std::int64_t length_;
  Transform transform_;
  Shape shape_;
  std::int64_t frames_;
  Team team_;
  Scratch buffers_;
  std::vector<Operand> inputs_;
  Operand output_;
};

}  // namespace

KernelPtr fourier_kernel(Request& request) {
  const auto* op = request.anchor_as<Fourier>();
  if (op == nullptr || request.pointwise != nullptr || request.result().element() != DataType::float32) return nullptr;
  return std::make_unique<FourierKernel>(request, *op);
}

}  // namespace inferfuse::cpu
