#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/fused.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

/// Each is a product of two rounded scales, so their last bits may differ.
bool are_same_scales(Value a, Value b) {
  const auto is_close = [](double x, double y) { return std::abs(x - y) <= 0x1p-21 * std::abs(x); };
  return a.sizes() == b.sizes() &&
         std::ranges::equal(to_doubles(a.constant()->value()), to_doubles(b.constant()->value()), is_close);
}

/// The sum, if the back end has a kernel that reads both inputs.
std::optional<Value> in_one_kernel(const Site& site, const Values& convs) {
  // The sum without its biases exists nowhere in the graph, so the body is built afresh.
  const auto body = std::make_shared<Graph>();
  Values inputs;
  Values products;
  for (const Value conv : convs) {
    if (conv.node->inputs().size() > 2) return std::nullopt;
    inputs.push_back(conv.node->input(0));
    const Value x = body->add_input(inputs.back().sized_type());
    const Value weights = body->add_constant(*conv.node->input(1).constant());
    products.push_back(body->add(conv.node->op(), {x, weights})[0]);
  }
  body->set_outputs({products[0] + products[1]});
  return site.has_kernel(*body) ? std::optional(apply(Fused(body), inputs)) : std::nullopt;
}

/// Whether it is a 1x1 convolution of 8-bit integers, with any stride, and without a zero point or a bias.
bool is_pointwise_in_bytes(Value sums) {
  const Conv& conv = *sums.node->as<Conv>();
  const Values& inputs = sums.node->inputs();
  const auto is_one_tap = [](const WindowAxis& axis) { return axis == WindowAxis{1, axis.stride, axis.dilation}; };
  const auto is_zero = [](Value x) { return x.constant() != nullptr && to_doubles(x.constant()->value())[0] == 0; };
  return is_8_bit(inputs[0].element()) && conv.groups == 1 && std::ranges::all_of(conv.window, is_one_tap) &&
         (inputs.size() == 2 || (inputs.size() == 3 && is_zero(inputs[2])));
}

/// The pixels that a 1x1 convolution reads.
Value pixels_under(Value sums) {
  Value x = sums.node->input(0);
  for (std::int64_t axis = 2; const WindowAxis& window : sums.node->as<Conv>()->window) {
    if (window.stride > 1) x = slice(x, axis, 0, sums.sizes()[axis], window.stride);
    ++axis;
  }
  return x;
}

/// The sum as one convolution of a concatenation. That may copy an input's bytes, but stores no sums of four bytes.
std::optional<Value> over_joined_channels(const Values& convs) {
  constexpr std::int64_t deepest = std::numeric_limits<std::int32_t>::max() / 255 / 255;
  if (!std::ranges::all_of(convs, is_pointwise_in_bytes)) return std::nullopt;
  Values operands = convs[0].node->inputs();
  const Values& others = convs[1].node->inputs();
  if (!std::ranges::equal(operands, others, {}, &Value::element, &Value::element) ||
      operands[1].shape()[1] + others[1].shape()[1] > deepest)
    return std::nullopt;
  operands[0] = concat({pixels_under(convs[0]), pixels_under(convs[1])}, 1);
  operands[1] = concat({operands[1], others[1]}, 1);
  return apply(Conv(Window(convs[0].rank() - 2), 1, true), operands);
}

}  // namespace

Patch merge_shortcut(const Site& site) {
  if (!is_binary(site.root, Primitive::add)) return {};
  Values convs;
  Values biases;
  Values scales;
  for (Value side : site.root.inputs()) {
    const auto biased = site.can_absorb(side) ? match_with_constant(*side.node, Primitive::add) : std::nullopt;
    if (biased) {
      side = biased->variable;
      biases.push_back(biased->constant);
    }
    const auto scaled = site.can_absorb(side) ? match_with_constant(*side.node, Primitive::mul) : std::nullopt;
    if (scaled && is_quantised_product(*scaled->variable.node)) {
      side = scaled->variable;
      scales.push_back(scaled->constant);
    }
    if (site.absorb<Conv>(side) == nullptr || side.sizes() != site.root.output().sizes()) return {};
    if (side.node->input(1).constant() == nullptr) return {};
    convs.push_back(side);
  }
  if (!scales.empty() && (scales.size() == 1 || !are_same_scales(scales[0], scales[1]))) return {};

  std::optional<Value> merged = in_one_kernel(site, convs);
  if (!merged) merged = over_joined_channels(convs);
  if (!merged) return {};

  Value sum = *merged;
  if (!scales.empty()) sum = sum * scales[0];
  return site.replace_with(biases.empty() ? sum : sum + (biases.size() == 1 ? biases[0] : biases[0] + biases[1]));
}

}  // namespace inferfuse::rules
