#include "runtime/engines/model_source.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "runtime/backends/backend.h"
#include "runtime/backends/passes.h"

namespace inferfuse {
namespace {

void adopt(EngineSettings settings, Options& options) {
  if (!options.precision) options.precision = settings.precision;
  if (options.kernels == KernelSet::automatic) options.kernels = settings.kernels;
  if (options.workspace_limit == Options().workspace_limit) options.workspace_limit = settings.workspace_limit;
  options.fuse = options.fuse && settings.fuse;
  if (options.keep_fp32.empty()) options.keep_fp32 = std::move(settings.keep_float32);
  if (!options.disabled_rules.empty()) return;
  for (const std::string& rule : settings.disabled_rules) {
    if (std::ranges::count(rule_names(), rule.substr(0, rule.find(':'))) > 0) {
      options.disabled_rules.push_back(rule);
    } else {
      log(options, LogLevel::info, fmt::format("the engine switches off '{}', a rule that this release lacks", rule));
    }
  }
}

ModelSource unpack_engine(const std::string& name, const importer::FileBytes& file, Options options) {
  Engine engine = with_context([&] { return name; }, [&] { return read_engine(file); });
  adopt(std::move(engine.settings), options);
  return {name, OnnxModel(name, engine.onnx), std::move(options), std::move(engine.kernels), std::move(engine.shapes)};
}

}  // namespace

ModelSource read_model(const std::filesystem::path& file, Options options) {
  std::string name = file.string();
  const auto bytes = with_context([&] { return name; }, [&] { return importer::FileBytes::open(file); });
  ModelSource source = is_engine(bytes) ? unpack_engine(name, bytes, std::move(options))
                                        : ModelSource{name, OnnxModel(file, bytes), std::move(options)};
  source.files = {file};
  if (source.kernels) return source;
  for (const auto& [location, data] : source.onnx.bytes().external)
    source.files.push_back(file.parent_path() / location);
  return source;
}

ModelSource read_model(std::span<const std::byte> contents, Options options) {
  const std::string name = "the model in memory";
  const importer::FileBytes bytes = importer::FileBytes::copy_of(contents);
  if (is_engine(bytes)) return unpack_engine(name, bytes, std::move(options));
  return {name, OnnxModel(name, OnnxBytes{bytes}), std::move(options)};
}

}  // namespace inferfuse
