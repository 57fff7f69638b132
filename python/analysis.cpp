// What a model says about itself, and inspect, profile and verify with the command line's reports.

#include "inferfuse/analysis.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <functional>
#include <map>
#include <optional>
#include <sstream>
#include <string>

#include "python/conversions.h"
#include "python/interpreter.h"
#include "tools/cli/reports/inspect_report.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/profile_report.h"
#include "tools/cli/reports/text_report.h"
#include "tools/cli/reports/verify_report.h"

namespace inferfuse {
namespace {

using Arrays = std::map<std::string, nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;
/// A report by its format.
using Reports = std::map<std::string, std::string>;

/// The tensors borrow the arrays' memory. Float32 stands in for bfloat16, which NumPy lacks.
NamedTensors borrow(const Arrays& arrays, std::initializer_list<std::span<const TensorInfo>> declared) {
  NamedTensors tensors;
  for (const auto& [name, array] : arrays) {
    auto* elements = static_cast<std::byte*>(const_cast<void*>(array.data()));
    tensors[name] = Tensor(type_from(array.dtype()), Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                           {std::shared_ptr<void>(), elements});
  }
  for (const std::span<const TensorInfo> infos : declared) {
    for (const TensorInfo& info : infos) {
      const auto given = tensors.find(info.name);
      if (given != tensors.end() && info.type == DataType::bfloat16 && given->second.type() == DataType::float32)
        given->second = given->second.cast(info.type);
    }
  }
  return tensors;
}

NamedTensors inputs_for(const Model& model, const Arrays& arrays) {
  return borrow(arrays, {model.inputs(), model.optional_inputs()});
}

template <class Print, class... Arguments>
std::string printed(Print print, const Arguments&... arguments) {
  std::ostringstream out;
  print(arguments..., out);
  return out.str();
}

Reports inspect_model(const Model& model, const std::string& name, const Arrays& arrays) {
  const NamedTensors inputs = inputs_for(model, arrays);
  const Inspection found = inspect(model, inputs);
  cli::Overview overview = cli::overview_of(name, model, inputs);
  overview.kernel_count = std::ssize(found.plan.kernels);
  return {{"json", printed(cli::print_inspect_json, overview, found)},
          {"text", printed(cli::print_overview, overview) + printed(cli::print_inspection, overview, found)}};
}

Reports profile_model(const Model& model, const std::string& name, const Arrays& arrays, int iterations,
                      bool with_libraries) {
  const NamedTensors inputs = inputs_for(model, arrays);
  const Profile found = profile(model, inputs, {iterations, with_libraries});
  cli::Overview overview = cli::overview_of(name, model, inputs);
  overview.kernel_count = std::ssize(found.fused.kernels);
  return {{"json", printed(cli::print_profile_json, overview, found)},
          {"text", printed(cli::print_overview, overview) + printed(cli::print_profile, overview, found)},
          {"html", printed(cli::print_profile_page, overview, found)}};
}

Reports verify_model(const Model& model, const std::string& name, const Arrays& arrays, const Arrays& expected,
                     std::optional<double> tolerance) {
  const NamedTensors inputs = inputs_for(model, arrays);
  const Verification found = verify(model, inputs, borrow(expected, {model.outputs()}), tolerance);
  const cli::Overview overview = cli::overview_of(name, model, inputs);
  const std::string_view source = expected.empty() ? "" : "`expected`";
  return {{"json", printed(cli::print_verify_json, overview, found)},
          {"text", printed(cli::print_overview, overview) + printed(cli::print_verification, overview, found, source)}};
}

nb::tuple metadata_of(const Model& model) {
  const Metadata& metadata = model.metadata();
  const nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[lenient_text(key)] = lenient_text(value);
  return nb::make_tuple(lenient_text(metadata.producer_name), lenient_text(metadata.domain),
                        lenient_text(metadata.description), lenient_text(metadata.graph_name),
                        lenient_text(metadata.graph_description), metadata.version, properties);
}

}  // namespace

void bind_analysis(nb::module_& module) {
  using WithoutGil = nb::call_guard<python::WithoutGil>;
  module.def("metadata", metadata_of);
  module.def("inspect", inspect_model, WithoutGil());
  module.def("profile", profile_model, WithoutGil());
  module.def("verify", verify_model, WithoutGil());
}

}  // namespace inferfuse
