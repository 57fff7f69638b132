// Where rounding to float16 can make an infinity, and how far one is sure to travel.
#pragma once

#include <cstdint>
#include <map>

#include "graph/ir/graph.h"

namespace inferfuse {

class WeightCheck;

/// Each includes those before it, and all but `none` include NaN. A ReLU makes, and passes on, only the positive one.
enum class Infinities : std::uint8_t { none, positive, both };

using InfinitiesOf = std::map<Value, Infinities>;

/// Those that rounding the value could make of finite numbers, judging by the work that ends in it.
Infinities possible_overflow(Value value);

/// `noticed` says which infinities would be noticed in any element of a value. Given those of the node's results, this
/// adds what follows for its inputs: an infinity in a sum is noticed in the total, but one under a sigmoid is lost.
/// The node is not Fused.
void trace_infinities(const Node& node, InfinitiesOf& noticed, WeightCheck& weights);

}  // namespace inferfuse
