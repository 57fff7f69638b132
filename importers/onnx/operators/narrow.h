// Conversions to ONNX's narrow types, whose values a wider type holds.
#pragma once

#include "importers/onnx/call.h"
#include "importers/onnx/file/narrow_type.h"

namespace inferfuse::importer {

/// The narrow type that `attribute` names, or else that of the input which decides the node's work. Null if none.
const NarrowType* narrow_type(const Call& call, std::string_view attribute = {});

/// The nearest numbers of a narrow float type, with ties to even. Without `saturate`, what lies beyond its range
/// becomes an infinity, or NaN where the type has none.
Value round_to_narrow(Value x, const NarrowType& type, bool saturate);

/// Cast and CastLike.
Value lower_cast(Call& call);

}  // namespace inferfuse::importer
