#include "graph/operators/deform_conv.h"

#include <array>

#include "graph/ir/build.h"
#include "graph/ir/iota.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/sample.h"
#include "graph/support/fail.h"

namespace inferfuse {
namespace {

/// The points of a grid, [points, axes], with the innermost axis first. `place` turns an axis's numbers into pixels.
template <class Place>
Value lattice(Graph& graph, const Sizes& shape, const Window& window, const Place& place) {
  Values columns;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Sizes line(shape.size(), 1);
    line[axis] = shape[axis];
    const Value numbers = reshape(cast(count_up(graph, shape[axis]), DataType::float32), line);
    columns.push_back(reshape(broadcast(place(numbers, window[axis]), shape), {element_count(shape), 1}));
  }
  return concat(columns, 1);
}

}  // namespace

Value DeformConv::in_steps(const Values& inputs) const {
  const Value x = inputs[0];
  const Sizes& weights = inputs[1].sizes();
  Sizes output = window_output_shape(window, x.sizes());
  output[1] = weights[0];
  const Sizes space(output.begin() + 2, output.end());
  const Size pixels = element_count(space);
  const std::int64_t rank = std::ssize(window);
  const std::int64_t taps = tap_count(window);

  // Each offset group is an image of its own, which is sampled at [pixels, taps].
  Sizes images = x.sizes();
  images[0] *= offset_groups;
  images[1] /= offset_groups;
  const auto per_tap = [&](Value given, std::int64_t numbers) {
    return transpose(reshape(given, {images[0], taps, numbers, pixels}), {0, 3, 1, 2});
  };
  const Value corners = lattice(x.graph(), space, window,
                                [](Value n, const WindowAxis& axis) { return n * axis.stride - axis.pad_before; });
  const Value shifts = lattice(x.graph(), {weights.begin() + 2, weights.end()}, window,
                               [](Value n, const WindowAxis& axis) { return n * axis.dilation; });
  const DataType real = inputs[2].element() == DataType::float64 ? DataType::float64 : DataType::float32;
  const Value offsets = cast(slice(per_tap(inputs[2], rank), 3, rank - 1, rank, -1), real);
  const Value points = offsets + cast(reshape(corners, {pixels, 1, rank}) + shifts, real);
  Value samples =
      apply(Sample(Sample::Mode::linear, Sample::Border::zeros, Sample::Units::pixels), {reshape(x, images), points});
  if (inputs.size() > 3) samples = samples * transpose(per_tap(inputs[3], 1), {0, 3, 1, 2});

  // With the channels innermost, the samples are the left side of the product as they lie.
  const Size depth = taps * weights[1];
  const Value left = transpose(reshape(samples, {output[0], groups, weights[1], pixels, taps}), {0, 1, 3, 4, 2});
  const Value right = transpose(reshape(inputs[1], {groups, weights[0] / groups, weights[1], taps}), {0, 3, 2, 1});
  const Value sums = apply(MatMul(), {reshape(left, {output[0], groups, pixels, depth}),
                                      reshape(right, {groups, depth, weights[0] / groups})});
  return reshape(transpose(sums, {0, 1, 3, 2}), output);
}

std::string DeformConv::attributes() const {
  return fmt::format("{} groups={} offset_groups={}", to_string(window), groups, offset_groups);
}

std::vector<SizedType> DeformConv::infer(SizedTypes inputs) const {
  const SizedType result = Conv(window, groups).infer(inputs.first(2))[0];
  if (offset_groups < 1 || inputs[0].shape[1] % offset_groups != 0)
    invalid("{} offset groups do not divide {} channels", offset_groups, inputs[0].shape[1]);
  for (std::size_t i = 2; i < inputs.size(); ++i) {
    SizedType expected = result;
    expected.shape[1] = element_count(std::array{offset_groups, tap_count(window), i == 2 ? std::ssize(window) : 1});
    if (inputs[i] != expected)
      invalid("the {} must be {}, not {}", i == 2 ? "offset" : "mask", to_string(expected), to_string(inputs[i]));
  }
  return {result};
}

double DeformConv::operations(TensorTypes inputs) const { return Conv(window, groups).operations(inputs.first(2)); }

std::vector<Tensor> DeformConv::evaluate(Tensors inputs) const {
  Graph steps;
  for (const Tensor& input : inputs) steps.add_input(type_of(input));
  steps.set_outputs({in_steps(steps.inputs())});
  return inferfuse::evaluate(steps, inputs);
}

}  // namespace inferfuse
