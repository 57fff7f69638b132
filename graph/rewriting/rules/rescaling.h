// Between its products a quantised model scales, shifts and rounds. Several such formulas on tensors that lie side by
// side are one formula, whose constants vary along that axis.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/expressions/expression.h"
#include "graph/rewriting/rewrite.h"

namespace inferfuse::rules {

/// The float32 constant's number for each of `like`'s positions along `axis`, if it varies along no other.
std::optional<std::vector<double>> numbers_along(Value constant, Value like, std::int64_t axis);

/// A constant that has these numbers along `axis` of `like`, or a scalar if they are all the same.
Value constant_along(const std::vector<double>& numbers, Value like, std::int64_t axis);

/// The work that leads from `source` to `result`.
struct Rescaling {
  struct Link {
    /// `sub`, `mul`, `add` or `div`; or `round`, which also saturates to the 256 whole numbers from the link's on.
    Primitive primitive;
    /// One for each position along the axis.
    std::vector<double> numbers;
  };

  Value source;
  Value result;
  std::vector<Link> links;
  /// Whether others use some of the steps between the two.
  bool is_shared = false;

  /// Goes back as far as it can, but not beyond a narrow tensor that is stored for others. The axis has a fixed size.
  static Rescaling ending_in(const Site& site, Value result, std::int64_t axis);

  std::int64_t roundings() const;
};

/// Whether side_by_side takes them. One that rounds less often than another must have 8 bits at some point.
bool fit_side_by_side(std::span<const Rescaling> parts);

/// Their results, to the last bit and joined along `axis`, from their joined sources.
Value side_by_side(std::span<const Rescaling> parts, Value sources, std::int64_t axis, DataType type);

}  // namespace inferfuse::rules
