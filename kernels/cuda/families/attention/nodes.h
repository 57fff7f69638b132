// What the families for attention have in common.
#pragma once

#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

struct Attention {
  Anchored scores;
  const Node* softmax = nullptr;
  /// Pointwise work that quantises the softmax's results, or null.
  const Node* quantiser = nullptr;
  Anchored output;

  Value queries() const { return scores.anchor->input(0); }
  /// Transposed, as the product takes them.
  Value keys() const { return scores.anchor->input(1); }
  Value values() const { return output.anchor->input(1); }
  /// The larger of a query's and a value's. Neither is free, if there is no objection.
  std::int64_t head_width() const;
  /// Whether the softmax gives zeros in place of NaN.
  bool is_guarded() const;
  bool has_spans() const { return softmax->inputs().size() > 1; }
  /// Why no family can take it; empty if one may.
  std::string objection() const;
};

/// `scores` is empty unless the whole body is attention.
Attention match_attention(const Graph& body);

/// Queries, keys and values each have their head's width innermost.
std::optional<Wish> attention_wish(const Graph& body, Value input, const Target& target);

/// Defines the Accesses to the queries, keys and values, each with the lines of all heads one below the other.
void write_heads(KernelWriter& writer, const Problem& problem, const Attention& nodes);
/// Defines what scores.cuh does to the first product's results, and any quantiser of the weights.
void write_scores(KernelWriter& writer, const Problem& problem, const Attention& nodes, const MatrixAxes& axes);
/// What happens to the second product's results.
Epilogue output_epilogue(const Problem& problem, const Attention& nodes);

}  // namespace inferfuse::cuda
