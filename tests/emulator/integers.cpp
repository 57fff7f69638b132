// Integer arithmetic, and the moves and choices of any type.
#include "tests/emulator/warp.h"

namespace inferfuse::emulator {
namespace {

std::int64_t as_signed(Word x) { return static_cast<std::int64_t>(x); }

/// A number that orders integers of the type.
std::int64_t rank_of(Type type, Word x) { return as_signed(type.extend(x) ^ (type.kind == 's' ? 0 : Word{1} << 63)); }

Word low_bits(Word count) { return count < 64 ? (Word{1} << count) - 1 : ~Word{0}; }

/// `mov` between a register and its parts.
Action move_parts(const Statement& s) {
  const bool splits = s.arguments[0].registers.size() > 1;
  const std::vector<Register>& parts = s.arguments[splits ? 0 : 1].registers;
  return [splits, parts, whole = s[splits ? 1 : 0], bits = s.types[0].bits / parts.size()](Warp& warp, Mask lanes) {
    Row all = splits ? warp[whole] : Row{};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Row part = warp[parts[i]];
      for (int lane = 0; lane < lane_count; ++lane) {
        if (!splits) all[lane] |= (part[lane] & low_bits(bits)) << (i * bits);
        part[lane] = all[lane] >> (i * bits);
      }
      if (splits) warp.write(parts[i], part, lanes);
    }
    if (!splits) warp.write(whole, all, lanes);
    return true;
  };
}

Action multiply_integers(const Statement& s, Type t) {
  const Word addend = s.name() == "mad" ? ~Word{0} : 0;
  if (!s.has("hi"))
    return lanewise(s, [=](Word a, Word b, Word c, Word) { return t.extend(a) * t.extend(b) + (c & addend); });
  if (t.bits < 64) {
    return lanewise(s,
                    [=](Word a, Word b, Word c, Word) { return (t.extend(a) * t.extend(b) >> t.bits) + (c & addend); });
  }
  return lanewise(s, [=](Word a, Word b, Word c, Word) {
    const auto widen = [&](Word x) -> __uint128_t { return t.kind == 's' ? __int128_t{as_signed(x)} : __int128_t{x}; };
    return static_cast<Word>(widen(a) * widen(b) >> 64) + (c & addend);
  });
}

/// A step of a long sum of 32-bit words, or of their products.
Action add_with_carry(const Statement& s) {
  return [s, subtracts = s.name().starts_with("sub"), multiplies = s.name().starts_with("mad"),
          takes_carry = s.name().ends_with('c'), gives_carry = s.has("cc"),
          shift = s.has("hi") ? 32 : 0](Warp& warp, Mask lanes) {
    each_lane(lanes, [&](int lane) {
      const auto word = [&](int index) { return warp[s[index]][lane] & low_bits(32); };
      const Word first = multiplies ? word(1) * word(2) >> shift & low_bits(32) : word(1);
      const Word second = word(multiplies ? 3 : 2) + (takes_carry ? warp[carry][lane] & 1 : 0);
      warp[s[0]][lane] = subtracts ? first - second : first + second;
      if (gives_carry) warp[carry][lane] = warp[s[0]][lane] >> 32;
    });
    return true;
  };
}

/// `dp4a` multiplies four bytes by four, and `dp2a` two halves by two of them.
Action dot_integers(const Statement& s) {
  const Type left{s.types[0].kind, s.name() == "dp4a" ? 8 : 16};
  return lanewise(
      s, [left, right = Type{s.types[1].kind, 8}, skipped = s.has("hi") ? 16 : 0](Word a, Word b, Word sum, Word) {
        for (int i = 0; i < 32 / left.bits; ++i)
          sum += left.extend(a >> i * left.bits) * right.extend(b >> (skipped + 8 * i));
        return sum;
      });
}

Action divide_integers(const Statement& s, Type t) {
  return lanewise(s, [t, wants_rest = s.name() == "rem"](Word a, Word b, auto...) {
    a = t.extend(a), b = t.extend(b);
    if (b == 0) return ~Word{0};
    const Word quotient = t.kind != 's' ? a / b : as_signed(b) == -1 ? -a : as_signed(a) / as_signed(b);
    return wants_rest ? a - quotient * b : quotient;
  });
}

Action compare_integers(const Statement& s, Type t) {
  const std::string& test = s.words[1];
  const bool if_less = test == "lt" || test == "le" || test == "ne";
  const bool if_equal = test == "eq" || test == "le" || test == "ge";
  const bool if_greater = test == "gt" || test == "ge" || test == "ne";
  if (s.arguments.size() > 3 || s.arguments[0].registers.size() > 1 || !(if_less || if_equal || if_greater)) return {};
  return lanewise(
      s, [=, less = Word{if_less}, equal = Word{if_equal}, greater = Word{if_greater}](Word a, Word b, auto...) {
        return rank_of(t, a) < rank_of(t, b) ? less : rank_of(t, a) == rank_of(t, b) ? equal : greater;
      });
}

Action choose_extreme(const Statement& s, Type t) {
  const auto choose = [t, wants_less = s.name() == "min"](Word a, Word b) {
    return (rank_of(t, a) < rank_of(t, b)) == wants_less ? a : b;
  };
  if (s.has("relu")) return {};
  if (!t.is_pair) return lanewise(s, [=](Word a, Word b, auto...) { return choose(a, b); });
  return lanewise(s, [=](Word a, Word b, auto...) { return (choose(a, b) & 0xffff) | choose(a >> 16, b >> 16) << 16; });
}

Action decode_bit_work(const Statement& s, Type t) {
  const std::string& name = s.name();
  if (name == "and") return lanewise(s, [](Word a, Word b, auto...) { return a & b; });
  if (name == "or") return lanewise(s, [](Word a, Word b, auto...) { return a | b; });
  if (name == "xor") return lanewise(s, [](Word a, Word b, auto...) { return a ^ b; });
  if (name == "not") return lanewise(s, [](Word a, auto...) { return ~a; });
  if (name == "shl")
    return lanewise(s, [](Word a, std::uint32_t b, auto...) { return b < 64 ? a << Word{b} : Word{0}; });
  if (name == "shr" && t.kind == 's') {
    return lanewise(s,
                    [t](Word a, std::uint32_t b, auto...) { return as_signed(t.extend(a)) >> std::min<Word>(b, 63); });
  }
  if (name == "shr")
    return lanewise(s, [t](Word a, std::uint32_t b, auto...) { return b < 64 ? t.extend(a) >> Word{b} : Word{0}; });
  if (name == "shf" && s.has("wrap")) {
    return lanewise(s, [goes_left = s.has("l")](std::uint32_t a, Word b, Word c, Word) {
      return (b << 32 | a) >> (goes_left ? 32 - c % 32 : c % 32);
    });
  }
  if (name == "popc") return lanewise(s, [t](Word a, auto...) { return std::popcount(t.extend(a)); });
  if (name == "clz") return lanewise(s, [t](Word a, auto...) { return t.bits - std::bit_width(t.extend(a)); });
  if (name == "bfind" && t.kind == 'u') {
    return lanewise(s, [t, from_top = s.has("shiftamt")](Word a, auto...) {
      const int width = std::bit_width(t.extend(a));
      return from_top && width > 0 ? t.bits - width : width - 1;
    });
  }
  if (name == "brev") {
    return lanewise(s, [t](Word a, auto...) {
      Word reversed = 0;
      for (int bit = 0; bit < t.bits; ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  }
  if (name == "bfe") {
    return lanewise(s, [t](Word a, Word start, Word length, Word) {
      return Type{t.kind, std::clamp<int>(length & 255, 1, 64)}.extend(t.extend(a) >> start % 64);
    });
  }
  if (name == "bfi") {
    return lanewise(s, [](Word a, Word b, Word start, Word length) {
      const Word field = low_bits(length & 255) << start % 64;
      return (b & ~field) | (a << start % 64 & field);
    });
  }
  if (name == "lop3") {
    return lanewise(s, [](Word a, Word b, Word c, Word table) {
      Word result = 0;
      for (int row = 0; row < 8; ++row) {
        const Word matches = ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
        if ((table >> row & 1) != 0) result |= matches;
      }
      return result;
    });
  }
  if (name == "prmt" && s.words.size() == 2) {
    return lanewise(s, [](std::uint32_t a, Word b, Word choices, Word) {
      Word result = 0;
      for (int i = 0; i < 4; ++i) {
        const Word choice = choices >> 4 * i;
        const Word byte = (b << 32 | a) >> choice % 8 * 8 & 255;
        result |= ((choice & 8) != 0 ? byte / 128 * 255 : byte) << 8 * i;
      }
      return result;
    });
  }
  return {};
}

}  // namespace

Action decode_integer(const Statement& statement) {
  const Statement& s = statement;
  const std::string& name = s.name();
  if (s.types.empty()) return {};
  const Type t = s.types[0];
  if (name == "mov" && s.arguments[0].registers.size() + s.arguments[1].registers.size() > 2) return move_parts(s);
  if (name == "mov") return lanewise(s, [offset = s.arguments[1].offset](Word a, auto...) { return a + offset; });
  if (name == "selp") return lanewise(s, [](Word a, Word b, Word c, Word) { return (c & 1) != 0 ? a : b; });
  if (t.is_float() || s.has("sat")) return {};
  if (s.has("cc") || name == "addc" || name == "subc" || name == "madc")
    return t.bits == 32 ? add_with_carry(s) : Action();
  if (name == "min" || name == "max") return choose_extreme(s, t);
  if (t.is_pair) return {};
  if (name == "add") return lanewise(s, [](Word a, Word b, auto...) { return a + b; });
  if (name == "sub") return lanewise(s, [](Word a, Word b, auto...) { return a - b; });
  if (name == "neg") return lanewise(s, [](Word a, auto...) { return -a; });
  if (name == "abs") return lanewise(s, [t](Word a, auto...) { return as_signed(t.extend(a)) < 0 ? -a : a; });
  if (name == "mul" || name == "mad") return multiply_integers(s, t);
  if (name == "dp2a" || name == "dp4a") return dot_integers(s);
  if (name == "div" || name == "rem") return divide_integers(s, t);
  if (name == "setp") return compare_integers(s, t);
  return decode_bit_work(s, t);
}

}  // namespace inferfuse::emulator
