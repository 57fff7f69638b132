#include "graph/rewriting/rules/integer_product.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pad.h"
#include "graph/operators/reduce.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

using enum DataType;

bool varies_within_sums(const Centred& operand, const Node& product, int side) {
  if (!operand.zero) return false;
  const Value zero = with_rank(*operand.zero, operand.integers.rank());
  return element_count(select_axes(zero.sizes(), summed_axes(product, side))) > 1;
}

std::optional<double> as_number(Value value) {
  if (value.constant() == nullptr || element_count(value.sizes()) != 1) return std::nullopt;
  return to_doubles(value.constant()->value())[0];
}

bool is_padded(const Node& product) {
  const auto pads = [](const WindowAxis& axis) { return axis.pad_before + axis.pad_after > 0; };
  return product.as<Conv>() != nullptr && std::ranges::any_of(product.as<Conv>()->window, pads);
}

/// Whether the other 8-bit type has its 0 at this zero point.
bool is_zero_of_other_sign(DataType type, double zero) { return zero == (type == int8 ? -128 : 128); }

/// Whether the back end has a kernel for a convolution like this one that takes the zero point off before it pads.
bool has_kernel_with_zero_point(const Site& site, const Node& product, DataType type) {
  if (product.input(1).constant() == nullptr) return false;
  // Only the shapes and the types matter.
  Graph trial;
  const Conv& conv = *product.as<Conv>();
  const Value weights = broadcast(constant(trial, Tensor(int8, {})), product.input(1).sizes());
  const Values operands{trial.add_input({type, product.input(0).sizes()}), weights,
                        constant(trial, Tensor(float32, {}))};
  trial.set_outputs({apply(Conv(conv.window, conv.groups, true), operands)});
  return site.has_kernel(trial);
}

/// The same numbers in the other 8-bit type.
Centred with_other_sign(const Centred& x) {
  const double shift = x.integers.element() == int8 ? 128 : -128;
  const Value wide = cast(x.integers, float32);
  const Value integers = cast(wide + shift, shift > 0 ? uint8 : int8);
  const Value zero = x.zero.value_or(scalar_like(wide, 0)) + shift;
  return {integers, as_number(zero) == 0 ? std::nullopt : std::optional(zero)};
}

/// The int8 constant that `numbers` were widened from, if their recipe shows one and takes nothing but zeros off it.
std::optional<Constant> stored_int8(const Constant& numbers) {
  if (numbers.type().element == int8) return numbers;
  const std::span<const Constant> ingredients = numbers.ingredients();
  if (ingredients.empty()) return std::nullopt;
  if (dynamic_cast<const Transpose*>(numbers.recipe().get()) != nullptr) {
    const std::optional<Constant> stored = stored_int8(ingredients[0]);
    return stored ? std::optional(Constant::fold(numbers.recipe(), {*stored})[0]) : std::nullopt;
  }
  const auto* pointwise = dynamic_cast<const Pointwise*>(numbers.recipe().get());
  if (pointwise == nullptr || ingredients[0].type().shape != numbers.type().shape) return std::nullopt;
  const std::vector<Step>& steps = pointwise->expression.steps();
  const DataType type = numbers.type().element;
  if (steps[0].primitive != Primitive::operand || (type != int32 && !is_floating(type))) return std::nullopt;
  const auto is_zero = [](double number) { return number == 0; };
  const bool widens = steps.size() == 2 && steps[1].primitive == Primitive::cast;
  const bool subtracts_zero =
      steps.size() == 3 && steps[2].primitive == Primitive::sub && steps[2].arguments[0] == 0 &&
      (steps[1].primitive == Primitive::literal
           ? is_zero(steps[1].number())
           : ingredients.size() == 2 && std::ranges::all_of(to_doubles(ingredients[1].value()), is_zero));
  return widens || subtracts_zero ? stored_int8(ingredients[0]) : std::nullopt;
}

/// Whether the recipe shows that the numbers are whole: it only converts, subtracts and moves integers.
bool is_made_of_integers(const Constant& numbers) {
  if (!is_floating(numbers.type().element)) return true;
  if (!numbers.recipe()) {
    const auto is_whole = [](double number) { return number == std::floor(number); };
    return element_count(numbers.type().shape) == 1 && is_whole(to_doubles(numbers.value())[0]);
  }
  const auto keeps_whole = [](const Step& step) {
    using enum Primitive;
    return step.primitive == literal ? step.number() == std::floor(step.number())
                                     : step.primitive == operand || step.primitive == cast || step.primitive == sub;
  };
  const auto* pointwise = dynamic_cast<const Pointwise*>(numbers.recipe().get());
  return (pointwise != nullptr ? std::ranges::all_of(pointwise->expression.steps(), keeps_whole)
                               : dynamic_cast<const View*>(numbers.recipe().get()) != nullptr) &&
         std::ranges::all_of(numbers.ingredients(), is_made_of_integers);
}

