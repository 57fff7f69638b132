// The fixture of the tests of the rules for quantised models.
#pragma once

#include "tests/graph/rewrite_fixture.h"

namespace inferfuse::quantised_rules_test {

using enum DataType;

inline Value quantise(Value x, double scale, DataType type, double zero) {
  return cast(pointwise(Primitive::round, {x / scale}) + zero, type);
}

inline Value rounded(Value x, double scale, DataType type, double zero) {
  return dequantise(quantise(x, scale, type, zero), scale, zero);
}

/// The integers less their zero point, as a product in float16 takes them.
inline Value centred(Value x, double scale, double zero) {
  return cast(cast(quantise(x, scale, int8, zero), float32) - zero, float16);
}

class QuantisedRules : public Rewrite {
 protected:
  /// Integers from all of their type's range.
  Value bytes(const Shape& shape, DataType type = int8) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) value = static_cast<double>(between(0, 255) - (type == int8 ? 128 : 0));
    return input(make_tensor(type, shape, values));
  }

  Value sums(Value x) { return apply(MatMul(true), {x, weights({x.shape().back(), 16}, int8)}); }
  static Value heads(Value x) { return -reshape(x, {3, 2, 8}); }

  /// Whether the rule leaves `count` nodes of the operator, and the same results to the last bit.
  AssertionResult leaves_exactly(decltype(Rule::apply) rule, const Values& outputs, int count,
                                 const std::string& name) {
    graph.set_outputs(outputs);
    const std::vector<Tensor> before = evaluate(graph, inputs);
    rewrite(graph, std::array{Rule{"tested", rule}}, options);
    if (AssertionResult result = is_well_formed(graph); !result) return result;
    if (std::ranges::count_if(graph.nodes(), [&](const Node& node) { return node.op() && node_name(node) == name; }) !=
        count)
      return AssertionFailure() << "another number of " << name << ":\n" << to_string(graph);
    return all_close(evaluate(graph, inputs), before, 0);
  }

  /// The launches that all of the GPU's passes leave.
  std::vector<std::string> launches(const Values& outputs) {
    graph.set_outputs(outputs);
    const std::vector<Tensor> before = evaluate(graph, inputs);
    optimise(graph, cuda_passes(), options);
    EXPECT_TRUE(is_well_formed(graph));
    EXPECT_TRUE(all_close(evaluate(graph, inputs), before, rounding));
    std::vector<std::string> names = kernel_names(graph);
    std::erase(names, "concat");
    return names;
  }
};

}  // namespace inferfuse::quantised_rules_test
