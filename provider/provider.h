#pragma once

#include <memory>
#include <optional>

#include "inferfuse/model.h"
#include "provider/fused_node.h"
#include "provider/load_nodes.h"

namespace inferfuse::provider {

constexpr const char* provider_name = "inferfuse";

/// The execution provider of one session.
class Provider : public OrtEp {
 public:
  Provider(const OrtSessionOptions* session, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  bool supports(Ort::ConstGraph graph, Ort::ConstNode node) const;
  std::unique_ptr<FusedNode> compile(Ort::ConstGraph group, Ort::ConstNode fused);

  Options options_;
  /// Whether the first run tunes for its shapes. By default it does if the model's inputs have no others.
  std::optional<bool> warms_up_;
  /// Those of the model's own inputs. ONNX Runtime checks no others, and exporters often leave them wrong.
  DeclaredShapes shapes_;
  bool is_fixed_ = false;
};

}  // namespace inferfuse::provider
