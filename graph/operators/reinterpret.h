#pragma once

#include "graph/ir/operator.h"

namespace inferfuse {

/// The same bits as another type of the same size, which is not bool.
struct Reinterpret final : Operator {
  DataType type;

  explicit Reinterpret(DataType target) : type(target) {}

  std::string_view name() const override { return "reinterpret"; }
  std::string attributes() const override { return std::string(to_string(type)); }
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
