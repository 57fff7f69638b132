#include "kernels/cuda/codegen/product.h"

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/deform_conv.h"
#include "graph/operators/matmul.h"
#include "kernels/cuda/codegen/writer.h"

namespace inferfuse::cuda {

Anchored match_product(const Graph& body) { return match<Conv>(body) ? match<Conv>(body) : match<MatMul>(body); }

std::optional<Convolving> Convolving::of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return Convolving{conv->window, conv->groups};
  if (const auto* conv = node.as<DeformConv>()) return Convolving{conv->window, conv->groups};
  return std::nullopt;
}

ProductSizes ProductSizes::of(const Node& product) {
  const Sizes& output = product.output().sizes();
  const Sizes& right = product.input(1).sizes();
  const Size elements = element_count(output);
  if (const auto conv = Convolving::of(product))
    return {{conv->groups, elements / output[1], output[1] / conv->groups, element_count(right) / right[0], true}};
  const Size rows = shares_right_matrix(product) ? elements / output.back() : output.rbegin()[1];
  return {{elements / (rows * output.back()), rows, output.back(), right.rbegin()[1],
           product.input(1).constant() != nullptr}};
}

PlannedProduct ProductSizes::planned(const Target& target) const {
  const auto unless_settled = [&](const Size& size) { return has_weights ? size.pin() : planned_size(size, target); };
  return {planned_size(batches, target, 1), planned_size(rows, target), unless_settled(columns), unless_settled(depth),
          has_weights};
}

bool shares_right_matrix(const Node& matmul) { return matmul.input(1).rank() == 2; }

bool multiplies_matrices(const Node& product) {
  const auto* conv = product.as<Conv>();
  const auto is_one_tap = [](const WindowAxis& axis) { return axis == WindowAxis{1, 1, axis.dilation}; };
  return conv == nullptr ? product.as<MatMul>() != nullptr
                         : (conv->groups == 1 && std::ranges::all_of(conv->window, is_one_tap));
}

bool may_overflow(const Node& product, std::int64_t sharers) {
  return is_8_bit(product.input(0).element()) && ProductSizes::of(product).depth > 65536 / sharers;
}

std::optional<DataType> operand_element(Value operand, const Node& product, const Target& target) {
  if (is_quantised_product(product)) return operand.element();
  const std::optional<DataType> narrow = tensor_core_element(operand.element(), target);
  return !narrow && operand.element() == DataType::float32 ? DataType::float32 : narrow;
}

std::optional<Wish> operand_wish(Value input, const Node& product, const Target& target) {
  const std::optional<DataType> element = operand_element(input, product, target);
  const bool is_left = input == product.input(0);
  if (!element || (!is_left && input != product.input(1))) return std::nullopt;
  const std::int64_t rank = input.rank();
  if (Convolving::of(product))
    return Wish{channels_last(rank), is_left ? Wish::Need::aligned : Wish::Need::matrix, *element};
  Axes order = all_axes(rank);
  if (!is_left) std::swap(order[rank - 1], order[rank - 2]);
  return Wish{order, shares_right_matrix(product) ? Wish::Need::matrix : Wish::Need::aligned, *element};
}

}  // namespace inferfuse::cuda
