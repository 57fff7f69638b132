// Reading the body of a launch: which operators it has, and what its epilogue is.
#pragma once

#include <utility>
#include <vector>

#include "graph/expressions/expression.h"
#include "kernels/cuda/families/family.h"

namespace inferfuse::cuda {

/// Whether it holds floats of at most 32 bits.
bool computes_in_float32(Value value);

/// Takes a body's nodes one by one.
class BodyReader {
 public:
  explicit BodyReader(const Graph& body);

  /// The next node if its operator is a T; otherwise null, and the node stays.
  template <class T>
  const Node* take() {
    return !finished() && nodes_[next_]->as<T>() != nullptr ? nodes_[next_++] : nullptr;
  }
  bool finished() const { return next_ == nodes_.size(); }

 private:
  std::vector<const Node*> nodes_;
  std::size_t next_ = 0;
};

/// A body that is one operator and, optionally, pointwise work on its result.
struct Anchored {
  const Node* anchor = nullptr;
  const Node* pointwise = nullptr;
  /// A second operator of the body, whose result the pointwise work takes too. Few kernels can have one.
  const Node* partner = nullptr;

  explicit operator bool() const { return anchor != nullptr; }
  Value result() const { return (pointwise != nullptr ? pointwise : anchor)->output(); }
  /// Whether the epilogue gives floats or 8-bit integers, and its other operands are float constants that vary only
  /// along axis 1.
  bool has_per_channel_epilogue() const;
};

/// Takes the pointwise node that is `anchor`'s epilogue, if one follows. A kernel goes through the anchor's results, so
/// work that broadcasts them is none.
Anchored with_epilogue(BodyReader& reader, const Node* anchor);

/// Takes the pointwise node that quantises a convolution's result once more, if one follows and its other operands are
/// float constants that vary only with the channel.
const Node* take_quantised_copy(BodyReader& reader, const Anchored& conv);

/// Matches a whole body that is a T with an optional epilogue.
template <class T>
Anchored match(const Graph& body) {
  BodyReader reader(body);
  const Anchored matched = with_epilogue(reader, reader.take<T>());
  return reader.finished() && body.outputs().size() == 1 ? matched : Anchored{};
}

/// What a kernel does with each of its results before it stores them.
struct Epilogue {
  Expression expression;
  /// The number of the expression's operand that is the kernel's result; -1 if there is none.
  int result = -1;
  /// Its other operands in order, broadcast to the shape of the result.
  std::vector<Operand> operands;
  /// The place among those that is kept for the partner's result; -1 if there is none.
  int partner = -1;
  /// For a result that stays on the chip, only the element type counts.
  Operand output;
  bool stays_on_chip = false;
  /// The last bits of its input are not those of the model anyway, as after a quantised product or a norm. So a
  /// quantiser may multiply by the inverse of its scale instead of dividing.
  bool requantises = false;
  /// Operands of 16 bits move a product's result further than that, so in such a precision it holds for these too.
  bool follows_product = false;
  /// How many more operands follow those, which the kernel works out for itself.
  int computed_operands = 0;

  /// The anchor may be null, for pointwise work alone.
  Epilogue(const Problem& problem, Anchored nodes, std::size_t output_index = 0);
  /// The epilogue of an inner operator of a body, whose result the kernel holds as `element`.
  static Epilogue inner(const Problem& problem, Anchored nodes, DataType element);
  /// That of a body's second output, for which `copy` quantises the results of `first` once more.
  static Epilogue of_copy(const Problem& problem, Anchored first, const Node& copy);

  /// With the result and the computed ones.
  int operand_count() const { return static_cast<int>(operands.size()) + computed_operands + (result >= 0 ? 1 : 0); }
  /// The operand that a step reads, if that is a constant; otherwise null.
  const Operand* constant_at(const Step& step) const;
  Operand* constant_at(const Step& step) { return const_cast<Operand*>(std::as_const(*this).constant_at(step)); }
  /// Roughly what one result costs.
  double instructions() const;
};

/// Roughly what a step of a formula costs.
int instructions_of(const Step& step);

/// The element type in which a product of `logical` operands reaches the tensor cores, if it may.
std::optional<DataType> tensor_core_element(DataType logical, const Target& target);

}  // namespace inferfuse::cuda
