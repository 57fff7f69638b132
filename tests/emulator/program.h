// A kernel between reading and running.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace inferfuse::emulator {

struct Warp;

/// One bit for each lane.
using Mask = std::uint32_t;
/// What a lane has in any register. Above a narrower type's bits it is arbitrary, and a predicate is its lowest bit.
using Word = std::uint64_t;
/// Constants and the addresses of variables get registers too.
using Register = int;

enum Special : Register { sink, always, thread_index, block_index, block_count, dynamic_shared, carry, special_count };

/// The top bits of a generic address tell its space.
enum Space : Word {
  global_space = 0,
  shared_space = Word{1} << 60,
  local_space = Word{2} << 60,
  parameter_space = Word{3} << 60,
  /// Of a module's own tables.
  static_space = Word{4} << 60,
};

/// The system keeps the first KiB of a block's shared memory.
constexpr Word shared_start = 1024;

/// `a`, `a|b`, `{a, b}`, `[a + offset]` or `[a, {b, c}]`.
struct Argument {
  std::vector<Register> registers;
  Word offset = 0;
};

struct Type {
  /// f, s, u or b as in PTX; B for bfloat16, t for tf32, and 4 or 5 for an 8-bit float with such an exponent.
  char kind = 'b';
  int bits = 1;
  bool is_pair = false;

  /// Fills the bits above an integer with its sign, or with zeros.
  Word extend(Word x) const {
    const int spare = 64 - bits;
    return kind == 's' ? static_cast<Word>(static_cast<std::int64_t>(x << spare) >> spare) : x << spare >> spare;
  }
  bool is_float() const { return kind == 'f' || kind == 'B' || kind == 't'; }
};

struct Statement {
  /// The opcode, split at its dots.
  std::vector<std::string> words;
  /// Those of the words that are types.
  std::vector<Type> types;
  std::vector<Argument> arguments;

  const std::string& name() const { return words[0]; }
  bool has(std::string_view word) const { return std::ranges::find(words, word) != words.end(); }
  Register operator[](std::size_t index) const {
    return index < arguments.size() ? arguments[index].registers.at(0) : always;
  }
};

/// Runs an instruction in some lanes. Returns false if they must wait and try again.
using Action = std::function<bool(Warp& warp, Mask lanes)>;

// Each returns nothing for a statement that is not of its kind.
Action decode_integer(const Statement& statement);
Action decode_float(const Statement& statement);
Action decode_conversion(const Statement& statement);
Action decode_access(const Statement& statement);
Action decode_cooperation(const Statement& statement);
Action decode_product(const Statement& statement);
Action decode_tile_copy(const Statement& statement);

struct Instruction {
  /// Empty for a jump.
  Action action;
  /// Where a jump goes. Lanes end when they pass the last instruction.
  std::size_t target = 0;
  Register guard = always;
  bool is_guard_negated = false;
  /// Unless it is the sink, it holds the lanes that must all get here before any goes on.
  Register members = sink;
  std::string text;
};

struct Program {
  std::string name;
  std::vector<Instruction> instructions;
  Register registers = special_count;
  std::map<Word, Register> constants{{~Word{0}, always}};
  std::size_t parameter_bytes = 0;
  std::size_t local_bytes = 0;
  Word static_shared_end = shared_start;
  std::vector<std::byte> statics;
  unsigned most_threads = 1024;
  bool may_start_early = false;
};

[[noreturn]] inline void fault(const std::string& message) { throw std::runtime_error(message); }

}  // namespace inferfuse::emulator
