#pragma once

#include <map>

#include "graph/ir/graph.h"

namespace inferfuse {

/// The type in which each value lies in memory. Kernels compute in float32 whatever it is.
using StorageTypes = std::map<Value, DataType>;

/// Whether no element is so large that, as a factor or a term, it could take a value out of float16's range.
bool is_modest(const Constant& constant);

/// Whether the value has 16 bits already, or would be narrowed for its range alone. It looks back only so far.
bool fits_16_bits(Value value, const Origins& keep_float32);

/// The origins of the work that would read the value in 16 bits, straight or through views, pads and concatenations:
/// products, and whatever else reads what `storage` narrows. Keeping them in float32 keeps the value so.
Origins narrow_readers(Value value, const StorageTypes& storage);

/// Stores float32 values as `narrow` where that pays and their range allows: what products read, and what is computed
/// from narrow values by steps that cannot make them much larger. The graph's inputs, outputs and constants keep
/// their types, and so do the results of powers, exponentials, sums over axes and huge masks, and the
/// coordinates of roles.h. What the work of the
/// origins `keep_float32` reads and writes is not narrowed either.
StorageTypes choose_storage_types(const Graph& graph, DataType narrow, const Origins& keep_float32 = {});

}  // namespace inferfuse
