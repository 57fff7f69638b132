// What the optimiser did to a model, what that gained, and whether it is right. Each function compiles the model
// afresh for the given inputs, under the model's own options. docs/profiling.md explains the figures.
#pragma once

#include "inferfuse/model.h"

namespace inferfuse {

struct KernelDetail : KernelInfo {
  /// Such as "max(conv(x0, w0) + w1 + x1, 0)", where each x is an activation and each w a constant.
  std::string formula;
  /// The type, shape and layout in which it stores its results: "float16[1,64,56,56] channels-last".
  std::string layout;
  /// The positions of the kernels whose results it reads.
  std::vector<int> producers;
  /// A multiply-add counts as two.
  double operations = 0;
  /// Each operand and each result once, as it is stored.
  std::int64_t bytes = 0;
  /// For pointwise work that is a kernel of its own, why it joined no other.
  std::string unfused_because;
  /// Empty unless the kernel's code is generated.
  std::string source;
  /// Kernels of different streams may run at the same time.
  int stream = 0;
  /// The types in which it multiplies, such as "float16", "tf32" or "uint8 x int8"; empty if it has no product.
  std::string multiplies;
};

/// A stretch of the arena that is in use from kernel `first` to kernel `last`, both included.
struct ArenaBlock {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// One inference.
struct PlanDetail {
  /// In the order of their launch.
  std::vector<KernelDetail> kernels;
  std::vector<ArenaBlock> blocks;
  std::int64_t arena_bytes = 0;
  /// Scratch memory outside the arena.
  std::int64_t workspace_bytes = 0;
};

struct Inspection {
  /// The version of each domain; the default one is "ai.onnx".
  std::map<std::string, std::int64_t> opsets;
  /// How many of the main graph's nodes have each operator.
  std::map<std::string, std::int64_t> operators;
  /// The elements and the bytes of the main graph's initializers and Constant tensors, as in the file.
  std::int64_t weight_count = 0;
  std::int64_t weight_bytes = 0;
  PlanDetail plan;
};

Inspection inspect(const Model& model, const NamedTensors& inputs);

enum class GraphFormat { text, graphviz };

/// The graph as it is after `pass`: "import", one of the optimiser's passes, or "last".
std::string print_graph(const Model& model, const NamedTensors& inputs, std::string_view pass, GraphFormat format);

/// For each stage of the plans that serve these inputs: its results' dimensions as expressions, the guards that other
/// shapes must pass to share the plan, and what pinned a size.
std::string print_sizes(const Model& model, const NamedTensors& inputs);

/// What the device was measured to reach on a large matrix product and on a large copy.
struct Ceilings {
  double operations_per_second = 0;
  double bytes_per_second = 0;
};

struct TimedPlan : PlanDetail {
  /// The median of whole inferences.
  double milliseconds = 0;
  /// One for each kernel, as from Context::time_kernels.
  std::vector<double> kernel_milliseconds;
};

struct Profile {
  TimedPlan fused;
  /// The same model with Options::fuse off.
  TimedPlan unfused;
  /// For each unfused kernel, the position of the fused one that took over its work; -1 if none is left to do.
  std::vector<int> replaced_by;
  Ceilings ceilings;
  /// The largest OutputCheck::difference and OutputCheck::error of the fused outputs against the unfused ones.
  double difference = 0;
  double error = 0;
  /// If asked for, the fused model with KernelSet::libraries, and the like of `replaced_by` for its kernels.
  std::optional<TimedPlan> libraries;
  std::vector<int> libraries_replaced_by;
};

struct ProfileSettings {
  /// How many inferences each side gets.
  int iterations = 20;
  /// Adds a third side, which needs a GPU.
  bool with_libraries = false;
};

/// Times the model fused and unfused, and each kernel of both.
Profile profile(const Model& model, const NamedTensors& inputs, const ProfileSettings& settings = {});

struct OutputCheck {
  std::string name;
  /// The largest absolute difference. Infinite if a NaN, an infinity or the shape does not match.
  double difference = 0;
  /// That difference over the largest expected magnitude.
  double error = 0;
  /// In words, if the output is wrong; otherwise empty.
  std::string fault;
};

/// The first place where an inference leaves the reference.
struct Divergence {
  enum class Cause {
    rewrite,       ///< `rule` replaced nodes with something that gives other values.
    kernel,        ///< The kernel does not compute its formula.
    overflow,      ///< `tensor` does not fit float16.
    rounding,      ///< Each step is right, and small errors have grown.
    quantisation,  ///< Each step is right, but values near a quantiser's ties went the other way.
    underflow,     ///< All of `tensor` is so near 0 that float16 keeps few of its digits.
  };

  Cause cause = Cause::kernel;
  /// The kernel's position, or -1 if no kernel does the work of a wrong rewrite.
  int position = -1;
  KernelInfo kernel;
  /// As OutputCheck::error.
  double error = 0;
  /// The ONNX nodes to act on: those that the rule changed, or those that need a wider type.
  std::vector<std::string> nodes;
  std::string rule;
  /// The name in the model; empty if the tensor has none, as for a folded weight.
  std::string tensor;
  /// The largest magnitude in the tensor that overflows or underflows.
  double magnitude = 0;
};

struct Verification {
  bool passed = false;
  /// The limit for each error. Integers must be equal, unless the caller gave a tolerance.
  double tolerance = 0;
  std::vector<OutputCheck> outputs;
  /// Absent if the outputs are within the limit, or if every kernel agrees with the reference. A model also passes with
  /// Cause::quantisation, unless the caller gave the outputs or the tolerance.
  std::optional<Divergence> divergence;
};

/// Compares the model's outputs with the `expected` ones or, if that is empty, with those of the reference: the
/// imported graph, evaluated node by node on the host in float32. The tolerance defaults to one that suits the
/// precision.
Verification verify(const Model& model, const NamedTensors& inputs, const NamedTensors& expected = {},
                    std::optional<double> tolerance = {});

}  // namespace inferfuse
