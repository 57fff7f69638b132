#include "tools/cli/reports/verify_report.h"

#include <fmt/core.h>

#include <ostream>

#include "tools/cli/reports/layout.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

using Cause = Divergence::Cause;

/// As one word for a shell.
std::string quoted_word(std::string_view text) {
  std::string word = "'";
  for (const char character : text) word += character == '\'' ? "'\\''" : std::string(1, character);
  return word + '\'';
}

std::string finding(const Divergence& found) {
  const std::string tensor = found.tensor.empty() ? "a tensor of this kernel" : "tensor " + quoted_word(found.tensor);
  switch (found.cause) {
    case Cause::rewrite:
      return fmt::format("the rule {} changed the result of {}, with an error of {:.2g}", found.rule,
                         join(found.nodes, ", "), found.error);
    case Cause::overflow:
      return fmt::format("{} reaches {:.6g}, and float16 ends at 65504", tensor, found.magnitude);
    case Cause::underflow:
      return fmt::format("{} reaches only {:.2g}, and float16 loses digits below 6.1e-05", tensor, found.magnitude);
    case Cause::kernel:
      return fmt::format("its operands are right, and its result has an error of {:.2g}", found.error);
    case Cause::quantisation:
      return "each rewrite and each kernel is right for its operands, but values near a quantiser's ties are rounded "
             "to the other side, and later layers see those steps";
    case Cause::rounding:
      break;
  }
  return fmt::format("it is right for its operands, but rounding has grown to an error of {:.2g}", found.error);
}

std::string advice(const Divergence& found) {
  if (found.cause == Cause::quantisation) return "a wider --tolerance";
  if (found.nodes.empty()) return "--precision fp32";
  if (found.cause == Cause::rewrite) return "--disable-rule " + quoted_word(found.rule + ':' + found.nodes[0]);
  if (found.cause == Cause::underflow)
    return "--precision bf16 or tf32, or a wider type if the model has float16 there";
  if (found.cause == Cause::rounding) return "--keep-fp32 for the nodes before it, or a wider --tolerance";
  if (found.cause == Cause::kernel) return "--no-tune or --no-fuse for another kernel, or --keep-fp32 for these nodes";
  std::vector<std::string> flags;
  flags.reserve(found.nodes.size());
  for (const std::string& node : found.nodes) flags.push_back("--keep-fp32 " + quoted_word(node));
  return join(flags, " ");
}

void print_divergence(const Divergence& found, std::ostream& out) {
  if (found.position >= 0) {
    const KernelInfo& kernel = found.kernel;
    print_row("diverges",
              fmt::format("at kernel {}: {} ({})", found.position + 1, kernel.operation, kernel.implementation), out);
    print_wrapped("nodes", join(kernel.onnx_nodes, ", "), out);
  }
  print_wrapped("cause", fmt::format("{}: {}", name_of(found.cause), finding(found)), out);
}

void print_advice(const Divergence& found, Precision precision, std::ostream& out) {
  // No flag widens what the model itself declares narrow. The flags stay on one line, to be copied.
  const bool leaves_range = found.cause == Cause::overflow || found.cause == Cause::underflow;
  const bool is_own_type =
      leaves_range ? precision != Precision::fp16 : found.cause == Cause::rounding && precision == Precision::fp32;
  print_row("try", is_own_type ? "a wider type for these nodes in the model" : advice(found), out);
}

}  // namespace

void print_verification(const Overview& overview, const Verification& verification, std::string_view folder,
                        std::ostream& out) {
  print_row("expected", folder.empty() ? "the unfused float32 reference" : folder, out);
  print_row("tolerance", fmt::format("{:g} of each output's largest value", verification.tolerance), out);
  for (const OutputCheck& output : verification.outputs) {
    print_row("output",
              fmt::format("{}: error {:.2g}, largest difference {:.2g}", output.name, output.error, output.difference),
              out);
    if (!output.fault.empty()) print_row("", "wrong: " + output.fault, out);
  }
  print_row("verdict", verification.passed ? "passed" : "failed", out);
  if (verification.divergence) print_divergence(*verification.divergence, out);
  if (verification.passed) return;
  if (verification.divergence) {
    print_advice(*verification.divergence, overview.precision, out);
  } else {
    print_wrapped("cause",
                  folder.empty() ? "each rewrite and each kernel is within the tolerance when it runs alone"
                                 : "each rewrite and each kernel agrees with the reference, so suspect the files, the "
                                   "inputs or the import of an operator",
                  out);
  }
}

std::string_view name_of(Cause cause) {
  // clang-format off
  switch (cause) {
    case Cause::rewrite: return "rewrite";
    case Cause::overflow: return "overflow";
    case Cause::underflow: return "underflow";
    case Cause::kernel: return "kernel";
    case Cause::quantisation: return "quantisation";
    case Cause::rounding: break;
  }
  // clang-format on
  return "rounding";
}

}  // namespace inferfuse::cli
