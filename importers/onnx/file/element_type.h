#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "inferfuse/tensor.h"

namespace inferfuse::importer {

/// The type that a TensorProto.DataType number stands for, if inferfuse has it.
std::optional<DataType> find_element_type(std::int64_t number);
/// Likewise, but throws if inferfuse lacks it.
DataType element_type(std::int64_t number);
/// Such as "float32" or "int4".
std::string element_type_name(std::int64_t number);

}  // namespace inferfuse::importer
