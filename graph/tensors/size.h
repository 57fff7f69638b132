// Sizes that may follow a model's input shapes. docs/architecture.md explains the scheme.
#pragma once

#include <fmt/core.h>

#include <concepts>
#include <cstdint>
#include <source_location>
#include <string>
#include <vector>

namespace inferfuse {

struct SizeTerm;

/// A whole number that remembers where it came from: a constant, or an expression over the arguments of a SizeTrace.
///
/// It behaves as the number that it is for the request at hand. Whatever code learns about it, by comparing it or by
/// taking its value, becomes a guard of the trace. So that code would do the same at all sizes for which the guards
/// hold.
class Size {
 public:
  constexpr Size() = default;
  template <std::integral T>
  constexpr Size(T number) : offset_(static_cast<std::int64_t>(number)) {}  // NOLINT(google-explicit-constructor)

  bool is_constant() const { return term_ == nullptr; }
  /// Whether both are the same expression. It takes no guard, so sizes that are equal may still fail it.
  bool is(const Size& other) const {
    return term_ == other.term_ && scale_ == other.scale_ && offset_ == other.offset_;
  }
  /// The largest number that divides it at all sizes, as far as its expression shows; 0 for the constant 0.
  std::int64_t known_divisor() const;

  /// The value, which the plan then serves alone. The trace notes the place.
  std::int64_t pin(std::source_location place = std::source_location::current()) const {
    return is_constant() ? offset_ : pin_term(place);
  }
  /// The value of an expression that takes only a few, such as a remainder. Each gets a plan of its own.
  std::int64_t decide() const;
  /// The value, without a guard. Only a choice that is right at all sizes may depend on it.
  std::int64_t sample() const;

  /// Arithmetic is that of int64, and wraps. Division truncates, and the divisor must not be 0.
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);
  friend Size operator%(const Size& a, const Size& b) { return a - a / b * b; }
  Size operator-() const { return 0 - *this; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }
  Size& operator/=(const Size& other) { return *this = *this / other; }

  friend bool operator==(const Size& a, const Size& b) {
    return a.is_constant() && b.is_constant() ? a.offset_ == b.offset_ : a.guard_equal(b);
  }
  friend bool operator<(const Size& a, const Size& b) {
    return a.is_constant() && b.is_constant() ? a.offset_ < b.offset_ : a.guard_less(b);
  }
  friend bool operator>(const Size& a, const Size& b) { return b < a; }
  friend bool operator<=(const Size& a, const Size& b) { return !(b < a); }
  friend bool operator>=(const Size& a, const Size& b) { return !(a < b); }

 private:
  friend struct SizeAlgebra;
  friend struct SizeTerm;
  friend class SizeTrace;
  friend class SizeValues;
  friend std::string to_string(const Size& size);

  Size(std::int64_t scale, SizeTerm* term, std::int64_t offset) : term_(term), scale_(scale), offset_(offset) {}

  std::int64_t pin_term(std::source_location place) const;
  bool guard_equal(const Size& other) const;
  bool guard_less(const Size& other) const;

  // It is `scale_ * term_ + offset_`, so arithmetic with constants makes no new term.
  SizeTerm* term_ = nullptr;
  std::int64_t scale_ = 0;
  std::int64_t offset_ = 0;
};

/// The expression, such as "768*batch*length". Within one trace, different expressions have different texts.
std::string to_string(const Size& size);

/// Unlike std::min and std::max, these take no guard: the choice is part of the expression.
Size smaller(const Size& a, const Size& b);
Size larger(const Size& a, const Size& b);

inline Size ceil_div(const Size& a, const Size& b) { return (a + b - 1) / b; }
inline Size round_up(const Size& a, const Size& multiple) { return ceil_div(a, multiple) * multiple; }

/// A shape whose dimensions are sizes.
class Sizes : public std::vector<Size> {
 public:
  using vector::vector;
  Sizes() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Sizes(const std::vector<std::int64_t>& numbers) : vector(numbers.begin(), numbers.end()) {}

  bool are_constant() const;
  /// Size::pin of each.
  std::vector<std::int64_t> pin(std::source_location place = std::source_location::current()) const;

  /// Where they differ, it guards no more than one difference.
  friend bool operator==(const Sizes& a, const Sizes& b);
};

/// "[batch,12,length,64]".
std::string to_string(const Sizes& sizes);

}  // namespace inferfuse

template <>
struct fmt::formatter<inferfuse::Size> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(const inferfuse::Size& size, format_context& context) {
    auto out = context.out();
    for (const char letter : to_string(size)) *out++ = letter;
    return out;
  }
};
