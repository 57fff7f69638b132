// The reference evaluation of expressions. It works through the tensor in blocks, one step at a time, so that
// deciding what a step does is paid once per block.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/expressions/expression.h"
#include "graph/expressions/float8.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/layout.h"

namespace inferfuse {
namespace {

constexpr std::int64_t block_size = 16384;

DataType compute_type(DataType type) { return is_short_floating(type) ? DataType::float32 : type; }

template <class T>
T propagate_nan(T a, T b, T otherwise) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
  }
  return otherwise;
}

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto rest = static_cast<std::uint64_t>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) result *= square;
  }
  return static_cast<T>(result);
}

/// Applies functions to whole blocks of arguments of type T. A unary function's `b` is its `a`.
template <class T>
struct Block {
  const Tensor& a;
  const Tensor& b;

  template <class Result = T, class Function>
  Tensor map(const Function& function) const {
    Tensor result(std::is_same_v<Result, bool> ? DataType::boolean : a.type(), a.shape());
    const T* x = a.elements<T>().data();
    const T* y = b.elements<T>().data();
    for (Result& element : result.elements<Result>()) element = static_cast<Result>(function(*x++, *y++));
    return result;
  }

  /// Computing in double and rounding once makes float32 results as good as correctly rounded.
  Tensor map_real(double (*function)(double)) const {
    return map([function](T x, T) { return function(x); });
  }
};

template <class T>
Tensor apply_to_floats(Primitive primitive, const Block<T>& block) {
  // clang-format off
  switch (primitive) {
    case Primitive::add: return block.map([](T a, T b) { return a + b; });
    case Primitive::sub: return block.map([](T a, T b) { return a - b; });
    case Primitive::mul: return block.map([](T a, T b) { return a * b; });
    case Primitive::div: return block.map([](T a, T b) { return a / b; });
    case Primitive::rem: return block.map([](T a, T b) { return std::fmod(a, b); });
    case Primitive::pow: return block.map([](double a, double b) { return std::pow(a, b); });
    case Primitive::neg: return block.map([](T a, T) { return -a; });
    case Primitive::abs: return block.map_real(std::fabs);
    case Primitive::floor: return block.map_real(std::floor);
    case Primitive::ceil: return block.map_real(std::ceil);
    case Primitive::round: return block.map_real(std::nearbyint);
    case Primitive::sqrt: return block.map_real(std::sqrt);
    case Primitive::exp: return block.map_real(std::exp);
    case Primitive::expm1: return block.map_real(std::expm1);
    case Primitive::log: return block.map_real(std::log);
    case Primitive::log1p: return block.map_real(std::log1p);
    case Primitive::sigmoid: return block.map_real([](double a) { return 1 / (1 + std::exp(-a)); });
    case Primitive::erf: return block.map_real(std::erf);
    case Primitive::sin: return block.map_real(std::sin);
    case Primitive::cos: return block.map_real(std::cos);
    case Primitive::tan: return block.map_real(std::tan);
    case Primitive::asin: return block.map_real(std::asin);
    case Primitive::acos: return block.map_real(std::acos);
    case Primitive::atan: return block.map_real(std::atan);
    case Primitive::sinh: return block.map_real(std::sinh);
    case Primitive::cosh: return block.map_real(std::cosh);
    case Primitive::tanh: return block.map_real(std::tanh);
    case Primitive::asinh: return block.map_real(std::asinh);
    case Primitive::acosh: return block.map_real(std::acosh);
    case Primitive::atanh: return block.map_real(std::atanh);
    default: failed("{} has no floating-point form", to_string(primitive));
  }
  // clang-format on
}

/// T is int64 or uint64; narrower integers are widened first, and wrapped afterwards.
template <class T>
Tensor apply_to_integers(Primitive primitive, const Block<T>& block) {
  using Bits = std::uint64_t;
  // Dividing the lowest signed value by -1 would trap.
  const auto is_minus_one = [](T b) { return std::is_signed_v<T> && b == static_cast<T>(-1); };
  const auto divide = [&](T a, T b) { return b == 0 ? 0 : is_minus_one(b) ? static_cast<T>(0 - Bits(a)) : a / b; };
  // clang-format off
  switch (primitive) {
    case Primitive::add: return block.map([](Bits a, Bits b) { return a + b; });
    case Primitive::sub: return block.map([](Bits a, Bits b) { return a - b; });
    case Primitive::mul: return block.map([](Bits a, Bits b) { return a * b; });
    case Primitive::div: return block.map(divide);
    case Primitive::rem: return block.map([&](T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; });
    case Primitive::pow: return block.map(integer_power<T>);
    case Primitive::neg: return block.map([](Bits a, Bits) { return 0 - a; });
    case Primitive::abs: return block.map([](T a, T) { return a > 0 ? Bits(a) : 0 - Bits(a); });
    case Primitive::bit_and: return block.map([](Bits a, Bits b) { return a & b; });
    case Primitive::bit_or: return block.map([](Bits a, Bits b) { return a | b; });
    case Primitive::bit_xor: return block.map([](Bits a, Bits b) { return a ^ b; });
    case Primitive::bit_not: return block.map([](Bits a, Bits) { return ~a; });
    case Primitive::shift_left: return block.map([](Bits a, Bits b) { return b < 64 ? a << b : 0; });
    case Primitive::shift_right: return block.map([](T a, Bits b) { return b < 64 ? a >> b : (a >> 63) >> 1; });
    default: failed("{} has no integer form", to_string(primitive));
  }
  // clang-format on
}

