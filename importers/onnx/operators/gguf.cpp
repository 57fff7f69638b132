#include "importers/onnx/operators/gguf.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/reinterpret.h"
#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"

namespace inferfuse::importer {
namespace {

Value real(Value x) { return cast(x, DataType::float32); }

Value shift_left(Value x, double bits) { return pointwise(Primitive::shift_left, {x, bits}); }

/// The `bits` bits of `x` from `first` on.
Value bit_field(Value x, Term first, int bits) {
  return pointwise(Primitive::bit_and, {pointwise(Primitive::shift_right, {x, first}), term((1 << bits) - 1)});
}

Value levels_of(const std::vector<double>& table, Value codes) {
  return gather(constant(codes.graph(), make_tensor(DataType::float32, {std::ssize(table)}, table)), 0, codes);
}

/// Reads the fields of all blocks at once. Each result has a row for each block, and offsets count bytes.
struct Blocks {
  Value rows;

  Value bytes(std::int64_t offset, std::int64_t count) const {
    return cast(slice(rows, 1, offset, count), DataType::int32);
  }

  Value signed_bytes(std::int64_t offset, std::int64_t count) const {
    return real(apply(Reinterpret(DataType::int8), {slice(rows, 1, offset, count)}));
  }

  Value half(std::int64_t offset) const {
    return real(apply(Reinterpret(DataType::float16), {cast(word(offset, 2), DataType::uint16)}));
  }

  Value single(std::int64_t offset) const { return apply(Reinterpret(DataType::float32), {word(offset, 4)}); }

  /// `count` codes of `bits` bits. Each `run` bytes hold `run` codes in their lowest bits, then as many in the next.
  Value codes(std::int64_t offset, std::int64_t count, int bits, std::int64_t run) const {
    const std::int64_t planes = 8 / bits;
    const Value runs = split_axis(bytes(offset, count / planes), 1, {count / planes / run, 1, run});
    const Value starts = cast(along(iota(rows.graph(), planes) * bits, 2, 4), DataType::int32);
    return merge_axes(bit_field(runs, starts, bits), 1, 4);
  }

