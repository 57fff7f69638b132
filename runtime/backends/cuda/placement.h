// Deciding where in memory each value is computed, so that as few as possible have to be copied.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/numerics/precision.h"
#include "graph/operators/fused.h"
#include "kernels/cuda/families/family.h"

namespace inferfuse::cuda {

/// A node that needs a launch, with the family that will provide it.
struct Assignment {
  Region region;
  Choice choice;
  /// One for each of the region's inputs.
  std::vector<std::optional<Wish>> wishes;
  bool keeps_float32 = false;
};

/// The target without its leave to narrow float32.
Target in_float32(Target target);

/// The sizes of a schedule's buffers.
class Buffers {
 public:
  /// A new buffer that holds just `layout`.
  Operand add(const SizedLayout& layout);
  const Sizes& sizes() const { return sizes_; }

 private:
  Sizes sizes_;
};

struct Placement {
  std::unordered_map<const Node*, Assignment> assignments;
  /// Where each launch and each concatenation leaves its results, and where a view would best lie.
  std::map<Value, Operand> destinations;
  /// What the users of a value want.
  std::map<Value, Wish> wishes;
  /// Where the graph's outputs must end up.
  std::vector<Operand> outputs;
};

/// Works from the outputs back. A value goes straight into the output or the concatenation that wants it, through any
/// reshapes and transposes between; otherwise it gets the layout that its users wish for, or its kernel's own.
/// `outputs` has a layout for each of the graph's outputs.
Placement place_values(const Graph& graph, const Target& target, const Origins& keep_float32,
                       const std::vector<SizedLayout>& outputs, Buffers& buffers);

}  // namespace inferfuse::cuda
