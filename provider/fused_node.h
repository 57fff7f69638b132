#pragma once

#include <mutex>
#include <vector>

#include "inferfuse/model.h"
#include "provider/plugin.h"

namespace inferfuse::provider {

/// Runs a group of nodes, from host memory to host memory, for any number of threads at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// `node` stands for the group in ONNX Runtime's graph. With `warms_up`, the first run tunes for its shapes.
  FusedNode(Model model, Ort::ConstNode node, bool warms_up);

 private:
  void run(Ort::KernelContext call);

  Model model_;
  /// For each of the model's inputs, its place among the node's.
  std::vector<std::size_t> places_;
  std::mutex mutex_;
  bool must_warm_up_;
  std::vector<Context> idle_;
};

}  // namespace inferfuse::provider
