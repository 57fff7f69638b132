// `cvt`. The reader sets the direction of rounding.
#include "tests/emulator/formats.h"
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

Word highest_of(Type type) { return ~Word{0} >> (64 - type.bits + (type.kind == 's' ? 1 : 0)); }
std::int64_t lowest_of(Type type) { return type.kind == 's' ? static_cast<std::int64_t>(~highest_of(type)) : 0; }

Word saturate(Word x, Type from, Type to) {
  x = from.extend(x);
  if (from.kind == 's' && static_cast<std::int64_t>(x) < 0) return std::max<std::int64_t>(x, lowest_of(to));
  return std::min(x, highest_of(to));
}

Action between_integers(const Statement& s, Type to, Type from) {
  if (s.has("pack")) {
    return lanewise(s, [=](Word a, Word b, Word c, Word) {
      return (saturate(b, from, to) & 255) | (saturate(a, from, to) & 255) << 8 | c << 16;
    });
  }
  if (s.has("sat")) return lanewise(s, [=](Word a, auto...) { return saturate(a, from, to); });
  return lanewise(s, [=](Word a, auto...) { return to.extend(from.extend(a)); });
}

template <class From>
Action to_integer(const Statement& s, Type to) {
  return lanewise(s, [lowest = lowest_of(to), highest = highest_of(to)](Word a, auto...) -> Word {
    const double x = std::rint(From::read(a));
    if (std::isnan(x)) return 0;
    if (x < 0) return x <= static_cast<double>(lowest) ? lowest : static_cast<std::int64_t>(x);
    return x >= static_cast<double>(highest) ? highest : static_cast<Word>(x);
  });
}

template <class To>
Action from_integer(const Statement& s, Type from) {
  if (from.kind == 'u') return lanewise(s, [from](Word a, auto...) { return To::write(from.extend(a)); });
  return lanewise(s, [from](Word a, auto...) { return To::write(static_cast<std::int64_t>(from.extend(a))); });
}

template <class To, class From>
Action between_floats(const Statement& s) {
  if (s.types[0].is_pair)
    return lanewise(s,
                    [](Word a, Word b, auto...) { return To::write(From::read(a)) << 16 | To::write(From::read(b)); });
  if constexpr (std::is_same_v<To, From>) {
    if (s.has("sat"))
      return lanewise(s, [](Word a, auto...) { return To::write(std::fmin(std::fmax(From::read(a), 0), 1)); });
    if (s.words[1].ends_with('i'))
      return lanewise(s, [](Word a, auto...) { return To::write(std::rint(From::read(a))); });
  }
  return lanewise(s, [](Word a, auto...) { return To::write(From::read(a)); });
}

}  // namespace

Action decode_conversion(const Statement& statement) {
  const Statement& s = statement;
  if (s.name() == "cvt" && s.has("satfinite") && s.types[0].bits == 8) {
    return lanewise(s, [to = Float8Format{s.types[0]}](Word a, Word b, auto...) {
      return to.write(Float32::read(a)) << 8 | to.write(Float32::read(b));
    });
  }
  if (s.name() != "cvt" || s.types.size() < 2 || s.types[0].kind == 't' || s.has("relu") || s.has("satfinite"))
    return {};
  const Type to = s.types[0];
  const Type from = s.types[1];
  if (!to.is_float() && !from.is_float()) return between_integers(s, to, from);
  if (!to.is_float()) return with_format(from, [&]<class From>(From) { return to_integer<From>(s, to); });
  return with_format(to, [&]<class To>(To) {
    if (!from.is_float()) return from_integer<To>(s, from);
    return with_format(from, [&]<class From>(From) { return between_floats<To, From>(s); });
  });
}

}  // namespace inferfuse::emulator
