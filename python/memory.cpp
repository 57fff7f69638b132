// Between raw addresses and DLPack.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <optional>
#include <string>
#include <vector>

#include "python/conversions.h"

namespace inferfuse {
namespace {

using namespace nb::literals;

nb::object array_at(std::uintptr_t address, const std::string& dtype, const std::vector<std::size_t>& shape,
                    std::optional<int> gpu, nb::handle owner) {
  const DataType element = type_that([&](DataType type) { return to_string(type) == dtype; });
  return nb::ndarray<nb::array_api>(std::bit_cast<void*>(address), shape.size(), shape.data(), owner, nullptr,
                                    dlpack_type(element), gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                    gpu.value_or(0))
      .cast(nb::rv_policy::reference);
}

nb::tuple describe_array(const nb::ndarray<nb::ro, nb::c_contig>& array) {
  return nb::make_tuple(std::bit_cast<std::uintptr_t>(array.data()), std::string(to_string(type_from(array.dtype()))),
                        Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), array.nbytes());
}

}  // namespace

void bind_memory(nb::module_& module) {
  module.def("array_at", array_at, "address"_a, "dtype"_a, "shape"_a, "gpu"_a.none(), "owner"_a.none());
  module.def("describe_array", describe_array, "array"_a.noconvert());
}

}  // namespace inferfuse
