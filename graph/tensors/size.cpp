// Arithmetic keeps sums and products in a normal form, so that equal sizes mostly are the same expression, and a
// division cancels what it can. Nothing else depends on that: what the form does not show takes a guard.
#include "graph/tensors/size.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "graph/support/fail.h"
#include "graph/tensors/size_trace.h"

namespace inferfuse {
namespace {

using Kind = SizeTerm::Kind;
/// Holds any product of two int64.
__extension__ using Wide = __int128;

constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t highest = std::numeric_limits<std::int64_t>::max();
/// Neither the multiple of a term nor the offset goes beyond this, so their sum cannot overflow.
constexpr std::int64_t max_part = std::int64_t{1} << 61;
/// Of one sum or product.
constexpr std::size_t max_operands = 32;

Wide magnitude(Wide x) { return x < 0 ? -x : x; }

/// For a positive `b`.
Wide floor_div(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

std::int64_t saturate(Wide x) { return static_cast<std::int64_t>(std::clamp<Wide>(x, lowest, highest)); }

std::int64_t wrap(Wide x) { return static_cast<std::int64_t>(x); }

}  // namespace

/// Its functions give nothing where an expression could overflow or grow too large. The operands are then pinned.
struct SizeAlgebra {
  using Result = std::optional<Size>;

  /// A size as a number times other sizes, which have no common divisor and are no products.
  struct Factors {
    Wide number = 1;
    std::vector<Size> others;
  };

  static auto rank(const Size& x) { return std::tuple(x.term_->index, x.scale_, x.offset_); }

  static Result affine(Wide scale, SizeTerm* term, Wide offset) {
    if (scale == 0 || term == nullptr) return offset == wrap(offset) ? Result(wrap(offset)) : std::nullopt;
    if (scale == 1 && offset == 0) return Size(1, term, 0);
    if (std::max(magnitude(scale), magnitude(offset)) > max_part || magnitude(scale * term->value) > max_part)
      return std::nullopt;
    if (magnitude(scale) > term->safe_scale) {
      const std::int64_t bound = max_part / wrap(magnitude(scale));
      term->confine(-bound, bound);
      term->safe_scale = wrap(magnitude(scale));
    }
    return Size(wrap(scale), term, wrap(offset));
  }

  static Result scaled(const Result& x, Wide scale, Wide offset = 0) {
    if (!x || magnitude(scale) > highest) return std::nullopt;
    return affine(x->scale_ * scale, x->term_, x->offset_ * scale + offset);
  }

  static Result make(Kind kind, std::vector<Size> operands) {
    if (operands.size() > max_operands) return std::nullopt;
    SizeTrace* trace = std::ranges::find_if_not(operands, &Size::is_constant)->term_->trace;
    SizeTerm* term = trace->find_or_add({.kind = kind, .operands = std::move(operands)});
    return term != nullptr ? Result(Size(1, term, 0)) : std::nullopt;
  }

