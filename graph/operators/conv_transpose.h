#pragma once

#include "graph/ir/operator.h"
#include "graph/operators/window.h"

namespace inferfuse {

/// The transpose of a Conv: each input pixel adds its taps to the result, a stride from the last pixel's.
/// [batch, channels, spatial...] with [channels, filters / groups, window...] gives [batch, filters, sizes...]. Along
/// each axis the result starts `pad_before` elements in, and goes on with zeros past the last one that a tap reaches.
struct ConvTranspose final : Operator {
  Window window;
  std::int64_t groups;
  Sizes sizes;

  ConvTranspose(Window conv_window, std::int64_t group_count, Sizes result_sizes)
      : window(std::move(conv_window)), groups(group_count), sizes(std::move(result_sizes)) {}

  std::string_view name() const override { return "conv_transpose"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !sizes.are_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override;
};

}  // namespace inferfuse
