// Kernel families. Each is a folder with a fixed skeleton (kernel.cuh) and the host code that specialises it
// (family.cpp), and has one line in families.cpp.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/target.h"

namespace inferfuse::cuda {

/// How a kernel wants one of its inputs laid out.
struct Wish {
  enum class Need : std::uint8_t {
    /// Any layout and type will do, only more slowly.
    nothing,
    /// The type, an innermost axis that is contiguous, and positive other strides that are multiples of 16 bytes.
    aligned,
    /// Also a single stride for all of the outer axes.
    matrix,
    /// The type, the order without gaps, and a start at a multiple of 16 bytes.
    packed,
  };

  /// The axes, outermost first.
  Axes order;
  Need need = Need::nothing;
  DataType element = DataType::float32;

  /// A layout that grants the wish. It keeps `type`'s element type if it may.
  SizedLayout layout(const SizedType& type) const;
  /// Whether the kernel can work with `layout`.
  bool allows(const SizedLayout& layout) const;
};

/// The work of one launch: a body as in a Fused node, and where its inputs and outputs lie.
struct Problem {
  const Graph& body;
  /// For each of the body's inputs and constants.
  std::map<Value, Operand> operands;
  std::vector<Operand> outputs;
  /// Scratch memory, as large as the chosen kernel asks. It keeps nothing from one launch to the next.
  BufferId workspace = 0;

  const Operand& operand(Value value) const { return operands.at(value); }
};

struct Family {
  std::string_view name;
  /// Why the family has no kernel for this body; empty if it has.
  std::string (*decline)(const Graph& body, const Target& target);
  /// May be null, for a family that has no wishes.
  std::optional<Wish> (*wish)(const Graph& body, Value input, const Target& target);
  /// Kernels for a problem whose wishes are allowed, the most promising first. There is at least one.
  std::vector<Kernel> (*candidates)(const Problem& problem, const Target& target);
  /// Whether to offer it bodies with quantised products.
  bool takes_quantised = false;
  /// Whether its kernels are worth timing beside those of an earlier family that has taken the body. May be null.
  bool (*competes)(const Graph& body, const Target& target) = nullptr;
  /// Whether a later family should take a body that this one has kernels for too. It then competes. May be null.
  bool (*defers)(const Graph& body, const Target& target) = nullptr;
  /// Whether to offer it quantised products that take their input's zero point.
  bool takes_zero_point = false;
};

struct Choice {
  /// Null if every family declined.
  const Family* family = nullptr;
  /// What the families that know the body's first operator had against it.
  std::string reasons;
  /// The other families that compete. They have no say in the layouts.
  std::vector<const Family*> rivals;
};

/// The first family, from the most specialised on, that takes the body.
Choice choose_family(const Graph& body, const Target& target);

/// What a family answers to a body that is not its kind of work at all.
constexpr std::string_view other_operators = "other operators";

/// The constant laid out as wished. The work is only done when the result is uploaded.
Operand pack(const Constant& constant, const std::optional<Wish>& wish);

}  // namespace inferfuse::cuda
