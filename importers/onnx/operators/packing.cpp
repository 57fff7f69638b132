// Small codes packed into words, least significant bit first. The work is done in int64, along the last axis.

#include <bit>

#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/gguf.h"

namespace inferfuse::importer {
namespace {

/// `ceil_div` for any count that a model may state.
std::int64_t parts(std::int64_t count, std::int64_t size) { return count == 0 ? 0 : (count - 1) / size + 1; }

/// Each group of codes is stored as one number, whose digits they are.
struct Code {
  std::int64_t radix = 0;
  /// The worth of each digit.
  Shape powers;
  /// Of a group's number.
  std::int64_t bits = 0;

  std::int64_t groups(std::int64_t codes) const { return parts(codes, std::ssize(powers)); }
  std::int64_t words(std::int64_t codes, std::int64_t word_bits) const {
    return parts(element_count(std::array{groups(codes), bits}), word_bits);
  }
};

Code read_code(const Call& call) {
  const bool grouped = !call.has("bits");
  if (call.has("radix") != grouped || call.has("group_size") != grouped)
    invalid("it needs either bits, or radix and group_size");
  const std::int64_t bits = call.integer("bits", 1);
  if (bits < 1 || bits > 8) invalid("bits must be from 1 to 8");
  Code code{call.integer("radix", std::int64_t{1} << bits)};
  const std::int64_t digits = call.integer("group_size", 1);
  if (code.radix < 2 || code.radix > 256 || digits < 1) invalid("radix must be from 2 to 256, and group_size positive");
  std::int64_t power = 1;
  while (std::ssize(code.powers) < digits) {
    code.powers.push_back(power);
    if (__builtin_mul_overflow(power, code.radix, &power)) invalid("a group's number must fit in int64");
  }
  code.bits = 64 - std::countl_zero(static_cast<std::uint64_t>(power - 1));
  return code;
}

std::int64_t word_bits(DataType type) {
  if (type != DataType::uint8 && type != DataType::uint32)
    invalid("words are uint8 or uint32, not {}", to_string(type));
  return type == DataType::uint8 ? 8 : 32;
}

/// Reads a row of fields of `from` bits, followed by zeros, as `count` fields of `to` bits.
Value regroup_bits(Value x, std::int64_t from, std::int64_t to, std::int64_t count) {
  const std::int64_t axis = x.rank() - 1;
  const std::int64_t most_parts = from % to == 0 || to % from == 0 ? ceil_div(to, from) : ceil_div(to + from - 1, from);
  const Value padded = cast(pad_axis(x, axis, 0, most_parts), DataType::int64);
  const Value start = iota(x.graph(), count) * to;
  const Value skipped = pointwise(Primitive::rem, {start, term(from)});
  const auto part = [&](std::int64_t number) { return gather(padded, axis, start / from + number); };
  Value fields = pointwise(Primitive::shift_right, {part(0), skipped});
  for (std::int64_t number = 1; number < most_parts; ++number)
    fields = fields | pointwise(Primitive::shift_left, {part(number), number * from - skipped});
  return fields & integer_scalar(x.graph(), INT64_MAX >> (63 - to));
}

Value lower_pack(Call& call) {
  const Code code = read_code(call);
  const std::int64_t axis = call.integer("axis", -1);
  const Value x = move_axis(call.input(0), axis, -1);
  if (x.element() != DataType::uint8) invalid("the codes must be uint8");
  const DataType type = call.type("output_type", DataType::uint8);
  const std::int64_t last = x.rank() - 1;
  const std::int64_t count = x.shape()[last];
  const Shape grouping{code.groups(count), std::ssize(code.powers)};
  const Value digits = split_axis(pad_axis(x, last, 0, element_count(grouping) - count), last, grouping);
  const Value numbers = sum(cast(digits, DataType::int64) * integer_list(call.graph(), code.powers), {last + 1});
  const Value words =
      regroup_bits(merge_axes(numbers, last, last + 2), code.bits, word_bits(type), code.words(count, word_bits(type)));
  return move_axis(cast(words, type), -1, axis);
}

Value lower_unpack(Call& call) {
  const Code code = read_code(call);
  const std::int64_t axis = call.integer("axis", -1);
  const Value x = move_axis(call.input(0), axis, -1);
  const std::int64_t last = x.rank() - 1;
  const std::int64_t count = call.read_integer(call.input(1));
  if (count < 0 || x.shape()[last] != code.words(count, word_bits(x.element())))
    invalid("{} words do not hold just {} codes", x.shape()[last], count);
  const Value numbers = regroup_bits(x, word_bits(x.element()), code.bits, code.groups(count));
  const Value quotients = unsqueeze(numbers, last + 1) / integer_list(call.graph(), code.powers);
  const Value digits = cast(pointwise(Primitive::rem, {quotients, term(code.radix)}), DataType::uint8);
  return move_axis(slice(merge_axes(digits, last, last + 2), last, 0, count), -1, axis);
}

}  // namespace

OperatorTable packing_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"DequantizePacked", 1, "format output_dtype=TYPE shape", lower_dequantize_packed},
      {"Pack", 1, "axis bits group_size output_type=TYPE radix", lower_pack},
      {"Unpack", 2, "axis bits group_size radix", lower_unpack},
  });
  return table;
}

}  // namespace inferfuse::importer
