// Lets a 1x1 convolution and the depthwise one after it be one kernel, whatever their number of channels.
#include <algorithm>
#include <map>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/resample.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// The same work with the last of the `channels` repeated until there are `wider`. Null unless it is convolutions and
/// pointwise nodes on one input. Unlike zeros, a real channel's values raise no alarm that the model would not.
std::shared_ptr<Graph> with_more_channels(const Graph& body, std::int64_t channels, std::int64_t wider) {
  if (body.inputs().size() != 1 || body.outputs().size() != 1) return nullptr;
  const Value x = body.inputs()[0];
  if (x.node->uses().size() != 1) return nullptr;
  Shape indices = all_axes(wider);
  std::fill(indices.begin() + channels, indices.end(), channels - 1);

  auto result = std::make_shared<Graph>();
  std::map<Value, Value> copies{{x, result->add_input(x.sized_type())}};
  for (const Node& node : body.nodes()) {
    const auto* conv = node.as<Conv>();
    if (!node.op()) continue;
    if (conv == nullptr && node.as<Pointwise>() == nullptr) return nullptr;
    Values inputs;
    for (const Value input : node.inputs()) {
      const Constant* weights = input.constant();
      inputs.push_back(weights != nullptr ? result->add_constant(*weights) : copies.at(input));
      const std::int64_t axis = conv != nullptr ? 0 : input.rank() - x.rank() + 1;
      if (weights != nullptr && axis >= 0 && input.sizes()[axis] == channels)
        inputs.back() = result->add_constant(*pick(inputs.back(), axis, indices).constant());
    }
    const bool is_depthwise = conv != nullptr && conv->groups > 1;
    copies[node.output()] =
        is_depthwise ? apply(Conv(conv->window, wider, conv->quantised), inputs) : result->add(node.op(), inputs)[0];
  }
  result->set_outputs({copies.at(body.outputs()[0])});
  result->erase_unused();
  return result;
}

}  // namespace

Patch widen_expansion(const Site& site) {
  const Conv* filter = leading<Conv>(site.root);
  if (filter == nullptr || !site.can_absorb(site.root.input(0))) return {};
  const Node& first = *site.root.input(0).node;
  const Conv* expansion = leading<Conv>(first);
  const std::int64_t channels = filter->groups;
  if (channels < expansion_channel_unit || channels % expansion_channel_unit == 0 || expansion == nullptr ||
      expansion->groups > 1 || site.root.input(0).sizes()[1] != channels || site.root.output().sizes()[1] != channels)
    return {};
  const Region region = extract_region({&first, &site.root});
  const auto is_filter = [](const Node& node) { return node.as<Conv>() != nullptr; };
  if (std::ranges::count_if(region.body->nodes(), is_filter) != 2) return {};
  // The next product needs pixels that are 16 bytes apart.
  const std::int64_t unit = expansion_channel_unit * (size_of(site.root.output().element()) == 1 ? 2 : 1);
  const std::shared_ptr<Graph> body = with_more_channels(*region.body, channels, round_up(channels, unit));
  if (body == nullptr || !site.has_kernel(*body)) return {};
  Slice real_channels(1, 0, channels);
  real_channels.drops_repeats = true;
  return site.replace_with(apply(real_channels, {apply(Fused(body), region.inputs)}));
}

}  // namespace inferfuse::rules
