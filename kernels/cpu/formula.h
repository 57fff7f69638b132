#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

/// Whether float32 holds every value of the type, and the routines load and store it.
bool fits_float(DataType type);

/// An expression as a short list of vector loops. Each loop covers a whole tile, which stays in the first-level cache.
class Formula {
 public:
  /// The floats in a temporary tile, whose rows are padded to whole vectors.
  static constexpr std::int64_t tile_size = 1024;
  static constexpr int max_temporaries = 24;

  /// Where an instruction finds an argument or leaves its result.
  struct Slot {
    enum class Kind : std::uint8_t { none, temporary, literal, operand, given };
    Kind kind = Kind::none;
    int number = 0;
  };

  struct Instruction {
    /// With neither of these two, it loads the operand that is the first argument.
    Map map;
    std::optional<Quantiser> quantiser;
    std::array<Slot, 3> arguments;
    int temporary;
  };

  /// Whether every step can be computed in float32 with the result that the expression defines.
  static bool supports(const Expression& expression, const Routines& routines);

  /// The value of step `given`, unless that is -1, comes from the kernel. `in_place[i]` says whether operand `i` is
  /// adjacent floats, which need no loading.
  Formula(const Expression& expression, const Routines& routines, int given, const std::vector<bool>& in_place);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  Slot result() const { return result_; }
  const float* literal(int number) const { return &literals_[number]; }

 private:
  Slot add_number(float number);
  Slot add_literals(std::span<const float> numbers);

  std::vector<Instruction> instructions_;
  /// A vector of copies for each number, and the tables.
  std::vector<float> literals_;
  Slot result_;
  int temporaries_ = 0;
};

}  // namespace inferfuse::cpu
