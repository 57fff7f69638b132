#include "importers/onnx/file/element_type.h"

#include <array>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

/// In the order of TensorProto.DataType, and spelt as to_string(DataType) spells them.
constexpr std::array names{
    "undefined", "float32",    "uint8",      "int8",         "uint16",         "int16",      "int32",
    "int64",     "string",     "bool",       "float16",      "float64",        "uint32",     "uint64",
    "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"};

}  // namespace

std::optional<DataType> find_element_type(std::int64_t number) {
  const std::string name = element_type_name(number);
  for (int index = 0; index <= static_cast<int>(DataType::float64); ++index) {
    const auto type = static_cast<DataType>(index);
    if (to_string(type) == name) return type;
  }
  return std::nullopt;
}

DataType element_type(std::int64_t number) {
  if (number <= 0) invalid("the element type is undefined");
  const std::optional<DataType> type = find_element_type(number);
  if (!type) unsupported("the type {}", element_type_name(number));
  return *type;
}

std::string element_type_name(std::int64_t number) {
  return number >= 0 && number < std::ssize(names) ? names.at(number) : fmt::format("number {}", number);
}

}  // namespace inferfuse::importer
