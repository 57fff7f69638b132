#pragma once

#include "graph/operators/packed.h"
#include "graph/tensors/element.h"
#include "tests/fixtures/test_graph.h"

namespace inferfuse {

inline Tensor integers_between(TestGraph& test, DataType type, const Shape& shape, std::int64_t low,
                               std::int64_t high) {
  Shape values(element_count(shape));
  for (std::int64_t& value : values) value = test.between(low, high);
  return make_integers(shape, values).cast(type);
}

/// The constants of so many packed rows. Their scales are 1/2, 1 or 2, so sums are exact.
inline Values packed_rows(TestGraph& test, const Packing& packing, std::int64_t rows, bool has_zeros,
                          DataType type = DataType::float32) {
  const Shape blocks{rows, packing.blocks()};
  Values tensors{constant(test.graph, integers_between(test, DataType::uint8, {rows, packing.row_bytes()}, 0, 255)),
                 pow(2, test.weights(blocks, type))};
  if (has_zeros)
    tensors.push_back(constant(test.graph, integers_between(test, type, blocks, 0, 2 * packing.middle() - 1)));
  return tensors;
}

inline Value packed_product(TestGraph& test, Value x, const PackedMatMul& product, std::int64_t columns,
                            bool has_zeros) {
  Values operands = packed_rows(test, product.packing, columns, has_zeros, x.element());
  operands.insert(operands.begin(), x);
  return apply(product, operands);
}

}  // namespace inferfuse
