#include "provider/provider.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include "provider/partition.h"

namespace inferfuse::provider {
namespace {

/// The provider's options, without the prefix that ONNX Runtime gives them.
std::map<std::string, std::string> settings_in(const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  const std::string prefix = std::string("ep.") + provider_name + '.';
  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix)) settings[key.substr(prefix.size())] = value;
  }
  return settings;
}

DeclaredShapes shapes_of_inputs(Ort::ConstGraph graph) {
  DeclaredShapes shapes;
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) {
    if (is_tensor(input)) shapes[input.GetName()] = input.TypeInfo().GetTensorTypeAndShapeInfo().GetShape();
  }
  return shapes;
}

bool are_fixed(const DeclaredShapes& shapes) {
  return std::ranges::none_of(shapes, [](const auto& entry) { return std::ranges::count(entry.second, -1) > 0; });
}

bool reads_outer_scope(Ort::ConstNode node) {
  return std::ranges::any_of(operands_of(node), [](Ort::ConstValueInfo value) { return value.IsFromOuterScope(); });
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = api_version} {
  options_.log = [sink = Ort::Logger(logger)](LogLevel level, std::string_view message) {
    const OrtLoggingLevel severity = level == LogLevel::debug  ? ORT_LOGGING_LEVEL_VERBOSE
                                     : level == LogLevel::info ? ORT_LOGGING_LEVEL_INFO
                                                               : ORT_LOGGING_LEVEL_WARNING;
    static_cast<void>(sink.LogMessage(severity, provider_name, 0, provider_name, std::string(message).c_str()));
  };
  for (const auto& [name, value] : settings_in(session)) {
    if (name != "warm_up") {
      set_option(options_, name, value);
    } else if (value == "true" || value == "false") {
      warms_up_ = value == "true";
    } else {
      throw Error(ErrorKind::invalid, "warm_up=" + value + ": expected one of false, true");
    }
  }

  GetName = [](const OrtEp* /*self*/) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** groups, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode** /*contexts*/) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<FusedNode>> nodes(count);
      for (std::size_t i = 0; i < count; ++i)
        nodes[i] = static_cast<Provider*>(self)->compile(Ort::ConstGraph(groups[i]), Ort::ConstNode(fused[i]));
      for (std::size_t i = 0; i < count; ++i) results[i] = nodes[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*self*/, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  const Nodes nodes = graph.GetNodes();
  const bool is_body = graph.GetParentNode() != nullptr;
  // Release 1.23 gives a body no parent, and its groups the names of other groups.
  if (!is_body && (graph.GetInputs().empty() || std::ranges::any_of(nodes, reads_outer_scope))) return;
  const std::vector<Nodes> groups = partition(nodes, [&](Ort::ConstNode node) { return supports(graph, node); });
  // ONNX Runtime offers a branch or a loop's body first. One that is all ours is better taken with its node.
  if (is_body && groups.size() == 1 && groups[0].size() == nodes.size()) return;
  shapes_ = is_body ? DeclaredShapes() : shapes_of_inputs(graph);
  is_fixed_ = !is_body && are_fixed(shapes_);

  const OrtNodeFusionOptions fusion{.ort_version_supported = api_version, .drop_constant_initializers = true};
  for (const Nodes& group : groups) {
    const std::vector<const OrtNode*> members(group.begin(), group.end());
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(), members.size(), &fusion));
  }
}

bool Provider::supports(Ort::ConstGraph graph, Ort::ConstNode node) const {
  if (!node.GetEpName().empty()) return false;
  try {
    check_support(graph, node);
    return true;
  } catch (const std::exception& error) {
    options_.log(LogLevel::info, "node '" + node.GetName() + "' is left to ONNX Runtime: " + error.what());
    return false;
  }
}

std::unique_ptr<FusedNode> Provider::compile(Ort::ConstGraph group, Ort::ConstNode fused) {
  std::vector<std::string> outputs;
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) outputs.push_back(output.GetName());
  Model model = load_nodes(group, group.GetNodes(), outputs, shapes_, options_);
  options_.log(LogLevel::info, std::to_string(model.node_count()) + " nodes run on " + model.device_name());
  // Otherwise the groups would draw the same random numbers.
  if (options_.seed) ++*options_.seed;
  return std::make_unique<FusedNode>(std::move(model), fused, warms_up_.value_or(is_fixed_));
}

}  // namespace inferfuse::provider
