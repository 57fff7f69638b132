#include "kernels/cuda/families/tensor_core/folded_norm.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/moments.h"
#include "graph/operators/reduce.h"

namespace inferfuse::cuda::tensor_core {
namespace {

/// Each thread holds a quarter of a row's parts at once.
constexpr std::int64_t max_parts = 64;

std::int64_t parts_of(const Node& norm) { return norm.input(1).sizes().back().pin() / 2; }

Constant with_centred_columns(const Constant& weights) {
  Graph scratch;
  const Value wide = cast(scratch.add_constant(weights), DataType::float32);
  return *(wide - apply(Reduce(Reduce::Kind::mean, {0}), {wide})).constant();
}

}  // namespace

std::string FoldedNorm::objection() const {
  const Sizes& shape = norm.output().sizes();
  const Sizes& result = products.result.result().sizes();
  if (!std::equal(shape.begin(), shape.end() - 1, result.begin(), result.end() - 1)) return "the norm has other rows";
  if (products.nodes[0]->input(1).node->uses().size() > 1) return "the weights are also an operand";
  if (!std::isfinite(norm.as<Standardise>()->epsilon)) return "epsilon is not finite";
  return parts_of(norm) > max_parts ? "the norm's rows are too long" : "";
}

Problem FoldedNorm::restate(const Problem& problem, const Target& target) const {
  Problem restated = problem;
  restated.operands.emplace(norm.output(), problem.operand(norm.input(0)));
  if (!is_multiplied() || !norm.as<Standardise>()->centre) return restated;
  for (const Node* product : products.all()) {
    const Value weights = product->input(1);
    restated.operands.at(weights) = pack(with_centred_columns(*weights.constant()), products.wish(weights, target));
  }
  return restated;
}

bool FoldedNorm::needs_mean() const {
  const Node* pointwise = products.result.pointwise;
  return norm.as<Standardise>()->centre && pointwise != nullptr &&
         std::ranges::count(pointwise->inputs(), norm.output()) > 0;
}

void FoldedNorm::correct(Epilogue& epilogue) const {
  const Anchored& nodes = products.result;
  const Values inputs = nodes.pointwise != nullptr ? nodes.pointwise->inputs() : Values{nodes.anchor->output()};
  const int count = static_cast<int>(inputs.size());
  const DataType type = norm.output().element();
  Expression corrected;
  std::vector<int> steps;
  for (int number = 0; number < count; ++number) {
    int step = corrected.operand(number, inputs[number].element());
    const bool is_normed = inputs[number] == norm.output();
    if (is_normed && needs_mean())
      step = corrected.apply(Primitive::sub, std::array{step, corrected.operand(count + 1, type)});
    if (is_normed || ((number == epilogue.result || inputs[number].node == nodes.partner) && is_multiplied()))
      step = corrected.apply(Primitive::mul, std::array{step, corrected.operand(count, type)});
    steps.push_back(step);
  }
  corrected.inline_expression(epilogue.expression, steps);
  epilogue.expression = std::move(corrected);
  epilogue.computed_operands = needs_mean() ? 2 : 1;
}

std::vector<std::string> FoldedNorm::write(KernelWriter& writer, const Problem& problem) const {
  writer.constant("norm_columns", norm.output().sizes().back());
  writer.constant("centre", norm.as<Standardise>()->centre);
  writer.real_constant("epsilon", norm.as<Standardise>()->epsilon);
  const std::string moments = writer.access(problem.operand(norm.input(1)), MatrixAxes::last(norm.output().rank()));
  std::vector types{instantiate("RowStatistic", {moments, std::to_string(parts_of(norm)), "false"})};
  if (needs_mean()) types.push_back(instantiate("RowStatistic", {moments, std::to_string(parts_of(norm)), "true"}));
  return types;
}

}  // namespace inferfuse::cuda::tensor_core
