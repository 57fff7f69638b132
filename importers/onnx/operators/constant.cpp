#include <algorithm>
#include <cmath>

#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

Value lower_constant(Call& call) {
  Values given;
  for (const char* name : {"value", "sparse_value", "value_float", "value_floats", "value_int", "value_ints"}) {
    if (call.has(name)) given.push_back(call.tensor(name));
  }
  if (given.size() != 1) invalid("it needs one value, but has {}", given.size());
  return given[0];
}

Value lower_constant_of_shape(Call& call) {
  const Sizes shape = call.read_sizes(call.input(0));
  if (!call.has("value")) return filled(call.graph(), DataType::float32, shape, 0);
  return broadcast(reshape(call.tensor("value"), {}), shape);
}

Value lower_eye_like(Call& call) {
  const Value x = call.input_of_rank(0, 2);
  const Value diagonal = equal(positions(x, 1) - positions(x, 0), integer_scalar(call.graph(), call.integer("k", 0)));
  return cast(diagonal, call.type("dtype", x.element()));
}

/// The distance between the bounds may exceed int64.
std::int64_t integer_range_size(std::int64_t start, std::int64_t limit, std::int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = static_cast<std::uint64_t>(std::max(start, limit)) - std::min(start, limit);
  const std::uint64_t stride = delta > 0 ? delta : 0 - static_cast<std::uint64_t>(delta);
  return static_cast<std::int64_t>(std::min<std::uint64_t>((distance - 1) / stride, INT64_MAX - 1)) + 1;
}

Size range_size(Call& call, Value start, Value limit, Value delta) {
  if (is_floating(start.element())) {
    const Value steps = ceil((widen(limit) - widen(start)) / widen(delta));
    const Value is_finite = less(abs(steps), std::numeric_limits<double>::infinity());
    const Size size = call.read_size(where(is_finite, max(cast(steps, DataType::int64), 0), -1));
    if (size < 0) invalid("the bounds must be finite, and the step must not be 0");
    return size;
  }
  const Sizes numbers = call.read_sizes(stack({start, limit, delta}, 0));
  const std::int64_t step = numbers[2].pin();
  if (step == 0) invalid("the step must not be 0");
  const auto is_modest = [](const Size& number) {
    return number > -max_folded_elements && number < max_folded_elements;
  };
  if (!std::ranges::all_of(numbers, is_modest)) return integer_range_size(numbers[0].pin(), numbers[1].pin(), step);
  return ceil_div(std::max<Size>(step > 0 ? numbers[1] - numbers[0] : numbers[0] - numbers[1], 0), std::abs(step));
}

Value lower_range(Call& call) {
  const Value start = reshape(call.input(0), {});
  const Value limit = reshape(call.input(1), {});
  const Value delta = reshape(call.input(2), {});
  const Size size = range_size(call, start, limit, delta);
  const DataType type = is_short_floating(start.element()) ? DataType::float32 : start.element();
  Value numbers = cast(iota(call.graph(), size), type);
  const auto is = [](Value x, double number) {
    return x.constant() != nullptr && to_doubles(x.constant()->value())[0] == number;
  };
  if (!is(start, 0) || !is(delta, 1)) numbers = numbers * cast(delta, type) + cast(start, type);
  return cast(numbers, start.element());
}

}  // namespace

OperatorTable constant_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Constant", 0, "value sparse_value value_float value_floats value_int value_ints", lower_constant},
      {"ConstantOfShape", 1, "value", lower_constant_of_shape},
      {"EyeLike", 1, "dtype=TYPE k", lower_eye_like},
      {"Range", 3, "stash_type=1", lower_range},
  });
  return table;
}

}  // namespace inferfuse::importer
