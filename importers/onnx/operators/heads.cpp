#include "importers/onnx/operators/heads.h"

#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"

namespace inferfuse::importer {

Value split_heads(Value x, std::int64_t heads) {
  if (x.rank() != 3 || heads < 1 || x.sizes()[2] % heads != 0)
    invalid("{} does not split into {} heads", to_string(x.sizes()), heads);
  return move_axis(split_axis(x, 2, {heads, x.sizes()[2] / heads}), 2, 1);
}

Value merge_heads(Value x) { return merge_axes(move_axis(x, 1, 2), 2, 4); }

Value rotate(Value heads, Value cosines, Value sines, bool interleaved) {
  if (cosines.rank() != 3 || sines.sizes() != cosines.sizes())
    invalid("cosines of {} and sines of {} do not match", to_string(cosines.sizes()), to_string(sines.sizes()));
  const Size count = cosines.sizes()[2];
  const Size rest = heads.sizes()[3] - 2 * count;
  if (rest < 0) invalid("cannot rotate {} of {} features", 2 * count, heads.sizes()[3]);

  // Each feature meets its partner in a mirrored view, so that the whole rotation is one pointwise step.
  const std::int64_t axis = interleaved ? 4 : 3;
  const Value pairs = split_axis(slice(heads, 3, 0, 2 * count), 3, interleaved ? Sizes{count, 2} : Sizes{2, count});
  const Value signs = along(constant(heads.graph(), make_tensor(heads.element(), {2}, {-1, 1})), axis, 5);
  const auto for_pairs = [&](Value table) { return unsqueeze(unsqueeze(table, 1), axis); };
  const Value turned = pairs * for_pairs(cosines) + flip(pairs, axis) * (for_pairs(sines) * signs);
  const Value y = merge_axes(expect_shape(turned, pairs.sizes(), "the rotated features"), 3, 5);
  return rest == 0 ? y : concat({y, slice(heads, 3, 2 * count, rest)}, 3);
}

}  // namespace inferfuse::importer
