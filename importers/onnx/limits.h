// Bounds far above real models, which keep a small file from taking unbounded time or memory.
// docs/operators.md states them.
#pragma once

#include <cstdint>

#include "graph/tensors/shape.h"

namespace inferfuse::importer {

constexpr std::int64_t newest_opset = 29;

constexpr std::int64_t max_rank = 32;
/// Subgraphs and function calls inside one another.
constexpr std::int64_t max_nesting = 32;
/// ONNX nodes, counting those of a function once for each call.
constexpr std::int64_t max_nodes = 500'000;
/// Of one Loop, Scan or recurrent layer. Also the length of a sequence.
constexpr std::int64_t max_loop_trips = 100'000;
/// The product of the trips of loops inside one another.
constexpr std::int64_t max_nested_trips = 100'000'000;
/// The nodes that one stage lowers plus those that it makes, with its loops unrolled.
constexpr std::int64_t max_stage_size = 4'000'000;
/// The elements of a constant that a node makes out of smaller ones.
constexpr std::int64_t max_folded_elements = std::int64_t{1} << 28;

/// `outer_trips` is the product of those of the loops around it.
void check_trip_count(std::int64_t trips, std::int64_t outer_trips = 1);
void check_stage_size(std::int64_t nodes);
/// Call this before building a constant of this shape. Returns its number of elements.
Size check_table_size(const Sizes& shape);

}  // namespace inferfuse::importer