template <class T>
Tensor apply(Primitive primitive, const Tensor& a, const Tensor& b) {
  const Block<T> block{a, b};
  // clang-format off
  switch (primitive) {
    case Primitive::min: return block.map([](T x, T y) { return propagate_nan(x, y, std::min(x, y)); });
    case Primitive::max: return block.map([](T x, T y) { return propagate_nan(x, y, std::max(x, y)); });
    case Primitive::equal: return block.template map<bool>([](T x, T y) { return x == y; });
    case Primitive::less: return block.template map<bool>([](T x, T y) { return x < y; });
    case Primitive::less_equal: return block.template map<bool>([](T x, T y) { return x <= y; });
    default: break;
  }
  // clang-format on
  if constexpr (std::is_floating_point_v<T>) {
    return apply_to_floats(primitive, block);
  } else {
    return apply_to_integers(primitive, block);
  }
}

Tensor select_elements(const Tensor& conditions, const Tensor& a, const Tensor& b) {
  Tensor result(a.type(), a.shape());
  const std::int64_t bytes = size_of(a.type());
  std::int64_t position = 0;
  for (const bool condition : conditions.elements<bool>()) {
    std::memcpy(&result.bytes()[position], &(condition ? a : b).bytes()[position], bytes);
    position += bytes;
  }
  return result;
}

Tensor compute(const Step& step, const std::vector<Tensor>& earlier) {
  const Tensor& a = earlier[step.arguments[0]];
  const Tensor& b = earlier[step.arguments[arity(step.primitive) > 1 ? 1 : 0]];
  if (step.primitive == Primitive::cast) return a.cast(step.type);
  if (step.primitive == Primitive::select) return select_elements(a, b, earlier[step.arguments[2]]);
  if (const std::optional<Float8> format = format_encoded_by(step.primitive)) {
    Tensor codes(DataType::uint8, a.shape());
    std::ranges::transform(to_doubles(a), codes.elements<std::uint8_t>().begin(),
                           [&](double x) { return encode(x, format.value_or(Float8::e4m3)); });
    return codes;
  }
  if (step.primitive == Primitive::bit_not && a.type() == DataType::boolean) {
    return Block<bool>{a, a}.map([](bool x, bool) { return !x; });
  }
  if (a.type() == DataType::float32) return apply<float>(step.primitive, a, b);
  if (a.type() == DataType::float64) return apply<double>(step.primitive, a, b);
  if (a.type() == DataType::uint64) return apply<std::uint64_t>(step.primitive, a, b);
  return apply<std::int64_t>(step.primitive, a.cast(DataType::int64), b.cast(DataType::int64));
}

Tensor repeat_literal(const Step& step, const Shape& shape) {
  const Tensor scalar =
      is_floating(step.type) ? make_tensor(DataType::float64, {}, {step.number()}) : make_integers({}, {step.bits});
  const Tensor typed = scalar.cast(compute_type(step.type));
  return gather_elements(typed.bytes().data(), Layout::dense(type_of(typed)).broadcast(shape));
}

/// Evaluates the part of the result that `layouts` cover: one for each operand, and the result's last.
void interpret_part(const Expression& expression, std::span<const Tensor> operands, std::vector<Layout> layouts,
                    Tensor& result) {
  const Shape shape = layouts.back().shape;
  if (element_count(shape) > block_size) {
    const auto axis = std::ranges::find_if(shape, [](std::int64_t size) { return size > 1; }) - shape.begin();
    const std::int64_t half = shape[axis] / 2;
    for (const auto& [start, size] : {std::pair{std::int64_t{0}, half}, std::pair{half, shape[axis] - half}}) {
      std::vector<Layout> part = layouts;
      for (Layout& layout : part) layout = layout.sliced(axis, start, size);
      interpret_part(expression, operands, std::move(part), result);
    }
    return;
  }

  std::vector<Tensor> values;
  for (const Step& step : expression.steps()) {
    const int number = step.arguments[0];
    const Tensor value = step.primitive == Primitive::operand
                             ? gather_elements(operands[number].bytes().data(), layouts[number])
                         : step.primitive == Primitive::literal ? repeat_literal(step, shape)
                                                                : compute(step, values);
    values.push_back(value.cast(compute_type(step.type)));
  }
  const Tensor block = values.back().cast(result.type());
  copy_elements(block.bytes().data(), Layout::dense(type_of(block)), result.bytes().data(), layouts.back());
}

}  // namespace

Tensor interpret(const Expression& expression, std::span<const Tensor> operands, const Shape& shape) {
  Tensor result(expression.type(), shape);
  std::vector<Layout> layouts;
  for (const Tensor& operand : operands) layouts.push_back(Layout::dense(type_of(operand)).broadcast(shape));
  layouts.push_back(Layout::dense(type_of(result)));
  coalesce(layouts);
  interpret_part(expression, operands, std::move(layouts), result);
  return result;
}

}  // namespace inferfuse