/// Builds the quantised products that stand for one Conv or MatMul.
class Multiplier {
 public:
  Multiplier(const Site& site, const Node& product, DataType type) : site_(site), product_(product), type_(type) {
    if (const auto* conv = product.as<Conv>()) conv_.emplace(conv->window, conv->groups, true);
  }

  /// Centred integers are exact in float16.
  std::optional<Value> in_float16(const Centred& x, const Centred& weights) const {
    const bool is_ready = x.integers.element() == float16;
    return multiply(is_ready ? x.integers : cast(x.as(float32), float16), cast(weights.as(float32), float16));
  }

  /// sum((x - a) (w - b)) = sum(x w) - b sum(x) - a sum(w - b)
  std::optional<Value> in_8_bits(Centred x, Centred weights) {
    if (varies_within_sums(x, product_, 0) || varies_within_sums(weights, product_, 1)) return std::nullopt;
    if (weights.integers.element() == uint8) weights = with_other_sign(weights);
    if (weights.zero && conv_ && conv_->groups > 1) return std::nullopt;
    if (x.zero && is_padded(product_)) {
      // Kernels pad with 0, which must be the zero point unless they take that off themselves.
      const std::optional<double> zero = as_number(*x.zero);
      if (!zero) {
        x.integers = take_padding(x.integers, *x.zero);
      } else if (is_zero_of_other_sign(x.integers.element(), *zero)) {
        x = with_other_sign(x);
      } else {
        zero_ = reshape(*std::exchange(x.zero, std::nullopt), {});
      }
    }

    std::optional<Value> sums = multiply(x.integers, weights.integers);
    if (sums && weights.zero) {
      const std::optional<Value> x_sums = multiply(x.integers, filter_of_ones(weights.integers));
      if (!x_sums) return std::nullopt;
      sums = *sums - *x_sums * cast(per_filter(*weights.zero, product_), type_);
    }
    if (!sums || !x.zero) return sums;
    const Value weight_sums = apply(Reduce(Reduce::Kind::sum, summed_axes(product_, 1)), {weights.as(type_)});
    return *sums - per_filter(weight_sums, product_) * cast(*x.zero, type_);
  }

 private:
  /// Moves the window's padding into a node of its own.
  Value take_padding(Value x, Value filler) {
    Sizes before(2);
    Sizes after(2);
    for (WindowAxis& axis : conv_->window) {
      before.push_back(std::exchange(axis.pad_before, 0));
      after.push_back(std::exchange(axis.pad_after, 0));
    }
    return apply(Pad(before, after), {x, cast(reshape(filler, {}), x.element())});
  }

  Value filter_of_ones(Value weights) const {
    Sizes shape = weights.sizes();
    shape[0] = 1;
    return broadcast(scalar_like(weights, 1), conv_ ? shape : Sizes{weights.sizes().rbegin()[1], 1});
  }

  std::optional<Value> if_supported(Values operands) const {
    if (zero_) operands.push_back(*zero_);
    const OperatorPtr op = conv_ ? OperatorPtr(std::make_shared<Conv>(*conv_)) : std::make_shared<MatMul>(true);
    Graph trial;
    Values leaves;
    for (const Value x : operands)
      leaves.push_back(x.constant() != nullptr ? trial.add_constant(*x.constant()) : trial.add_input(x.sized_type()));
    trial.set_outputs(trial.add(op, leaves));
    if (!trial.inputs().empty() && !site_.has_kernel(trial)) return std::nullopt;
    return operands[0].graph().add(op, operands)[0];
  }

  /// A quantised product gives float32, so int32 sums are added up from parts that are too short to be rounded.
  std::optional<Value> multiply(Value x, Value weights) const {
    if (type_ == float32) return if_supported({x, weights});
    const std::int64_t largest_term = std::int64_t{255} * (weights.element() == int8 ? 128 : 255);
    std::int64_t step = exact_in_float32 / largest_term / (conv_ ? tap_count(conv_->window) : 1);
    if (step == 0) return std::nullopt;
    // Parts that start at a multiple of 16 bytes need no copy.
    if (step > 16) step -= step % 16;

    const std::int64_t depth = depth_of(product_);
    std::optional<Value> sums;
    for (std::int64_t start = 0; start < depth; start += step) {
      const std::optional<Value> part =
          if_supported(slice_depth(product_, x, weights, start, std::min(step, depth - start)));
      if (!part) return std::nullopt;
      sums = sums ? *sums + cast(*part, int32) : cast(*part, int32);
    }
    return sums;
  }

  const Site& site_;
  const Node& product_;
  DataType type_;
  std::optional<Conv> conv_;
  /// The zero point, if the products take it.
  std::optional<Value> zero_;
};

}  // namespace

Centred Centred::with_number(Value integers, double zero) {
  if (zero == 0) return {integers};
  return {integers, constant(integers.graph(), make_tensor(float32, {}, {zero}))};
}

