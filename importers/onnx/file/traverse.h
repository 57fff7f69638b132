// Walks over the parts of an ONNX model in its protobuf form, subgraphs and functions included.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <string>
#include <unordered_set>

namespace inferfuse::importer {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// Visits each list of nodes before those inside it. `graph` is null for a function's.
void for_each_body(onnx::ModelProto& model,
                   const std::function<void(NodeProtos& nodes, onnx::GraphProto* graph)>& visit);
void for_each_tensor(onnx::ModelProto& model, const std::function<void(onnx::TensorProto&)>& visit);

/// Sorts the nodes of the graph and its subgraphs, and drops the nodes, initializers and notes on values that no output
/// needs.
void sort_and_prune(onnx::GraphProto& graph);

/// Makes up names that no node or value of a model has.
class FreshNames {
 public:
  explicit FreshNames(onnx::ModelProto& model);

  /// `wanted`, with a number after it if that is taken.
  std::string take(const std::string& wanted);

 private:
  std::unordered_set<std::string> taken_;
};

}  // namespace inferfuse::importer
