// Values that follow from the sizes alone, such as Shape's result. For fixed sizes they are constants.
#pragma once

#include <functional>
#include <optional>

#include "graph/ir/graph.h"

namespace inferfuse {

class SizeValues;

/// A small tensor that the host makes from some sizes. Lowering ends by making an input of each one that is still used.
class SizeTable final : public Operator {
 public:
  using Maker = std::function<Tensor(const Shape& arguments)>;

  /// Without a maker the arguments are the elements, with a float as the bits of its double.
  SizeTable(SizedType type, Sizes arguments, Maker make = {});

  /// Null if it has a maker.
  const Sizes* elements() const { return make_ ? nullptr : &arguments_; }
  Tensor at(const SizeValues& value_of) const;

  std::string_view name() const override { return "sizes"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes /*inputs*/) const override { return {type_}; }
  std::vector<Tensor> evaluate(Tensors inputs) const override;
  bool has_free_sizes() const override { return !arguments_.are_constant() || !type_.shape.are_constant(); }
  OperatorPtr with_sizes(const SizeMap& map) const override;

 private:
  Tensor make(const Shape& shape, const Shape& arguments) const;

  SizedType type_;
  Sizes arguments_;
  Maker make_;
  /// Tells makers apart.
  std::uint64_t serial_ = 0;
};

namespace importer {

/// A constant, if its sizes are.
Value size_table(Graph& graph, SizeTable table);

/// The elements of a small value that is a constant or follows from the sizes by arithmetic, as a SizeTable has them.
std::optional<Sizes> elements_of(Value value);
/// The value as one table or constant, if elements_of() knows it. Otherwise the value itself.
Value folded(Value value);

/// Copies values that depend on no data into another graph, with other sizes.
Values copy_with_sizes(const Values& values, Graph& into, const SizeMap& map);

}  // namespace importer
}  // namespace inferfuse
