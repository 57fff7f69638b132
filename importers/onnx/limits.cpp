#include "importers/onnx/limits.h"

#include "graph/support/fail.h"

namespace inferfuse::importer {

void check_trip_count(std::int64_t trips, std::int64_t outer_trips) {
  if (trips > max_loop_trips) unsupported("it takes over {} trips", max_loop_trips);
  if (trips * outer_trips > max_nested_trips)
    unsupported("with the loops around it, it takes over {} trips", max_nested_trips);
}

void check_stage_size(std::int64_t nodes) {
  if (nodes > max_stage_size) unsupported("the model unrolls to over {} nodes", max_stage_size);
}

Size check_table_size(const Sizes& shape) {
  const Size size = element_count(shape);
  if (size > max_folded_elements)
    unsupported("a constant of over {} elements: {}", max_folded_elements, to_string(shape));
  return size;
}

}  // namespace inferfuse::importer
