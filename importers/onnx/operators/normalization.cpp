#include "importers/onnx/operators/normalization.h"

#include <algorithm>

#include "graph/operators/norm.h"
#include "graph/operators/pool.h"
#include "graph/operators/softmax.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

float read_epsilon(const Call& call) { return call.real("epsilon", 1e-5F); }

/// Input `index`, which has a number for each channel of `x`, shaped to broadcast to `x`.
Value per_channel(const Call& call, std::size_t index, Value x) {
  return along(expect_shape(call.floats(index), {x.sizes()[1]}, fmt::format("input {}", index)), 1, x.rank());
}

/// Training mode, which takes the batch's own statistics. Layers that standardise their weights use it for inference
/// too.
Values normalize_by_batch(const Call& call, Value x) {
  if (!call.flag("spatial", true)) unsupported("training mode with spatial=0");
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin() + 1);
  const auto parameter = [&](std::size_t index) { return cast(per_channel(call, index, x), x.element()); };
  const Value y = apply(Norm(axes, read_epsilon(call)), {x}) * parameter(1) + parameter(2);

  const Value mean = reduce(Reduce::Kind::mean, widen(x), axes);
  const Value deviations = widen(x) - mean;
  const Value variance = reduce(Reduce::Kind::mean, deviations * deviations, axes);
  const double momentum = call.real("momentum", 0.9F);
  const auto running = [&](std::size_t index, Value current) {
    const Value before = cast(per_channel(call, index, x), current.element());
    return cast(flatten(before * momentum + current * (1 - momentum)), call.input(index).element());
  };
  return {reshape(y, call.input(0).sizes()), running(3, mean), running(4, variance), cast(flatten(mean), x.element()),
          cast(flatten(variance), x.element())};
}

Values lower_batch_normalization(Call& call) {
  // A vector is a batch with one channel.
  const Value x = call.floats(0).rank() == 1 ? unsqueeze(call.floats(0), 1) : expect_channels(call.floats(0));
  // Before opset 14, asking for the statistics chose the mode.
  if (call.opset() < 14 ? call.wants_output(1) && !call.flag("is_test") : call.flag("training_mode"))
    return normalize_by_batch(call, x);
  const DataType wide = x.element() == DataType::float64 ? DataType::float64 : DataType::float32;
  const auto parameter = [&](std::size_t index) {
    if (call.flag("spatial", true) || call.input(index).rank() == 1) return cast(per_channel(call, index, x), wide);
    return cast(expect_shape(call.floats(index), sizes(x, 1, x.rank()), "a parameter"), wide);
  };
  const Value scale = parameter(1) / sqrt(parameter(4) + read_epsilon(call));
  const Value shift = parameter(2) - parameter(3) * scale;
  return {reshape(x * cast(scale, x.element()) + cast(shift, x.element()), call.input(0).sizes())};
}

Value lower_instance_normalization(Call& call) {
  const Value x = expect_channels(call.input(0), 1);
  return apply(Norm(axes_from(2, x.rank()), read_epsilon(call)), {x}) * per_channel(call, 1, x) +
         per_channel(call, 2, x);
}

Value lower_group_normalization(Call& call) {
  const Value x = expect_channels(call.input(0));
  const std::int64_t groups = call.integer("num_groups");
  const Value normalized = normalize_groups(x, groups, read_epsilon(call));
  const Size group_size = x.sizes()[1] / groups;
  const auto parameter = [&](std::size_t index) {
    if (call.opset() >= 21) return per_channel(call, index, x);
    return along(repeat_each(expect_shape(call.input(index), {groups}, "a parameter"), 0, group_size), 1, x.rank());
  };
  return normalized * parameter(1) + parameter(2);
}

Axes trailing_axes(const Call& call, std::int64_t default_axis) {
  const std::int64_t rank = call.input(0).rank();
  return axes_from(resolve_axis(call.integer("axis", default_axis), rank), rank);
}

Value inverse_deviation(const Call& call, Value deviations, const Axes& axes) {
  return 1 / sqrt(reduce(Reduce::Kind::mean, deviations * deviations, axes) + read_epsilon(call));
}

Values lower_layer_normalization(Call& call) {
  const Value x = call.input(0);
  const Axes axes = trailing_axes(call, -1);
  Value y = apply(Norm(axes, read_epsilon(call)), {x}) * call.input(1);
  if (call.has_input(2)) y = y + call.input(2);
  expect_shape(y, x.sizes(), "the scaled result");
  if (call.output_count() == 1) return {y};

  const DataType stash = call.type("stash_type", DataType::float32);
  const Value wide = widen(x);
  const Value mean = reduce(Reduce::Kind::mean, wide, axes);
  return {y, cast(mean, stash), cast(inverse_deviation(call, wide - mean, axes), stash)};
}

