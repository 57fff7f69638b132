#pragma once

#include <random>

#include "tests/runtime/layer_problem.h"

namespace inferfuse {

/// Draws problems with sizes on both sides of the tiles' edges, and with any layouts and epilogue.
class LayerDice {
 public:
  explicit LayerDice(std::uint32_t seed) : random_(seed) {}

  /// A layer of at most so many operations. `type` is that of the weights.
  LayerDescriptor layer(DataType type, double operations);
  /// Small integers or, for a float output and unless `exact`, real numbers and any activation.
  LayerProblem problem(const LayerDescriptor& layer, bool exact = true);

  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::int64_t near_an_edge(std::int64_t most);
  void draw_convolution(LayerDescriptor& layer);
  void draw_inner_product(LayerDescriptor& layer);
  void draw_gemm(LayerDescriptor& layer);
  void draw_epilogue(LayerDescriptor& layer);
  void draw_quantisation(TensorDescriptor& tensor);
  /// It most often nests the axes as in `usual`.
  void draw_layout(TensorDescriptor& tensor, Axes usual);
  Tensor draw_elements(const TensorDescriptor& tensor, double limit, bool whole_numbers);

  std::mt19937 random_;
};

}  // namespace inferfuse
