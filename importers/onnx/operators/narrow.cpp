#include "importers/onnx/operators/narrow.h"

#include <limits>

#include "graph/expressions/float_grid.h"
#include "graph/operators/pointwise.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/formulas.h"

namespace inferfuse::importer {

const NarrowType* narrow_type(const Call& call, std::string_view attribute) {
  const std::int64_t stated = call.integer(attribute, 0);
  return find_narrow_type(stated != 0 ? stated : call.integer("narrow_type", 0));
}

Value round_to_narrow(Value x, const NarrowType& type, bool saturate) {
  using enum Primitive;
  using enum NarrowType::Extras;
  if (x.element() != DataType::float64) x = inferfuse::cast(x, DataType::float32);
  const bool is_clamped = saturate || type.extras == none;
  Expression formula = rounding_to({type.mantissa_bits, 1 - type.exponent_bias, type.highest}, x.element(), is_clamped);
  const auto step = [&](Primitive primitive, auto... arguments) {
    return formula.apply(primitive, std::array{arguments...});
  };
  const auto number = [&](double value) { return formula.literal(value, x.element()); };

  int y = static_cast<int>(formula.steps().size()) - 1;
  if (!is_clamped) {
    const int beyond = type.extras == ieee ? step(mul, y, number(std::numeric_limits<double>::infinity()))
                                           : number(std::numeric_limits<double>::quiet_NaN());
    y = step(Primitive::select, step(Primitive::less, number(type.highest), step(Primitive::abs, y)), beyond, y);
  }
  if (type.extras == nan_for_minus_zero) step(add, y, number(0));
  return inferfuse::cast(apply(Pointwise(formula), {x}), type.holder);
}

Value lower_cast(Call& call) {
  const NarrowType* type = narrow_type(call, "to");
  if (type == nullptr) return cast(call.input(0), call.has_input(1) ? call.input(1).element() : call.type("to"));
  if (!is_floating(type->holder))
    unsupported("a cast to {}; QuantizeLinear makes those", element_type_name(type->number));
  return round_to_narrow(call.input(0), *type, call.flag("saturate", true));
}

}  // namespace inferfuse::importer
