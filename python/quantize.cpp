// quantize(), with samples and progress that Python supplies.

#include "inferfuse/quantize.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <string>

#include "python/conversions.h"
#include "python/interpreter.h"

namespace inferfuse {
namespace {

using Arrays = std::map<std::string, nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;

NamedTensors copy_of(const Arrays& arrays) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) {
    Tensor& tensor =
        tensors[name] = {type_from(array.dtype()), Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())};
    std::copy_n(static_cast<const std::byte*>(array.data()), array.nbytes(), tensor.bytes().begin());
  }
  return tensors;
}

nb::dict describe(const QuantizeReport& report) {
  nb::list quantized;
  for (const std::string& node : report.quantized_layers) quantized.append(lenient_text(node));
  nb::dict left;
  for (const auto& [node, reason] : report.float_layers) left[lenient_text(node)] = reason;
  nb::dict fields;
  fields["original_bytes"] = report.original_bytes;
  fields["bytes"] = report.bytes;
  fields["quantized_layers"] = quantized;
  fields["float_layers"] = left;
  fields["calibration_samples"] = report.calibration_samples;
  fields["held_out_samples"] = report.held_out_samples;
  fields["error"] = report.error;
  fields["worst_output"] = lenient_text(report.worst_output);
  fields["max_error"] = report.max_error;
  return fields;
}

nb::dict quantize_file(const std::filesystem::path& model, const std::filesystem::path& output,
                       const std::vector<std::string>& names, const nb::callable& read, QuantizeOptions options,
                       const nb::callable& progress) {
  const Samples samples{names.size(),
                        [&](std::size_t index) {
                          NamedTensors sample;
                          python::with_gil([&] { sample = copy_of(nb::cast<Arrays>(read(index))); });
                          return sample;
                        },
                        [&](std::size_t index) { return names[index]; }};
  options.progress = [&](std::string_view task, std::int64_t done, std::int64_t total) {
    python::with_gil([&] { progress(std::string(task), done, total); });
  };
  return describe([&] {
    const python::WithoutGil no_gil;
    return quantize(model, output, samples, options);
  }());
}

}  // namespace

void bind_quantize(nb::module_& module) {
  nb::enum_<QuantizedFormat>(module, "QuantizedFormat")
      .value("int8", QuantizedFormat::int8)
      .value("fp8", QuantizedFormat::fp8)
      .value("int4", QuantizedFormat::int4);
  nb::class_<QuantizeOptions>(module, "QuantizeOptions")
      .def(nb::init<>())
      .def_rw("format", &QuantizeOptions::format)
      .def_rw("max_error", &QuantizeOptions::max_error)
      .def_rw("keep_float", &QuantizeOptions::keep_float)
      .def_rw("threads", &QuantizeOptions::threads);
  module.def("quantize", quantize_file);
}

}  // namespace inferfuse
