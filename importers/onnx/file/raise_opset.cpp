#include "importers/onnx/file/raise_opset.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

#include "graph/support/fail.h"

namespace inferfuse::importer {
namespace {

/// From `version` on, an attribute is input number `input`.
struct MovedAttribute {
  std::string_view type;
  std::int64_t version;
  std::string_view attribute;
  int input;
};

constexpr auto moved_attributes = std::to_array<MovedAttribute>({
    {"Upsample", 9, "scales", 1},
    {"Slice", 10, "starts", 1},
    {"Slice", 10, "ends", 2},
    {"Slice", 10, "axes", 3},
    {"TopK", 10, "k", 1},
    {"Clip", 11, "min", 1},
    {"Clip", 11, "max", 2},
    {"Pad", 11, "pads", 1},
    {"Pad", 11, "value", 2},
    {"Dropout", 12, "ratio", 1},
    {"ReduceSum", 13, "axes", 1},
    {"Split", 13, "split", 1},
    {"Squeeze", 13, "axes", 1},
    {"Unsqueeze", 13, "axes", 1},
    {"ReduceL1", 18, "axes", 1},
    {"ReduceL2", 18, "axes", 1},
    {"ReduceLogSum", 18, "axes", 1},
    {"ReduceLogSumExp", 18, "axes", 1},
    {"ReduceMax", 18, "axes", 1},
    {"ReduceMean", 18, "axes", 1},
    {"ReduceMin", 18, "axes", 1},
    {"ReduceProd", 18, "axes", 1},
    {"ReduceSumSquare", 18, "axes", 1},
});

/// Before it, operators broadcast by attributes.
constexpr std::int64_t oldest_version = 7;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

onnx::AttributeProto& add_attribute(onnx::NodeProto& node, const std::string& name,
                                    onnx::AttributeProto::AttributeType type) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

std::optional<onnx::AttributeProto> take_attribute(onnx::NodeProto& node, std::string_view name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  if (found == attributes.end()) return std::nullopt;
  if (found->has_ref_attr_name()) unsupported("its attribute '{}' is a function's parameter", name);
  onnx::AttributeProto taken = std::move(*found);
  attributes.erase(found);
  return taken;
}

void set_input(onnx::NodeProto& node, int index, const std::string& value) {
  while (node.input_size() <= index) node.add_input();
  node.set_input(index, value);
}

/// Writes the later form of one node at a time into `result`.
class Raiser {
 public:
  Raiser(std::int64_t from, std::int64_t to, const Ranks& ranks, FreshNames& names)
      : from_(from), to_(to), ranks_(ranks), names_(names) {}

  void raise(onnx::NodeProto node) {
    if (is_default_domain(node.domain())) {
      move_attributes(node);
      change_meaning(node);
    }
    *result.Add() = std::move(node);
  }

  NodeProtos result;

 private:
  bool passes(std::int64_t version) const { return from_ < version && version <= to_; }

  onnx::NodeProto& add_node(const onnx::NodeProto& beside, const std::string& type, const std::string& input) {
    onnx::NodeProto& node = *result.Add();
    node.set_op_type(type);
    node.set_name(names_.take(beside.name() + '/' + type));
    node.add_output(node.name());
    if (!input.empty()) node.add_input(input);
    return node;
  }

  void move_attributes(onnx::NodeProto& node) {
    for (const auto& [type, version, name, input] : moved_attributes) {
      const auto moved = type == node.op_type() && passes(version) ? take_attribute(node, name) : std::nullopt;
      if (!moved) continue;
      onnx::NodeProto& constant = add_node(node, "Constant", "");
      onnx::TensorProto& tensor = *add_attribute(constant, "value", onnx::AttributeProto::TENSOR).mutable_t();
      const bool is_float =
          moved->type() == onnx::AttributeProto::FLOAT || moved->type() == onnx::AttributeProto::FLOATS;
      tensor.set_data_type(is_float ? onnx::TensorProto::FLOAT : onnx::TensorProto::INT64);
      *tensor.mutable_float_data() = moved->floats();
      *tensor.mutable_int64_data() = moved->ints();
      if (moved->type() == onnx::AttributeProto::INT) tensor.add_int64_data(moved->i());
      if (moved->type() == onnx::AttributeProto::FLOAT) {
        tensor.add_float_data(moved->f());
      } else {
        tensor.add_dims(tensor.float_data_size() + tensor.int64_data_size());
      }
      set_input(node, input, constant.output(0));
    }
  }

