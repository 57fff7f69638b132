#include "graph/operators/softmax.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/indexing.h"

namespace inferfuse::importer {
namespace {

Value negative_log_likelihood(const Call& call, Value log_probabilities) {
  const Value x = widen(expect_channels(log_probabilities));
  const Sizes shape = joined({x.sizes()[0]}, sizes(x, 2, x.rank()));
  Value target = cast(expect_shape(call.input(1), shape, "the target"), DataType::int64);
  Value counts = filled(call.graph(), DataType::boolean, shape, 1);
  if (call.has("ignore_index")) {
    counts = !equal(target, integer_scalar(call.graph(), call.integer("ignore_index")));
    target = where(counts, target, 0);
  }
  Value weight = cast(counts, x.element());
  if (call.has_input(2))
    weight = weight * widen(gather(expect_shape(call.input(2), {x.sizes()[1]}, "the weights"), 0, target));
  Value loss = where(counts, -reshape(gather_along(x, 1, unsqueeze(target, 1)), shape) * weight, 0);

  const std::string reduction = call.text("reduction", "mean");
  const auto total = [](Value all) { return reshape(sum(all, all_axes(all.rank())), {}); };
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(weight);
  return cast(loss, log_probabilities.element());
}

Values lower_softmax_cross_entropy(Call& call) {
  const Value log_probabilities = apply(Softmax({1}, true), {call.input(0)});
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

}  // namespace

OperatorTable loss_operators() {
  constexpr std::string_view attributes = "ignore_index reduction=none|sum|mean";
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"NegativeLogLikelihoodLoss", 3, attributes, [](Call& c) { return negative_log_likelihood(c, c.floats(0)); }},
      {"SoftmaxCrossEntropyLoss", 3, attributes, lower_softmax_cross_entropy},
  });
  return table;
}

}  // namespace inferfuse::importer