  /// `a + sign * b`.
  static Result sum(const Size& a, const Size& b, int sign) {
    const Wide offset = a.offset_ + Wide{sign} * b.offset_;
    if (a.is_constant() || b.is_constant() || a.term_ == b.term_)
      return affine(a.scale_ + Wide{sign} * b.scale_, a.is_constant() ? b.term_ : a.term_, offset);

    std::vector<std::pair<SizeTerm*, Wide>> parts;
    const auto add = [&](SizeTerm* term, Wide scale) {
      const auto place = std::ranges::lower_bound(parts, term->index, {}, [](auto& part) { return part.first->index; });
      (place != parts.end() && place->first == term ? place : parts.emplace(place, term, 0))->second += scale;
    };
    for (const auto& [term, scale] : {std::pair(a.term_, Wide{a.scale_}), {b.term_, Wide{sign} * b.scale_}}) {
      if (term->kind != Kind::sum) {
        add(term, scale);
        continue;
      }
      for (const Size& part : term->operands) add(part.term_, scale * part.scale_);
    }
    std::erase_if(parts, [](const auto& part) { return part.second == 0; });
    if (parts.empty()) return affine(0, nullptr, offset);

    std::int64_t common = 0;
    for (const auto& [term, scale] : parts) {
      if (magnitude(scale) > max_part) return std::nullopt;
      common = std::gcd(common, wrap(scale));
    }
    if (parts[0].second < 0) common = -common;
    std::vector<Size> operands;
    for (const auto& [term, scale] : parts) {
      const Result operand = affine(scale / common, term, 0);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    if (operands.size() == 1) return scaled(operands[0], common, offset);
    return scaled(make(Kind::sum, std::move(operands)), common, offset);
  }

  static Factors factorise(const Size& x) {
    if (x.is_constant()) return {x.offset_};
    if (x.offset_ == 0 && x.term_->kind == Kind::product) return {x.scale_, x.term_->operands};
    const std::int64_t common = x.scale_ < 0 ? -x.known_divisor() : x.known_divisor();
    return {common, {Size(x.scale_ / common, x.term_, x.offset_ / common)}};
  }

  static Result multiply_out(Factors factors) {
    std::vector<Size>& others = factors.others;
    if (others.empty()) return affine(0, nullptr, factors.number);
    std::ranges::sort(others, {}, rank);
    if (others.size() == 1) return scaled(others[0], factors.number);
    return scaled(make(Kind::product, std::move(others)), factors.number);
  }

  static Result product(const Size& a, const Size& b) {
    if (a.is_constant() || b.is_constant()) return a.is_constant() ? scaled(b, a.offset_) : scaled(a, b.offset_);
    Factors all = factorise(a);
    const Factors more = factorise(b);
    all.number *= more.number;
    all.others.insert(all.others.end(), more.others.begin(), more.others.end());
    return multiply_out(std::move(all));
  }

  /// Rounds down. The divisor is positive.
  static Result floor_quotient(const Size& a, const Size& b) {
    if (!b.is_constant()) return make(Kind::quotient, {a, b});
    const std::int64_t common = std::gcd(a.scale_, b.offset_);
    const std::int64_t divisor = b.offset_ / common;
    const Wide offset = floor_div(a.offset_, common);
    if (divisor == 1) return affine(a.scale_ / common, a.term_, offset);

    const Wide whole = floor_div(offset, divisor);
    const Wide rest = offset - whole * divisor;
    if (a.scale_ == common && a.term_->kind == Kind::quotient && a.term_->operands[1].is_constant()) {
      // (x / m + rest) / n = (x + rest m) / (m n)
      const Wide inner = a.term_->operands[1].offset_;
      const Result x = scaled(a.term_->operands[0], 1, rest * inner);
      if (x && inner * divisor < max_part) return scaled(floor_quotient(*x, wrap(inner * divisor)), 1, whole);
    }
    const Result dividend = affine(a.scale_ / common, a.term_, rest);
    return dividend ? scaled(make(Kind::quotient, {*dividend, divisor}), 1, whole) : std::nullopt;
  }

  static Result quotient(const Size& a, const Size& b) {
    Factors above = factorise(a);
    Factors below = factorise(b);
    if (std::max(magnitude(above.number), magnitude(below.number)) > max_part) return std::nullopt;
    std::erase_if(below.others, [&](const Size& factor) {
      const auto same = std::ranges::find_if(above.others, [&](const Size& other) { return other.is(factor); });
      if (same == above.others.end()) return false;
      above.others.erase(same);
      return true;
    });
    const std::int64_t common = std::gcd(wrap(above.number), wrap(below.number));
    above.number /= common;
    below.number /= common;
    const Result x = multiply_out(std::move(above));
    const Result y = multiply_out(std::move(below));
    if (!x || !y) return std::nullopt;
    if (y->is(1) || x->is(0)) return x;

    const int x_sign = *x < 0 ? -1 : 1;
    const int y_sign = *y < 0 ? -1 : 1;
    const Result dividend = scaled(x, x_sign);
    const Result divisor = scaled(y, y_sign);
    return dividend && divisor ? scaled(floor_quotient(*dividend, *divisor), x_sign * y_sign) : std::nullopt;
  }

  static Size extreme(Kind kind, Size a, Size b) {
    if (a.is_constant() || (!b.is_constant() && rank(b) < rank(a))) std::swap(a, b);
    // The guards so far may settle it.
    const auto is_below = [&](Wide term) { return a.scale_ * term + a.offset_ < b.scale_ * term + b.offset_; };
    const bool is_evident = a.is_constant() || ((b.is_constant() || a.term_ == b.term_) &&
                                                is_below(a.term_->least) == is_below(a.term_->most));
    if (const Result either = is_evident ? std::nullopt : make(kind, {a, b})) return *either;
    return (a < b) == (kind == Kind::smaller) ? a : b;
  }

  /// `a - b` as `scale * term + offset`, which may be beyond what a Size holds. The term may be null.
  static std::tuple<Wide, SizeTerm*, Wide> difference(const Size& a, const Size& b) {
    if (a.is_constant() || b.is_constant())
      return {a.scale_ - b.scale_, a.is_constant() ? b.term_ : a.term_, Wide{a.offset_} - b.offset_};
    if (const Result exact = sum(a, b, -1)) return {exact->scale_, exact->term_, exact->offset_};
    return {0, nullptr, Wide{a.pin()} - b.pin()};
  }
};

Size operator+(const Size& a, const Size& b) {
  const std::optional<Size> result = SizeAlgebra::sum(a, b, 1);
  return result ? *result : wrap(Wide{a.pin()} + b.pin());
}

Size operator-(const Size& a, const Size& b) {
  const std::optional<Size> result = SizeAlgebra::sum(a, b, -1);
  return result ? *result : wrap(Wide{a.pin()} - b.pin());
}

Size operator*(const Size& a, const Size& b) {
  const std::optional<Size> result = SizeAlgebra::product(a, b);
  return result ? *result : wrap(Wide{a.pin()} * b.pin());
}

Size operator/(const Size& a, const Size& b) {
  if (b == 0) failed("a size is divided by 0");
  const std::optional<Size> result = a.is_constant() && b.is_constant() ? std::nullopt : SizeAlgebra::quotient(a, b);
  return result ? *result : wrap(Wide{a.pin()} / b.pin());
}

Size smaller(const Size& a, const Size& b) { return SizeAlgebra::extreme(Kind::smaller, a, b); }
Size larger(const Size& a, const Size& b) { return SizeAlgebra::extreme(Kind::larger, a, b); }

std::int64_t Size::known_divisor() const { return offset_ == lowest ? max_part : std::gcd(scale_, offset_); }

std::int64_t Size::sample() const { return is_constant() ? offset_ : scale_ * term_->value + offset_; }

std::int64_t Size::decide() const {
  if (!is_constant()) term_->confine(term_->value, term_->value);
  return sample();
}

std::int64_t Size::pin_term(std::source_location place) const {
  if (term_->least != term_->most) term_->trace->note_pin(*term_, place);
  return decide();
}

bool Size::guard_equal(const Size& other) const {
  if (is(other)) return true;
  const auto [scale, term, offset] = SizeAlgebra::difference(*this, other);
  if (term == nullptr) return offset == 0;
  const Wide root = -offset / scale;
  if (root * scale != -offset || root != wrap(root)) return false;
  if (root == term->value) {
    term->confine(term->value, term->value);
  } else {
    term->exclude(wrap(root));
  }
  return root == term->value;
}

bool Size::guard_less(const Size& other) const {
  const auto [scale, term, offset] = SizeAlgebra::difference(*this, other);
  if (term == nullptr) return offset < 0;
  // The answer changes between `edge` and the next number.
  const Wide edge = scale > 0 ? floor_div(-offset - 1, scale) : floor_div(offset, -scale);
  if (term->value <= edge) {
    term->confine(lowest, saturate(edge));
  } else {
    term->confine(saturate(edge + 1), highest);
  }
  return scale * term->value + offset < 0;
}

std::string to_string(const Size& size) {
  if (size.is_constant()) return std::to_string(size.offset_);
  const std::string factor = size.scale_ == 1 ? "" : size.scale_ == -1 ? "-" : std::to_string(size.scale_) + '*';
  return size.offset_ == 0 ? factor + size.term_->text
                           : fmt::format("{}{}{:+}", factor, size.term_->text, size.offset_);
}

bool Sizes::are_constant() const { return std::ranges::all_of(*this, &Size::is_constant); }

std::vector<std::int64_t> Sizes::pin(std::source_location place) const {
  std::vector<std::int64_t> numbers;
  numbers.reserve(size());
  for (const Size& each : *this) numbers.push_back(each.pin(place));
  return numbers;
}

bool operator==(const Sizes& a, const Sizes& b) {
  if (a.size() != b.size()) return false;
  std::optional<std::size_t> differing;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].sample() == b[i].sample()) continue;
    if (a[i].is_constant() && b[i].is_constant()) return false;
    // A free size is more likely to meet another than to be 1.
    if (!differing || a[i].is(1) || b[i].is(1)) differing = i;
  }
  return differing ? a[*differing] == b[*differing] : std::equal(a.begin(), a.end(), b.begin());
}

std::string to_string(const Sizes& sizes) {
  std::string text = "[";
  for (const Size& size : sizes) text.append(text.size() > 1 ? "," : "").append(to_string(size));
  return text + ']';
}

}  // namespace inferfuse