  Value word(std::int64_t offset, int size) const {
    Value total = bytes(offset, 1);
    for (int byte = 1; byte < size; ++byte) total = total | shift_left(bytes(offset + byte, 1), 8 * byte);
    return total;
  }
};

/// Cuts each row of `codes` into as many groups as it has scales. A group is `scale * code - minimum`.
Value scale_groups(Value codes, Value scales, std::optional<Value> minimums = std::nullopt) {
  const std::int64_t groups = scales.shape()[1];
  const Value products = unsqueeze(scales, 2) * split_axis(real(codes), 1, {groups, codes.shape()[1] / groups});
  return minimums ? products - unsqueeze(*minimums, 2) : products;
}

Value five_bit_codes(const Blocks& b, std::int64_t offset) {
  return b.codes(offset + 4, 32, 4, 16) | shift_left(b.codes(offset, 32, 1, 1), 4);
}

/// Q4_K and Q5_K have eight scales and eight minimums of six bits. The last four of each borrow the top two bits of the
/// bytes that hold the first four.
Value with_six_bit_scales(const Blocks& b, Value codes) {
  const auto factors = [&](std::int64_t which) {
    const Value own = b.bytes(4 + 4 * which, 4);
    const Value last = bit_field(b.bytes(12, 4), term(4 * which), 4) | shift_left(bit_field(own, term(6), 2), 4);
    return b.half(2 * which) * real(concat({bit_field(own, term(0), 6), last}, 1));
  };
  return scale_groups(codes, factors(0), factors(1));
}

Value decode_q2_k(const Blocks& b) {
  const auto factors = [&](std::int64_t which) {
    return b.half(80 + 2 * which) * real(bit_field(b.bytes(0, 16), term(4 * which), 4));
  };
  return scale_groups(b.codes(16, 256, 2, 32), factors(0), factors(1));
}

Value decode_q3_k(const Blocks& b) {
  const Value scales = (b.codes(96, 16, 4, 8) | shift_left(b.codes(104, 16, 2, 4), 4)) - 32;
  return scale_groups((b.codes(32, 256, 2, 32) | shift_left(b.codes(0, 256, 1, 32), 2)) - 4,
                      b.half(108) * real(scales));
}

Value decode_q6_k(const Blocks& b) {
  const Value codes = (b.codes(0, 256, 4, 64) | shift_left(b.codes(128, 256, 2, 32), 4)) - 32;
  return scale_groups(codes, b.half(208) * b.signed_bytes(192, 16));
}

Value iq4_levels(Value codes) {
  return levels_of({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

Value decode_iq4_xs(const Blocks& b) {
  const Value scales = (b.codes(4, 8, 4, 1) | shift_left(b.codes(2, 8, 2, 1), 4)) - 32;
  return scale_groups(iq4_levels(b.codes(8, 256, 4, 16)), b.half(0) * real(scales));
}

/// A byte is a fraction of 256, whose first digits in base 3 are the codes.
Value decode_tq1_0(const Blocks& b) {
  const auto digits = [&](std::int64_t offset, std::int64_t count, std::int64_t places) {
    const Value powers = cast(slice(integer_list(b.rows.graph(), {1, 3, 9, 27, 81}), 0, 0, places), DataType::int32);
    const Value fractions = bit_field(unsqueeze(b.bytes(offset, count), 1) * unsqueeze(powers, 1), term(0), 8);
    return merge_axes(fractions * 3 / 256, 1, 3);
  };
  return b.half(52) * real(concat({digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)}, 1) - 1);
}

/// Twice the values of 4-bit floats. The scales are halved to match.
Value fp4_levels(Value codes) { return levels_of({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes); }

Value decode_mxfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int byte = 0; byte < 256; ++byte) scales[byte] = std::ldexp(1, byte - 128);
  return levels_of(scales, b.bytes(0, 1)) * fp4_levels(b.codes(1, 32, 4, 16));
}

/// The scales are unsigned floats with four bits of exponent and three of mantissa. Their NaN counts as 0.
Value decode_nvfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int byte = 0; byte < 256; ++byte) {
    const int exponent = byte / 8 % 16;
    scales[byte] = byte == 127 ? 0 : std::ldexp(byte % 8 + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 11);
  }
  return scale_groups(fp4_levels(b.codes(4, 64, 4, 8)), levels_of(scales, b.bytes(0, 4)));
}

struct Format {
  std::string_view name;
  /// Of one block.
  std::int64_t elements;
  std::int64_t bytes;
  Value (*decode)(const Blocks&);
};

// clang-format off
constexpr auto formats = std::to_array<Format>({
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return b.half(0) * real(b.codes(2, 128, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return b.half(0) * real(b.codes(2, 64, 2, 1) - 1); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * real(b.codes(2, 32, 4, 16) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * real(b.codes(4, 32, 4, 16)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * real(five_bit_codes(b, 2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * real(five_bit_codes(b, 4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.codes(16, 256, 4, 32)); }},
    {"gguf:q5_k", 256, 176, [](const Blocks& b) { return with_six_bit_scales(b, b.codes(48, 256, 4, 32) | shift_left(b.codes(16, 256, 1, 32), 4)); }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) { return b.single(0) * b.signed_bytes(4, 256); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * iq4_levels(b.codes(2, 32, 4, 16)); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return b.half(64) * real(b.codes(0, 256, 2, 32) - 1); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
});
// clang-format on

}  // namespace

Value lower_dequantize_packed(Call& call) {
  const auto* format = std::ranges::find(formats, call.text("format"), &Format::name);
  if (format == formats.end()) unsupported("the format '{}'", call.text("format"));
  const Shape shape = call.integers("shape");
  const std::int64_t count = element_count(shape) / format->elements;
  if (shape.empty() || shape.back() % format->elements != 0)
    invalid("the last axis of {} is no whole number of blocks of {}", to_string(shape), format->elements);
  const Shape blocks{count, format->bytes};
  const Value x = expect_shape(call.input(0), {element_count(blocks)}, "the packed bytes");
  const DataType type = call.type("output_dtype", DataType::float32);
  if (x.element() != DataType::uint8 || !is_floating(type)) invalid("it turns uint8 into floats");
  if (count == 0) return filled(call.graph(), type, shape, 0);
  return reshape(cast(format->decode({reshape(x, blocks)}), type), shape);
}

}  // namespace inferfuse::importer
