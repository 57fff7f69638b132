#include "graph/rewriting/rules/match_integers.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/gather.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pool.h"
#include "graph/operators/resample.h"
#include "graph/operators/views.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

/// The numbers in the 8-bit `type`, if they come from it or are constants that it holds.
std::optional<Value> narrow_to(DataType type, Value value) {
  if (value.constant() == nullptr) {
    const std::optional<Value> integers = match_widened(value);
    return integers && integers->element() == type ? integers : std::nullopt;
  }
  const auto is_held = [&](double x) { return holds(type, x); };
  return std::ranges::all_of(to_doubles(value.constant()->value()), is_held) ? std::optional(cast(value, type))
                                                                             : std::nullopt;
}

/// Matches an operand of ONNX's integer operators: 8 bits, less a zero point of their type.
std::optional<Centred> match_centred(const Node& product, int side) {
  const Value operand = product.input(side);
  if (operand.constant() != nullptr) return centre_constant(operand, product, side);
  const bool is_difference = is_binary(*operand.node, Primitive::sub);
  for (const DataType type : {int8, uint8}) {
    if (is_difference) {
      const std::optional<Value> zero = narrow_to(type, operand.node->input(1));
      const std::optional<Value> integers = zero ? narrow_to(type, operand.node->input(0)) : std::nullopt;
      if (zero && integers && integers->sizes() == operand.sizes()) return Centred{*integers, cast(*zero, float32)};
    } else if (const auto [widened, zero] = split_offset(operand, Primitive::sub); holds(type, zero)) {
      if (const std::optional<Value> integers = narrow_to(type, widened)) return Centred::with_number(*integers, zero);
    }
  }
  return std::nullopt;
}

/// The product that gives the int32 `sums`. A Conv takes only floats, so it gives them in float64.
const Node* product_behind(Value sums) {
  if (sums.element() != int32) return nullptr;
  if (sums.node->as<MatMul>() != nullptr) return sums.node;
  if (!is_unary(*sums.node, Primitive::cast)) return nullptr;
  const Value exact = sums.node->input(0);
  return exact.element() == float64 && exact.node->as<Conv>() != nullptr ? exact.node : nullptr;
}

}  // namespace

WithNumber split_offset(Value value, Primitive primitive) {
  return match_with_number(*value.node, primitive).value_or(WithNumber{value, 0});
}

bool is_wide(DataType type) { return type == int32 || type == float32 || type == float64; }

bool holds(DataType type, double number) {
  return number == std::round(number) && number >= (type == int8 ? -128 : 0) && number <= (type == int8 ? 127 : 255);
}

std::optional<Value> match_widened(Value value) {
  if (!is_wide(value.element()) || !is_unary(*value.node, Primitive::cast)) return std::nullopt;
  return is_8_bit(value.node->input(0).element()) ? std::optional(value.node->input(0)) : std::nullopt;
}

Value Quantised::floats() const {
  return (zero != 0 ? cast(integers, float32) - zero : cast(integers, float32)) * scale;
}

std::optional<Quantised> match_dequantised(const Site& site, Value value) {
  const auto scaled = value.element() == float32 ? match_with_number(*value.node, Primitive::mul) : std::nullopt;
  if (!scaled || !site.may_join(*value.node) || !std::isnormal(static_cast<float>(scaled->number))) return std::nullopt;
  const auto [widened, zero] = split_offset(scaled->variable, Primitive::sub);
  const std::optional<Value> integers = match_widened(widened);
  if (!integers || !holds(integers->element(), zero)) return std::nullopt;
  return Quantised{*integers, zero, scaled->number};
}

std::optional<Quantised> match_scaled_whole_numbers(const Site& site, Value value) {
  const auto scaled = value.element() == float32 ? match_with_number(*value.node, Primitive::mul) : std::nullopt;
  if (scaled && site.may_join(*value.node) && is_unary(*scaled->variable.node, Primitive::cast)) {
    const Value narrow = scaled->variable.node->input(0);
    if (narrow.element() == float16) return Quantised{narrow, 0, scaled->number};
  }
  return match_dequantised(site, value);
}

