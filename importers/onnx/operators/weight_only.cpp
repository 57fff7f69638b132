#include "importers/onnx/operators/weight_only.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <vector>

#include "graph/numerics/quantised.h"
#include "graph/operators/gather.h"
#include "graph/operators/packed.h"
#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operators/narrow.h"
#include "importers/onnx/operators/quantization.h"

namespace inferfuse::importer {
namespace {

using enum DataType;

/// What the 4-bit codes of bitsandbytes stand for: floats, or the quantiles of a normal distribution.
constexpr std::array<double, 16> fp4_numbers{0, 1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                                             0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr std::array<double, 16> nf4_numbers{
    -1,        -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302,  0.2461123,   0.33791524, 0.44070983,  0.562617,    0.72295684,   1};

/// The recipe of a Packing's codes, from a constant with one in each element. Signed ones move up by the middle code.
struct PackCodes final : Operator {
  Packing packing;

  explicit PackCodes(const Packing& wanted) : packing(wanted) {}

  std::string_view name() const override { return "pack_codes"; }
  std::string attributes() const override { return fmt::format("bits={}, block={}", packing.bits, packing.block); }

  std::vector<SizedType> infer(SizedTypes inputs) const override {
    SizedType codes{uint8, inputs[0].shape};
    codes.shape.back() = packing.row_bytes();
    return {codes};
  }

  std::vector<Tensor> evaluate(Tensors inputs) const override {
    Tensor result(uint8, result_type(inputs).shape);
    const std::span<std::uint8_t> bytes = result.elements<std::uint8_t>();
    const std::int64_t shift = inputs[0].type() == int8 ? packing.middle() : 0;
    const std::byte* element = inputs[0].bytes().data();
    for (std::int64_t start = 0; start < result.size(); start += packing.row_bytes()) {
      for (std::int64_t bit = 0; bit < packing.depth * packing.bits; bit += packing.bits) {
        const std::int64_t code = (std::to_integer<std::int64_t>(*element++) + shift) & (2 * packing.middle() - 1);
        bytes[start + (bit >> 3)] |= static_cast<std::uint8_t>(code << (bit & 7));
      }
    }
    return {result};
  }
};

/// The first `count` codes along the last axis, one in each byte.
Value unpack(Value bytes, std::int64_t bits, Size count) {
  if (bytes.element() != uint8 || bytes.rank() == 0)
    invalid("packed codes cannot be {}", to_string(bytes.sized_type()));
  const std::int64_t last = bytes.rank() - 1;
  if (bits < 8) {
    const Value shifts = cast(iota(bytes.graph(), 8 / bits) * bits, uint8);
    const Value moved = pointwise(Primitive::shift_right, {unsqueeze(bytes, last + 1), shifts});
    bytes = merge_axes(pointwise(Primitive::bit_and, {moved, term((1 << bits) - 1)}), last, last + 2);
  }
  return slice(bytes, last, 0, count);
}

/// A Packing's tensors, from constant integers whose last axis is cut into blocks.
Values pack(const Packing& packing, Value integers, Value scales, std::optional<Value> zeros) {
  Values tensors{apply(PackCodes(packing), {integers}), scales};
  const auto middle = static_cast<double>(packing.middle());
  const double shift = integers.element() == int8 ? middle : 0;
  const Value moved = zeros ? cast(*zeros, scales.element()) + shift : scalar_like(scales, shift);
  const auto is_middle = [&](double zero) { return zero == middle; };
  if (moved.constant() == nullptr || !std::ranges::all_of(to_doubles(moved.constant()->value()), is_middle))
    tensors.push_back(broadcast(moved, scales.sizes()));
  return tensors;
}

std::int64_t read_weight_block_size(const Call& call, std::optional<std::int64_t> fallback) {
  const std::int64_t block = call.integer("block_size", fallback);
  if (block <= 0 || block > max_folded_elements || block % Packing::block_unit != 0)
    invalid("block_size must be a multiple of {}, up to {}", Packing::block_unit, max_folded_elements);
  return block;
}

/// Each column of the left matrix names the block whose parameters its weights take, so no kernel can step through
/// them.
Value multiply_by_named_blocks(Value x, const Packing& packing, const Values& weights, Value blocks) {
  blocks = slice(flatten(blocks), 0, 0, packing.depth);
  const Value codes = cast(unpack(weights[0], packing.bits, packing.depth), x.element());
  const Value steps = weights.size() > 2 ? codes - gather(weights[2], 1, blocks) : codes - packing.middle();
  return matmul(x, swap_last_axes(steps * gather(weights[1], 1, blocks)));
}

Value multiply_by_codes(const Call& call, Value x, const Packing& packing, std::int64_t columns) {
  const Sizes blocks{columns, packing.blocks()};
  Values weights{reshape(call.input(1), {columns, packing.row_bytes()}), reshape(call.floats(2), blocks)};
  if (call.has_input(3)) {
    Value zeros = call.input(3);
    if (!is_floating(zeros.element()))
      zeros = unpack(reshape(zeros, {columns, ceil_div(packing.blocks() * packing.bits, 8)}), packing.bits, blocks[1]);
    weights.push_back(cast(reshape(zeros, blocks), x.element()));
  }
  if (call.has_input(4)) return multiply_by_named_blocks(x, packing, weights, call.input(4));
  weights.insert(weights.begin(), x.rank() == 1 ? unsqueeze(x, 0) : x);
  constexpr std::int64_t int8_level = 4;
  return apply(PackedMatMul(packing, call.integer("accuracy_level", 0) == int8_level), weights);
}

/// Looks up slices of tables, and gives zeros for an index that lies outside them.
class Lookup {
 public:
  Lookup(Value indices, Value table, std::int64_t axis) : axis_(axis), indices_(indices) {
    if (is_checked(indices, table.sizes()[axis])) {
      indices_ = indices.node->input(1);
      return;
    }
    const Value extent = size_like(indices, table.sizes()[axis]);
    const Value is_inside = less(indices, extent) & less_equal(-extent, indices);
    indices_ = where(is_inside, indices, 0);
    is_inside_ = reshape(is_inside, joined(indices.sizes(), Sizes(table.rank() - axis - 1, 1)));
  }

  /// Any slice may stand for an index that lies outside.
  Value slices(Value table) const { return gather(table, axis_, indices_); }
  Value slices_or_zeros(Value table) const { return is_inside_ ? where(*is_inside_, slices(table), 0) : slices(table); }

 private:
  /// Whether they are gathered from the numbers 0, 1, ... of the slices. That only makes an index outside fail, as a
  /// plain gather from the table does.
  static bool is_checked(Value indices, const Size& extent) {
    if (indices.node->as<Gather>() == nullptr) return false;
    const Value numbers = indices.node->input(0);
    return numbers.constant() != nullptr && numbers.rank() == 1 && extent.is(numbers.shape()[0]) &&
           std::ranges::equal(to_doubles(numbers.constant()->value()),
                              std::views::iota(std::int64_t{0}, numbers.shape()[0]));
  }

  std::int64_t axis_;
  Value indices_;
  std::optional<Value> is_inside_;
};

}  // namespace

Value lower_matmul_nbits(Call& call) {
  const Value x = call.floats(0);
  const Packing packing{call.integer("bits", 4), read_weight_block_size(call, std::nullopt), call.integer("K")};
  if (x.rank() == 0 || x.sizes().back() != packing.depth) invalid("the last size of A is not K, {}", packing.depth);
  const Sizes shape = joined(sizes(x, 0, x.rank() - 1), {call.integer("N")});
  const Value y = element_count(call.input(1).sizes()) == 0
                      ? filled(call.graph(), x.element(), shape, 0)
                      : reshape(multiply_by_codes(call, x, packing, call.integer("N")), shape);
  return call.has_input(5) ? y + expect_shape(call.input(5), {shape.back()}, "the bias") : y;
}

Value lower_gather_block_quantized(Call& call) {
  Value data = call.input(0);
  const Value scales = call.floats(2);
  const NarrowType* narrow = narrow_type(call);
  const std::int64_t last = data.rank() - 1;
  const std::int64_t gathered = resolve_axis(call.integer("gather_axis", 0), data.rank());
  const std::int64_t axis = resolve_axis(call.integer("quantize_axis", 1), data.rank());
  if (scales.rank() != data.rank()) invalid("the scales must have the rank of the data");
  const bool is_integer = is_8_bit(data.element());
  const std::int64_t bits = narrow != nullptr ? narrow->bits : call.integer("bits", 4);
  const bool is_one_block = !is_integer && call.integer("block_size", 128) == 0;
  const std::int64_t block = is_one_block ? data.shape()[axis] : read_weight_block_size(call, 128);
  const Packing packing{bits, block, data.shape()[last] * (narrow != nullptr ? 1 : 8 / bits)};
  std::optional<Value> zeros;
  if (call.has_input(3)) zeros = narrow != nullptr ? call.input(3) : unpack(call.input(3), bits, scales.sizes()[last]);

  if (is_integer && axis == last && gathered != last && (narrow == nullptr || data.constant() != nullptr)) {
    Values tensors = narrow != nullptr ? pack(packing, data, scales, zeros) : Values{data, scales};
    if (narrow == nullptr && zeros) tensors.push_back(cast(*zeros, scales.element()));
    expect_shape(scales, joined(sizes(data, 0, last), {packing.blocks()}), "the scales");
    const Lookup lookup(call.input(1), data, gathered);
    for (std::size_t i = 0; i < tensors.size(); ++i)
      tensors[i] = i == 1 ? lookup.slices_or_zeros(tensors[i]) : lookup.slices(tensors[i]);
    if (const Size missing = packing.row_bytes() - tensors[0].sizes().back(); missing > 0)
      tensors[0] = pad_axis(tensors[0], tensors[0].rank() - 1, 0, missing);
    return apply(Dequantise(packing), tensors);
  }

  if (narrow == nullptr) data = unpack(data, bits, packing.depth);
  const auto spread = [&](Value parameter) {
    Sizes shape = data.sizes();
    shape[axis] = parameter.sizes()[axis];
    return cast(for_each_in_block(broadcast(parameter, shape), data, axis, block), float32);
  };
  const Value wide = cast(data, float32);
  const Value steps = zeros ? wide - spread(*zeros) : wide - (narrow != nullptr ? 0 : packing.middle());
  return Lookup(call.input(1), data, gathered).slices_or_zeros(cast(steps * spread(scales), scales.element()));
}

Value lower_matmul_bnb4(Call& call) {
  const Value scales = flatten(call.floats(2));
  const Value bytes = flatten(call.input(1));
  const Sizes shape{call.integer("N"), call.integer("K")};
  const Size count = element_count(shape);
  const std::int64_t block = read_weight_block_size(call, std::nullopt);
  if (bytes.element() != uint8) invalid("packed codes cannot be {}", to_string(bytes.sized_type()));
  expect_shape(bytes, {ceil_div(count, 2)}, "B");
  expect_shape(scales, {ceil_div(count, block)}, "absmax");

  // The two numbers that each byte stands for. The first is in its high bits.
  const auto& codebook = call.integer("quant_type") == 0 ? fp4_numbers : nf4_numbers;
  std::vector<double> pairs;
  for (const double first : codebook) {
    for (const double second : codebook) pairs.insert(pairs.end(), {first, second});
  }
  const Value table = constant(call.graph(), make_tensor(float32, {256, 2}, pairs));
  const Value whole_blocks = pad_axis(bytes, 0, 0, scales.sizes()[0] * (block / 2) - bytes.sizes()[0]);
  const Value numbers = reshape(gather(table, 0, cast(whole_blocks, int32)), {scales.sizes()[0], block});
  const Value flat = flatten(cast(numbers * unsqueeze(cast(scales, float32), 1), scales.element()));
  const Value weights = reshape(slice(flat, 0, 0, count), shape);
  return matmul(call.floats(0), call.flag("transB", true) ? swap_last_axes(weights) : weights);
}

std::optional<Value> dequantize_packed_matrix(const Call& call) {
  const Value x = call.input(0);
  const Value scales = call.floats(1);
  const NarrowType* narrow = narrow_type(call);
  const std::int64_t block = call.integer("block_size", 0);
  const auto is_variable = [&](std::size_t i) { return call.has_input(i) && call.input(i).constant() == nullptr; };
  if (x.rank() != 2 || !is_8_bit(x.element()) || is_variable(0) || is_variable(1) || is_variable(2) ||
      element_count(x.sizes()) == 0 || scales.element() == float64 ||
      call.type("output_dtype", scales.element()) != scales.element())
    return std::nullopt;
  // With a scale for each row or column, that is one block. Eight bits then go to the products of integers instead.
  const bool is_per_axis = block == 0 && narrow != nullptr && scales.rank() == 1 && scales.shape()[0] > 1;
  if (!is_per_axis && (block <= 0 || block % Packing::block_unit != 0)) return std::nullopt;

  const std::int64_t stated = resolve_axis(call.integer("axis", 1), 2);
  const std::int64_t axis = is_per_axis ? 1 - stated : stated;
  const std::int64_t whole_row = round_up(x.shape()[axis], Packing::block_unit);
  const Packing packing{narrow != nullptr ? narrow->bits : 8, is_per_axis ? whole_row : std::min(block, whole_row),
                        x.shape()[axis]};
  const auto by_rows = [&](Value parameter) {
    const Value rows = is_per_axis ? unsqueeze(parameter, 1) : move_axis(parameter, axis, 1);
    return expect_shape(rows, {x.sizes()[1 - axis], packing.blocks()}, "a scale or zero point, by rows,");
  };
  const std::optional<Value> zeros = call.has_input(2) ? std::optional(by_rows(call.input(2))) : std::nullopt;
  return move_axis(apply(Dequantise(packing), pack(packing, move_axis(x, axis, 1), by_rows(scales), zeros)), 1, axis);
}

}  // namespace inferfuse::importer