  void change_meaning(onnx::NodeProto& node) {
    const std::string type = node.op_type();
    if (type == "Scan" && passes(9)) unsupported("its batch axis has no later form");
    if (type == "BatchNormalization" && passes(9)) {
      if (const auto spatial = take_attribute(node, "spatial"); spatial && spatial->i() == 0)
        unsupported("spatial=0 has no later form");
    }
    if ((type == "Upsample" || type == "Resize") && passes(11)) raise_resize(node);
    if (type == "Scatter" && passes(11)) node.set_op_type("ScatterElements");
    if ((type == "Softmax" || type == "LogSoftmax" || type == "Hardmax") && passes(13)) raise_softmax(node);
    if (type == "RoiAlign" && passes(16))
      add_attribute(node, "coordinate_transformation_mode", onnx::AttributeProto::STRING).set_s("output_half_pixel");
    if (type == "Split" && passes(18) && (node.input_size() < 2 || node.input(1).empty()))
      add_attribute(node, "num_outputs", onnx::AttributeProto::INT).set_i(node.output_size());
  }

  static void raise_resize(onnx::NodeProto& node) {
    node.set_op_type("Resize");
    node.add_input(std::exchange(*node.mutable_input(1), ""));
    add_attribute(node, "coordinate_transformation_mode", onnx::AttributeProto::STRING).set_s("asymmetric");
    add_attribute(node, "nearest_mode", onnx::AttributeProto::STRING).set_s("floor");
  }

  /// It used to work on all the axes from `axis` on.
  void raise_softmax(onnx::NodeProto& node) {
    const std::optional<onnx::AttributeProto> given = take_attribute(node, "axis");
    const std::int64_t axis = given ? given->i() : 1;
    const auto rank = ranks_.find(node.output(0));
    if (axis == -1 || (rank != ranks_.end() && axis == rank->second - 1)) return;
    onnx::NodeProto& rows = add_node(node, "Flatten", node.input(0));
    add_attribute(rows, "axis", onnx::AttributeProto::INT).set_i(axis);
    node.add_input(add_node(node, "Shape", node.input(0)).output(0));
    node.set_input(0, add_node(node, node.op_type(), rows.output(0)).output(0));
    node.set_op_type("Reshape");
  }

  std::int64_t from_;
  std::int64_t to_;
  const Ranks& ranks_;
  FreshNames& names_;
};

}  // namespace

void raise_opset(onnx::ModelProto& model, std::int64_t version, const Ranks& ranks, FreshNames& names) {
  std::int64_t from = 0;
  for (const onnx::OperatorSetIdProto& entry : model.opset_import()) {
    if (is_default_domain(entry.domain())) from = std::max(from, entry.version());
  }
  if (from >= version) return;
  if (from < oldest_version)
    unsupported("the model has opset {}; export it with opset {} or later", from, oldest_version);

  const Ranks unknown;
  for_each_body(model, [&](NodeProtos& nodes, const onnx::GraphProto* graph) {
    Raiser raiser(from, version, graph == &model.graph() ? ranks : unknown, names);
    for (const onnx::NodeProto& node : nodes) {
      const auto place = [&] { return fmt::format("the model needs opset {}, but node '{}'", version, node.name()); };
      with_context(place, [&] { raiser.raise(node); });
    }
    nodes.Swap(&raiser.result);
  });

  const auto raise_imports = [&](auto& importer) {
    for (onnx::OperatorSetIdProto& entry : *importer.mutable_opset_import()) {
      if (is_default_domain(entry.domain())) entry.set_version(version);
    }
  };
  raise_imports(model);
  std::ranges::for_each(*model.mutable_functions(), raise_imports);
  // These came with opsets 13 and 19.
  model.set_ir_version(std::max<std::int64_t>(model.ir_version(), version > 13 ? 9 : 7));
}

}  // namespace inferfuse::importer
