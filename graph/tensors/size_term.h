// What a Size that is no constant points to. Only the files that implement sizes need it.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>

#include "graph/tensors/size.h"

namespace inferfuse {

class SizeTrace;

/// A function of whole numbers. It must give a result for any arguments.
using SizeFunction = std::function<std::int64_t(std::span<const std::int64_t>)>;

/// One step of a trace's flat program, with the guards on its result. A trace has each expression once.
struct SizeTerm {
  /// A quotient rounds down, and has a positive divisor.
  enum class Kind : std::uint8_t { argument, sum, product, quotient, smaller, larger, function };

  Kind kind = Kind::argument;
  /// Of earlier terms.
  std::vector<Size> operands;
  /// Which argument it is.
  std::size_t number = 0;
  SizeFunction function;
  /// That of the function.
  std::string name;
  std::string text;

  SizeTrace* trace = nullptr;
  /// Its place in the trace.
  std::size_t index = 0;
  /// For the request that is being traced.
  std::int64_t value = 0;

  /// The guards: it lies from `least` to `most`, and is none of `excluded`.
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  std::vector<std::int64_t> excluded;
  /// The guards keep any multiple up to this from overflowing.
  std::int64_t safe_scale = 0;

  /// Its value, given those of the earlier terms. Absent if that overflows or is undefined.
  std::optional<std::int64_t> compute(std::span<const std::int64_t> earlier) const;
  bool admits(std::int64_t candidate) const;

  /// These add guards, which must hold for `value`.
  void confine(std::int64_t low, std::int64_t high);
  void exclude(std::int64_t other);
};

}  // namespace inferfuse
