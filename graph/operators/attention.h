#pragma once

#include <optional>

#include "graph/expressions/expression.h"
#include "graph/ir/graph.h"

namespace inferfuse {

/// `softmax(cap(scale * queries keys^T) + bias) values`, in which adjacent query heads share a head of keys and values.
///
/// A hidden key has no effect, whatever it holds. Its value has a weight of 0, and a kernel may skip it.
struct Attention final : Operator {
  /// A key whose bias is this or less is hidden, unless all of the query's keys are.
  static constexpr float hiding_bias = -1e30F;

  /// The first and the last key that each query sees: causality, a window and each sample's length all come to this.
  /// Both are int64, of rank 4, and broadcast to [batch, 1, queries, 1].
  struct Range {
    Value first;
    Value last;
  };

  struct Operands {
    /// [batch, heads, queries, width].
    Value queries;
    /// Both are [batch, shared heads, keys, width].
    Value keys;
    Value values;
    /// Of rank 4. It broadcasts to [batch, heads, queries, keys].
    std::optional<Value> bias = std::nullopt;
    std::optional<Range> range = std::nullopt;

    /// As a node's inputs.
    Values list() const;
    static Operands of(const Node& node);
  };

  double scale;
  /// Unless it is 0, a score x becomes `tanh(x / cap) * cap`.
  double cap;
  /// As for a Softmax.
  bool guarded;

  explicit Attention(double score_scale, double score_cap = 0, bool zero_for_nan = false)
      : scale(score_scale), cap(score_cap), guarded(zero_for_nan) {}

  /// Adds the steps before the softmax to the operands' graph. They may have any number of batch axes, which broadcast.
  Value scores(const Operands& operands) const;

  std::string_view name() const override { return "attention"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

/// `scores + mask` as one node, but just the mask where that hides a key. So a NaN in such a key goes no further.
Value add_mask(Value scores, Value mask);
/// The step that is the sum, if the expression ends as add_mask() writes it. Otherwise its last step.
int step_before_hiding(const Expression& expression);

/// Keys or values with each head repeated for all the query heads that share it.
Value repeat_heads(Value shared, Size heads);

}  // namespace inferfuse