Value Centred::as(DataType type) const {
  return zero ? cast(integers, type) - cast(*zero, type) : cast(integers, type);
}

std::optional<double> Centred::zero_as_number() const { return zero ? as_number(*zero) : 0; }

std::optional<Centred> centre_constant(Value numbers, const Node& product, int side) {
  // Every new input shape asks again, and a weight remembers summaries such as these.
  const auto bound = [&](Reduce::Kind kind, Value x) {
    return constant(x.graph(), apply(Reduce(kind, summed_axes(product, side)), {x}).constant()->value().cast(float32));
  };
  const auto is_within = [](Value x, double least, double most) {
    return std::ranges::all_of(to_doubles(x.constant()->value()), [&](double y) { return y >= least && y <= most; });
  };
  if (const auto stored = stored_int8(*numbers.constant())) return Centred{numbers.graph().add_constant(*stored)};
  const Value low = bound(Reduce::Kind::min, numbers);
  const Value high = bound(Reduce::Kind::max, numbers);
  if (!is_within(low, -255, 255) || !is_within(high, -255, 255) || !is_within(high - low, 0, 255)) return std::nullopt;
  if (!is_made_of_integers(*numbers.constant()) && !is_within(bound(Reduce::Kind::max, numbers - floor(numbers)), 0, 0))
    return std::nullopt;
  if (is_within(low, -128, 127) && is_within(high, -128, 127)) return Centred{cast(numbers, int8)};
  const Value zero = -128 - low;
  return Centred{cast(cast(numbers, float32) + zero, int8), zero};
}

std::optional<Value> multiply_centred(const Site& site, const Node& product, const Centred& x, const Centred& weights,
                                      DataType type) {
  const double zero = x.zero_as_number().value_or(0);
  // Exact sums take more parts in float16, and only a quantisation can give float16 without a launch.
  const bool prefers_float16 = type == float32 && x.integers.node->as<Pointwise>() != nullptr &&
                               weights.integers.constant() != nullptr && saves_launch_in_float16(product, x, weights);
  if (is_8_bit(x.integers.element()) && !needs_float16(site, product, x.integers.element(), zero) && !prefers_float16) {
    if (const std::optional<Value> sums = Multiplier(site, product, type).in_8_bits(x, weights)) return sums;
  }
  return Multiplier(site, product, type).in_float16(x, weights);
}

bool needs_float16(const Site& site, const Node& product, DataType type, double zero) {
  // Tensor cores take 32 channels of 8 bits at a time, so a depthwise filter or an image's colours would waste them.
  if (product.as<Conv>() != nullptr && product.input(1).sizes()[1] <= 4) return true;
  // Without such a kernel, padding with a zero point that neither 8-bit type has as its 0 would take a launch.
  return is_padded(product) && zero != 0 && !is_zero_of_other_sign(type, zero) &&
         !has_kernel_with_zero_point(site, product, type);
}

bool saves_launch_in_float16(const Node& product, const Centred& x, const Centred& weights) {
  // At an H100's peak rates, 8 bits would save at most two microseconds on either, which is about what a launch costs.
  constexpr std::int64_t max_weights = std::int64_t{1} << 22;
  constexpr std::int64_t max_multiplications = std::int64_t{1} << 31;
  const bool pads_at_run_time = !x.zero_as_number() && is_padded(product);
  if (!weights.zero && !pads_at_run_time) return false;
  const Size terms = element_count(select_axes(product.input(1).sizes(), summed_axes(product, 1)));
  return element_count(product.input(1).sizes()) <= max_weights &&
         element_count(product.output().sizes()) * terms <= max_multiplications;
}

Axes summed_axes(const Node& product, int side) {
  Axes axes = all_axes(product.input(side).rank());
  if (product.as<Conv>() == nullptr) return {axes.back() - side};
  return {axes.begin() + side, axes.end()};
}

std::int64_t depth_of(const Node& product) { return product.input(1).sizes()[summed_axes(product, 1).front()].pin(); }

Values slice_depth(const Node& product, Value x, Value weights, std::int64_t start, std::int64_t size) {
  const auto* conv = product.as<Conv>();
  if (conv == nullptr) return {slice(x, x.rank() - 1, start, size), slice(weights, weights.rank() - 2, start, size)};
  if (conv->groups == 1) return {slice(x, 1, start, size), slice(weights, 1, start, size)};
  Sizes shape = x.sizes();
  const Value groups =
      reshape(x, {shape[0], conv->groups, shape[1] / conv->groups, element_count(shape) / (shape[0] * shape[1])});
  shape[1] = conv->groups * size;
  return {reshape(slice(groups, 2, start, size), shape), slice(weights, 1, start, size)};
}

Value per_filter(Value numbers, const Node& product) {
  if (product.as<Conv>() == nullptr) return numbers;
  Sizes shape(product.output().rank() - 1, 1);
  shape[0] = element_count(numbers.sizes());
  return reshape(numbers, shape);
}

}  // namespace inferfuse::rules
