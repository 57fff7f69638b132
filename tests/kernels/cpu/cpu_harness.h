// One differential harness for all CPU kernels. A test only builds a graph.
#pragma once

#include <functional>
#include <string_view>

#include "tests/fixtures/test_graph.h"

namespace inferfuse::cpu {

struct Expectation {
  /// The family that must be among the kernels; empty for any.
  std::string_view family;
  /// Most cases are exact.
  double tolerance = 0;
  bool fuse = true;
  /// As for all_close.
  double least_magnitude = 0;
};

/// An input of one axis, with these values.
Value numbers(TestGraph& test, const std::vector<double>& values, DataType type = DataType::float32);

/// Compares the graph's outputs with the reference's, for every instruction set of this processor, on one thread and on
/// three. Each plan runs in its arena, in the caller's memory, and with every buffer poisoned and between guards.
void expect_right(const Expectation& expectation, TestGraph& test);
/// `build` returns the graph's outputs.
void expect_right(const Expectation& expectation, const std::function<Values(TestGraph&)>& build);

}  // namespace inferfuse::cpu
