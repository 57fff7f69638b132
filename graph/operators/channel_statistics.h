#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// What a group norm needs of [batch, channels, spatial...]: the mean and `1 / sqrt(variance + epsilon)` of each group
/// of channels of each image. Both are float32, with one element for each channel: [batch, channels, 1...].
struct ChannelStatistics final : Operator {
  std::int64_t groups;
  float epsilon;

  ChannelStatistics(std::int64_t group_count, float variance_epsilon)
      : groups(group_count), epsilon(variance_epsilon) {}

  std::string_view name() const override { return "statistics"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  double operations(TensorTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
