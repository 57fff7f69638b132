// Floating arithmetic. Approximate instructions are exact here, and none flushes tiny numbers to zero.
#include <cmath>

#include "tests/emulator/formats.h"
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

template <class F, class Function>
Action on_numbers(const Statement& s, Function function) {
  const auto apply = [function](Word a, Word b, Word c) {
    return F::write(function(F::read(a), F::read(b), F::read(c)));
  };
  if constexpr (std::is_same_v<F, Float16> || std::is_same_v<F, Bfloat16>) {
    return lanewise(
        s, [apply](Word a, Word b, Word c, Word) { return apply(a, b, c) | apply(a >> 16, b >> 16, c >> 16) << 16; });
  } else {
    return lanewise(s, [apply](Word a, Word b, Word c, Word) { return apply(a, b, c); });
  }
}

template <class F>
Action compare_numbers(const Statement& s) {
  std::string_view test = s.words[1];
  const Word if_nan = test == "nan" || test.ends_with('u');
  test = test == "num" ? "all" : test.substr(0, 2);
  const Word if_less = test == "lt" || test == "le" || test == "ne" || test == "all";
  const Word if_equal = test == "eq" || test == "le" || test == "ge" || test == "all";
  const Word if_greater = test == "gt" || test == "ge" || test == "ne" || test == "all";
  if (s.arguments.size() > 3 || s.arguments[0].registers.size() > 1) return {};
  return lanewise(s, [=](Word a, Word b, auto...) {
    const auto x = F::read(a);
    const auto y = F::read(b);
    return (if_less & Word{x < y}) | (if_equal & Word{x == y}) | (if_greater & Word{x > y}) |
           (if_nan & Word{std::isunordered(x, y)});
  });
}

/// What every format has.
template <class F>
Action decode_basic(const Statement& s) {
  using T = F::Number;
  const std::string& name = s.name();
  if (name == "add") return on_numbers<F>(s, [](T a, T b, T) { return a + b; });
  if (name == "fma") return on_numbers<F>(s, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "abs") return on_numbers<F>(s, [](T a, auto...) { return std::abs(a); });
  if (name != "min" && name != "max") return {};
  return on_numbers<F>(s, [wants_less = name == "min", keeps_nan = s.has("NaN")](T a, T b, T) {
    if (std::isunordered(a, b)) return std::isnan(a) == keeps_nan ? a : b;
    return (a < b || (a == b && std::signbit(a))) == wants_less ? a : b;
  });
}

template <class F>
Action decode_wide(const Statement& s) {
  using T = F::Number;
  const std::string& name = s.name();
  if (name == "setp") return compare_numbers<F>(s);
  if (name == "testp" && s.has("finite")) return lanewise(s, [](Word a, auto...) { return std::isfinite(F::read(a)); });
  if (name == "sub") return on_numbers<F>(s, [](T a, T b, T) { return a - b; });
  if (name == "mul") return on_numbers<F>(s, [](T a, T b, T) { return a * b; });
  if (name == "div") return on_numbers<F>(s, [](T a, T b, T) { return a / b; });
  if (name == "copysign") return on_numbers<F>(s, [](T a, T b, T) { return std::copysign(b, a); });
  if (name == "neg") return on_numbers<F>(s, [](T a, auto...) { return -a; });
  if (name == "rcp") return on_numbers<F>(s, [](T a, auto...) { return 1 / a; });
  if (name == "sqrt") return on_numbers<F>(s, [](T a, auto...) { return std::sqrt(a); });
  if (name == "rsqrt") return on_numbers<F>(s, [](T a, auto...) { return 1 / std::sqrt(a); });
  if (name == "ex2") return on_numbers<F>(s, [](T a, auto...) { return std::exp2(a); });
  if (name == "lg2") return on_numbers<F>(s, [](T a, auto...) { return std::log2(a); });
  if (name == "tanh") return on_numbers<F>(s, [](T a, auto...) { return std::tanh(a); });
  return decode_basic<F>(s);
}

}  // namespace

Action decode_float(const Statement& statement) {
  if (statement.types.size() != 1 || !statement.types[0].is_float() || statement.has("sat")) return {};
  const Type type = statement.types[0];
  if (type.bits == 16) return type.kind == 'B' ? decode_basic<Bfloat16>(statement) : decode_basic<Float16>(statement);
  return type.bits == 32 ? decode_wide<Float32>(statement) : decode_wide<Float64>(statement);
}

}  // namespace inferfuse::emulator
