// Squeeze-and-excite reads an image twice and writes it once. If the gates scale the weights of the 1x1 convolution
// that follows instead, it reads the image once and writes almost nothing.
#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Each image gets weights of its own, so it must have many more pixels than there are filters.
constexpr std::int64_t min_pixels_per_filter = 8;

/// Whether `gates` come from `image` in three steps, and the back end has one kernel for those and `gates * weights`.
bool has_gate_kernel(const Site& site, Value image, Value gates, const Constant& weights) {
  std::vector<const Node*> steps;
  for (; steps.size() < 3; gates = gates.node->input(0)) {
    if (!site.can_absorb(gates) || gates.node->inputs().size() != 1) return false;
    steps.insert(steps.begin(), gates.node);
  }
  if (gates != image) return false;
  Graph trial;
  Value value = trial.add_input(image.sized_type());
  for (const Node* step : steps) value = copy_node(*step, {value}, trial)[0];
  trial.set_outputs({value * trial.add_constant(weights)});
  return site.has_kernel(trial);
}

}  // namespace

Patch gate_into_weights(const Site& site) {
  const auto* conv = site.root.as<Conv>();
  if (conv == nullptr || conv->quantised || conv->groups > 1 || conv->window != Window(2)) return {};
  const Value gated = site.root.input(0);
  const Value weights = site.root.input(1);
  if (weights.constant() == nullptr || !site.can_absorb(gated) || !is_binary(*gated.node, Primitive::mul)) return {};
  const Size images = gated.sizes()[0];
  const Size channels = gated.sizes()[1];
  const Size pixels = gated.sizes()[2] * gated.sizes()[3];
  const Size filters = weights.sizes()[0];
  const int image_side = gated.node->input(0).sizes() == gated.sizes() ? 0 : 1;
  const Value image = gated.node->input(image_side);
  const Value gates = gated.node->input(1 - image_side);
  if (pixels < min_pixels_per_filter * filters || gates.sizes() != Sizes{images, channels, 1, 1}) return {};

  const Value by_channel = transpose(weights, {2, 1, 0, 3});
  if (!has_gate_kernel(site, image, gates, *by_channel.constant())) return {};
  const Value rows = transpose(reshape(image, {images, channels, pixels}), {0, 2, 1});
  const Value product = apply(MatMul(), {rows, reshape(gates * by_channel, {images, channels, filters})});
  return site.replace_with(reshape(transpose(product, {0, 2, 1}), site.root.output().sizes()));
}

}  // namespace inferfuse::rules
