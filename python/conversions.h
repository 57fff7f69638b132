// What the files of inferfuse._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <string_view>

#include "inferfuse/error.h"
#include "inferfuse/tensor.h"

namespace inferfuse {

namespace nb = nanobind;

inline nb::dlpack::dtype dlpack_type(DataType type) {
  using Code = nb::dlpack::dtype_code;
  const Code code = type == DataType::boolean            ? Code::Bool
                    : type == DataType::bfloat16         ? Code::Bfloat
                    : is_floating(type)                  ? Code::Float
                    : to_string(type).starts_with("int") ? Code::Int
                                                         : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

template <class Predicate>
DataType type_that(const Predicate& fits) {
  for (int number = 0; number <= static_cast<int>(DataType::float64); ++number) {
    if (fits(static_cast<DataType>(number))) return static_cast<DataType>(number);
  }
  throw Error(ErrorKind::invalid, "no model takes this type of element");
}

inline DataType type_from(nb::dlpack::dtype given) {
  return type_that([&](DataType type) { return dlpack_type(type) == given; });
}

/// Names in a model need not be valid UTF-8.
inline nb::object lenient_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

// Each is defined in the file of its name.
void bind_analysis(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_quantize(nb::module_& module);

}  // namespace inferfuse