std::optional<WithNumber> match_saturation(Value value) {
  if (!is_unary(*value.node, Primitive::cast) || !is_8_bit(value.element())) return std::nullopt;
  const WithNumber sum = split_offset(value.node->input(0), Primitive::add);
  return is_unary(*sum.variable.node, Primitive::round) ? std::optional(sum) : std::nullopt;
}

std::optional<Quantising> match_quantising(Value integers) {
  const std::optional<WithNumber> saturated = match_saturation(integers);
  if (!saturated) return std::nullopt;
  const auto divided = match_with_number(*saturated->variable.node->input(0).node, Primitive::div);
  return divided ? std::optional(Quantising{divided->variable, saturated->number, divided->number}) : std::nullopt;
}

Value Quantising::applied_to(Value x, DataType type) const {
  const Value steps = pointwise(Primitive::round, {x / scale});
  return cast(zero != 0 ? steps + zero : steps, type);
}

bool picks(const Node& node) {
  if (node.as<Resample>() != nullptr)
    return std::ranges::none_of(tap_tables(node), [](const TapTable& table) { return table.weights.has_value(); });
  if (const auto* pool = node.as<Pool>()) {
    // A window that sees only padding gives minus infinity, which no integer stands for.
    const auto sees_input = [](const WindowAxis& axis) {
      return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
    };
    return pool->kind == Pool::Kind::max && std::ranges::all_of(pool->window, sees_input);
  }
  return node.as<Gather>() != nullptr || (node.as<View>() != nullptr && node.as<Broadcast>() == nullptr);
}

std::optional<IntegerSums> match_integer_sums(const Site& site, Value sums) {
  const Node* product = product_behind(sums);
  if (product == nullptr || (product != sums.node && !site.can_absorb(product->output()))) return std::nullopt;
  const auto x = match_centred(*product, 0);
  const auto weights = x ? match_centred(*product, 1) : std::nullopt;
  return x && weights ? std::optional(IntegerSums{product, *x, *weights}) : std::nullopt;
}

bool has_integer_convolution(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const Node* product = product_behind(node.output());
    return product != nullptr && product->as<Conv>() != nullptr;
  });
}

Value ConvertedSums::add_bias_to(Value floats) const {
  return bias ? floats + cast(*bias, float32) : number != 0 ? floats + number : floats;
}

std::optional<Value> ConvertedSums::bias_of_filters() const {
  const Value result = sums.product->output();
  const std::int64_t axis = sums.product->as<Conv>() != nullptr ? 1 : result.rank() - 1;
  const Value addend = bias.value_or(constant(result.graph(), make_tensor(int32, {}, {number})));
  if (addend.rank() > result.rank()) return std::nullopt;
  const Size count = element_count(addend.sizes());
  if (with_rank(addend, result.rank()).sizes()[axis] != count || (count != 1 && count != result.sizes()[axis]))
    return std::nullopt;
  return broadcast(reshape(addend, {count}), {result.sizes()[axis]});
}

std::optional<ConvertedSums> match_converted_sums(const Site& site) {
  if (!is_unary(site.root, Primitive::cast) || site.root.output().element() != float32) return std::nullopt;
  const Value total = site.root.input(0);
  if (total.element() != int32 || !site.can_absorb(total)) return std::nullopt;
  const bool has_bias = is_binary(*total.node, Primitive::add);
  const auto [unbiased, number] = has_bias ? WithNumber{total.node->input(0), 0} : split_offset(total, Primitive::add);
  const auto sums = site.can_absorb(unbiased) ? match_integer_sums(site, unbiased) : std::nullopt;
  if (!sums) return std::nullopt;
  return ConvertedSums{*sums, has_bias ? std::optional(total.node->input(1)) : std::nullopt, number};
}

}  // namespace inferfuse::rules
