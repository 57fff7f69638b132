// The usual end of a quantised layer in one loop: a scale, a bias, a clamp, the rounding and the store.

#include "kernels/cpu/simd/elements.h"
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/loops.h"

namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET {
namespace {

/// By Markstein's theorem, a product with the inverse that is corrected once, with fused multiply-adds, is the
/// correctly rounded quotient.
Vector quotient(Vector x, float divisor, [[maybe_unused]] float inverse) {
#ifdef __AVX2__
  const Vector rough = x * inverse;
  return fused_multiply_add(fused_multiply_add(rough, splat(-divisor), x), splat(inverse), rough);
#else
  return x / divisor;
#endif
}

/// The arguments are copies, so that no store can change them.
template <class T, class Value>
[[gnu::flatten, gnu::noinline]] void quantise_to(Quantiser quantiser, Value value, StridedTile to, Extent extent) {
  const float inverse = 1 / quantiser.step;
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    T* results = reinterpret_cast<T*>(to.data) + row * to.row_stride;
    each_vector(extent.columns, [&](std::int64_t column, std::int64_t count) {
      const Vector x =
          value([&](const Source& from) { return load(from.data + row * from.stride + column * from.step, count); });
      const Vector inside = is_nan(x) ? splat(quantiser.in_place_of_nan) : clamp(x, quantiser.low, quantiser.high);
      const Vector steps = quotient(inside, quantiser.step, inverse);
      if constexpr (std::is_same_v<T, float>) {
        store(results + column, round(steps) * quantiser.factor + quantiser.offset, count);
      } else {
        // From 2^23 on floats are whole, so this sum is rounded, and its low bits are the integer.
        const Integers rounded = bits_of(steps + 0x1.8p23F) + static_cast<int>(quantiser.offset);
        store_bits<T>(results + column, 1, narrow_integers<T>(rounded), count);
      }
    });
  }
}

}  // namespace

void quantise_tile(const Quantiser& quantiser, const std::array<Source, 3>& arguments, const StridedTile& to,
                   Extent extent) {
  const auto run = [&](const auto& value) {
    if (to.element == DataType::float32) {
      quantise_to<float>(quantiser, value, to, extent);
    } else {
      quantise_to<std::uint8_t>(quantiser, value, to, extent);
    }
  };
  const Source x = arguments[0];
  const Source a = arguments[1];
  const Source b = arguments[2];
  if (is_number(a) && is_number(b) && *a.data == 1 && *b.data == 0) {
    run([=](const auto& read) { return read(x); });
  } else if (is_number(a)) {
    run([=, factor = *a.data](const auto& read) { return read(x) * factor + read(b); });
  } else {
    run([=](const auto& read) { return read(x) * read(a) + read(b); });
  }
}

}  // namespace inferfuse::cpu::INFERFUSE_INSTRUCTION_SET