Values lower_rms_normalization(Call& call) {
  const Value x = call.input(0);
  const Value scale = call.input(1);
  const Axes axes = trailing_axes(call, -1);
  const Value y = cast(apply(Norm(axes, read_epsilon(call), false), {x}), scale.element()) * scale;
  expect_shape(y, x.sizes(), "the scaled result");
  if (call.output_count() == 1) return {y};
  return {y, cast(inverse_deviation(call, widen(x), axes), call.type("stash_type", DataType::float32))};
}

Value lower_mean_variance_normalization(Call& call) {
  const Value x = widen(call.floats(0));
  Axes axes = resolve_axes(call.integers("axes", Axes{0, 2, 3}), x.rank());
  if (axes.empty()) axes = all_axes(x.rank());
  const Value deviations = x - reduce(Reduce::Kind::mean, x, axes);
  // Unlike Norm's, this epsilon is outside the root.
  const Value spread = sqrt(reduce(Reduce::Kind::mean, deviations * deviations, axes)) + call.real("epsilon", 1e-9F);
  return cast(deviations / spread, call.input(0).element());
}

Value lower_lp_normalization(Call& call) {
  const Value x = widen(call.floats(0));
  const Axes axes{resolve_axis(call.integer("axis", -1), x.rank())};
  const Value length = call.integer("p", 2) == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(where(equal(length, 0), 0, x / length), call.input(0).element());
}

Value lower_lrn(Call& call) {
  const Value x = widen(expect_channels(call.floats(0)));
  const std::int64_t size = call.integer("size");
  if (size < 1) invalid("size must be positive");
  // The mean over neighbouring channels is a pool, with the channels as a spatial axis.
  Pool pool(Pool::Kind::average, {{.size = size, .pad_before = (size - 1) / 2, .pad_after = size / 2}, {}});
  pool.counted_before[0] = pool.window[0].pad_before;
  pool.counted_after[0] = pool.window[0].pad_after;
  const Value mean = reshape(apply(pool, {unsqueeze(merge_axes(x * x, 2, x.rank()), 1)}), x.sizes());
  const Value y = x / pow(mean * call.real("alpha", 1e-4F) + call.real("bias", 1), call.real("beta", 0.75F));
  return cast(y, call.input(0).element());
}

/// Before opset 13 these operators worked on all the axes from `axis` on.
Axes softmax_axes(const Call& call) {
  if (call.opset() < 13) return trailing_axes(call, 1);
  return {resolve_axis(call.integer("axis", -1), call.input(0).rank())};
}

Value lower_hardmax(Call& call) {
  const Value x = call.floats(0);
  if (element_count(x.sizes()) == 0) return x;
  const Axes axes = softmax_axes(call);
  const Value rows = merge_axes(x, axes.front(), axes.back() + 1);
  const Value is_first_maximum = equal(arg_extreme(Reduce::Kind::max, rows, axes[0]), positions(rows, axes[0]));
  return reshape(cast(is_first_maximum, x.element()), x.sizes());
}

}  // namespace

Value normalize_groups(Value x, std::int64_t groups, float epsilon) {
  if (groups < 1 || x.sizes()[1] % groups != 0) invalid("{} groups do not divide the channels", groups);
  const Value grouped = split_axis(x, 1, {groups, x.sizes()[1] / groups});
  return reshape(apply(Norm(axes_from(2, grouped.rank()), epsilon), {grouped}), x.sizes());
}

OperatorTable normalization_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"BatchNormalization", 5, "epsilon is_test momentum spatial training_mode", lower_batch_normalization},
      {"GroupNormalization", 3, "epsilon num_groups stash_type=TYPE", lower_group_normalization},
      {"Hardmax", 1, "axis", lower_hardmax},
      {"InstanceNormalization", 3, "epsilon", lower_instance_normalization},
      {"LRN", 1, "alpha beta bias size", lower_lrn},
      {"LayerNormalization", 3, "axis epsilon stash_type=TYPE", lower_layer_normalization},
      {"LogSoftmax", 1, "axis", [](Call& c) { return apply(Softmax(softmax_axes(c), true), {c.input(0)}); }},
      {"LpNormalization", 1, "axis p=1|2", lower_lp_normalization},
      {"MeanVarianceNormalization", 1, "axes epsilon", lower_mean_variance_normalization},
      {"RMSNormalization", 2, "axis epsilon stash_type=TYPE", lower_rms_normalization},
      // ONNX Runtime's optimiser writes this into the default domain.
      {"SimplifiedLayerNormalization", 2, "axis epsilon stash_type=TYPE", lower_rms_normalization},
      {"Softmax", 1, "axis", [](Call& c) { return apply(Softmax(softmax_axes(c)), {c.input(0)}); }},
  });
  return table;
}

}  // namespace inferfuse::importer
