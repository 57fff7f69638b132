#pragma once

#include <string>
#include <vector>

#include "tests/fixtures/gpu/gpu_harness.h"

namespace inferfuse::cuda {

/// `portable` is fp32 without Hopper's instructions.
enum class Arithmetic : std::uint8_t { portable, fp32, tf32, fp16, bf16 };

struct KernelCase {
  std::string name;
  /// The family that must be among the kernels on Hopper.
  std::string family;
  Arithmetic arithmetic;
  /// Returns the graph's outputs.
  Values (*build)(TestGraph& test);
  /// Most cases are exact.
  double tolerance = 0;

  friend std::ostream& operator<<(std::ostream& out, const KernelCase& entry) { return out << entry.name; }
};

/// Sizes lie on both sides of the tiles' edges.
std::vector<KernelCase> kernel_cases();

/// Sets what float32 is narrowed or rounded to.
Target with_precision(Target target, Arithmetic arithmetic);

/// Evaluates the graph for the expected outputs, and then plans it.
Trial make_trial(TestGraph& test, std::string name, const Target& target, double tolerance, bool fuse = true);

}  // namespace inferfuse::cuda
