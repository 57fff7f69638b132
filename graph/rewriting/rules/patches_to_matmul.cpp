#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {

Patch patches_to_matmul(const Site& site) {
  const auto* conv = site.root.as<Conv>();
  if (conv == nullptr || !site.options.fuse || conv->groups > 1 || conv->window.size() != 2) return {};
  const Value x = site.root.input(0);
  const Sizes& out = site.root.output().sizes();
  const auto tiles = [&](int axis) {
    const WindowAxis& window = conv->window[axis];
    return window == WindowAxis{window.size, window.size} && window.size > 4 && x.sizes()[2 + axis] % window.size == 0;
  };
  if (!tiles(0) || !tiles(1) || x.sizes()[1] >= 16) return {};

  const Value cut = reshape(x, {out[0], x.sizes()[1], out[2], conv->window[0].size, out[3], conv->window[1].size});
  const Size depth = x.sizes()[1] * tap_count(conv->window);
  Values operands = site.root.inputs();
  operands[0] = reshape(transpose(cut, {0, 2, 4, 1, 3, 5}), {out[0], out[2], out[3], depth});
  operands[1] = transpose(reshape(site.root.input(1), {out[1], depth}), {1, 0});
  return site.replace_with(transpose(apply(MatMul(conv->quantised), operands), {0, 3, 1, 2}));
}

}  // namespace inferfuse::rules
