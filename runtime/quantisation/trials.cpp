#include "runtime/quantisation/trials.h"

#include <algorithm>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "runtime/engines/model_source.h"

namespace inferfuse::quantisation {

void Trials::tell(std::string_view task, std::size_t done, std::size_t total) const {
  checkpoint();
  if (progress) progress(task, static_cast<std::int64_t>(done), static_cast<std::int64_t>(total));
}

void Trials::run(importer::OnnxEditor model, const std::map<std::string, DataType>& values, const Picks& picks,
                 const std::function<void(const NamedTensors&)>& use) const {
  model.set_outputs(values);
  model.tidy();
  // With a seed, every variant draws the same random numbers.
  const Model loaded =
      ModelSource{name, OnnxModel(name, model.bytes()), {.device = Device::cpu, .threads = threads, .seed = 0}}.open();
  Context context(loaded);
  for (const std::size_t pick : picks) {
    NamedTensors inputs = samples.read(pick);
    std::erase_if(inputs, [&](const auto& input) {
      return optional_inputs.contains(input.first) &&
             std::ranges::count(loaded.optional_inputs(), input.first, &TensorInfo::name) == 0;
    });
    with_context([&] { return samples.name ? samples.name(pick) : fmt::format("sample {}", pick); },
                 [&] { use(context.run(inputs)); });
  }
}

std::map<std::string, Shape> Trials::shapes_of(importer::OnnxEditor model,
                                               const std::vector<std::string>& values) const {
  std::map<std::string, DataType> probes;
  std::map<std::string, std::string> probed;
  for (const std::string& value : values) {
    const std::string probe = model.add_node(value + "_shape", "Shape", {value});
    probes[probe] = DataType::int64;
    probed[probe] = value;
  }
  std::map<std::string, Shape> shapes;
  if (values.empty() || samples.count == 0) return shapes;
  run(model, probes, {0}, [&](const NamedTensors& results) {
    for (const auto& [probe, shape] : results) shapes[probed.at(probe)] = to_integers(shape);
  });
  return shapes;
}

}  // namespace inferfuse::quantisation
