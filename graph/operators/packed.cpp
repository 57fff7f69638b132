#include "graph/operators/packed.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

std::string describe_packing(const Packing& packing) {
  return fmt::format("bits={}, block={}, depth={}", packing.bits, packing.block, packing.depth);
}

/// The type of the numbers that the tensors hold.
SizedType unpacked_type(const Packing& packing, SizedTypes tensors) {
  constexpr std::int64_t longest = std::int64_t{1} << 40;
  if (packing.bits != 2 && packing.bits != 4 && packing.bits != 8) invalid("codes have 2, 4 or 8 bits");
  if (packing.block <= 0 || packing.block > longest || packing.block % Packing::block_unit != 0)
    invalid("a block of {} codes is no positive multiple of {}", packing.block, Packing::block_unit);
  if (packing.depth < 0 || packing.depth > longest) invalid("a row cannot have {} numbers", packing.depth);
  const SizedType& scales = tensors[1];
  if (!is_floating(scales.element) || scales.element == DataType::float64 || scales.shape.empty())
    invalid("the scales cannot be {}", to_string(scales));
  const auto with_last = [&](DataType element, std::int64_t size) {
    SizedType type{element, scales.shape};
    type.shape.back() = size;
    return type;
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const SizedType expected =
        i == 0 ? with_last(DataType::uint8, packing.row_bytes()) : with_last(scales.element, packing.blocks());
    if (tensors[i] != expected) {
      invalid("the {} are {}, not {}", std::array{"codes", "scales", "zero points"}.at(i), to_string(tensors[i]),
              to_string(expected));
    }
  }
  return with_last(scales.element, packing.depth);
}

/// Calls `visit(row, numbers)` for each row that the tensors hold.
template <class Visit>
void for_each_row(const Packing& packing, Tensors tensors, const Visit& visit) {
  if (tensors[1].size() == 0) return;
  const std::uint8_t* codes = tensors[0].elements<std::uint8_t>().data();
  const Tensor scales = tensors[1].cast(DataType::float32);
  const Tensor zeros = tensors.back().cast(DataType::float32);
  std::vector<float> numbers(packing.depth);
  for (std::int64_t row = 0; row < scales.size() / packing.blocks(); ++row) {
    const std::int64_t block = row * packing.blocks();
    packing.widen(codes + row * packing.row_bytes(), &scales.elements<float>()[block],
                  tensors.size() > 2 ? &zeros.elements<float>()[block] : nullptr, numbers.data());
    visit(row, numbers);
  }
}

}  // namespace

void Packing::widen(const std::uint8_t* codes, const float* scales, const float* zeros, float* numbers) const {
  const int mask = (1 << bits) - 1;
  for (std::int64_t first = 0; first < depth; first += block) {
    const float scale = *scales++;
    const float zero = zeros != nullptr ? *zeros++ : static_cast<float>(middle());
    for (std::int64_t k = first, end = std::min(first + block, depth); k < end; ++k)
      numbers[k] = (static_cast<float>(codes[k * bits >> 3] >> (k * bits & 7) & mask) - zero) * scale;
  }
}

std::string Dequantise::attributes() const { return describe_packing(packing); }

std::vector<SizedType> Dequantise::infer(SizedTypes inputs) const { return {unpacked_type(packing, inputs)}; }

std::vector<Tensor> Dequantise::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  Tensor result(DataType::float32, type.shape);
  for_each_row(packing, inputs, [&](std::int64_t row, const std::vector<float>& numbers) {
    std::ranges::copy(numbers, &result.elements<float>()[row * packing.depth]);
  });
  return {result.cast(type.element)};
}

std::string PackedMatMul::attributes() const { return describe_packing(packing) + (may_round ? ", may round" : ""); }

std::vector<SizedType> PackedMatMul::infer(SizedTypes inputs) const {
  const SizedType weights = unpacked_type(packing, inputs.subspan(1));
  SizedType result = inputs[0];
  if (result.element != weights.element || result.shape.size() < 2 || weights.shape.size() != 2 ||
      result.shape.back() != packing.depth) {
    invalid("cannot multiply {} by the transpose of {}", to_string(result), to_string(weights));
  }
  result.shape.back() = weights.shape[0];
  return {result};
}

double PackedMatMul::operations(TensorTypes inputs) const {
  return 2 * static_cast<double>(element_count(inputs[0].shape)) * static_cast<double>(inputs[1].shape[0]);
}

std::vector<Tensor> PackedMatMul::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  const Tensor x = inputs[0].cast(DataType::float64);
  Tensor result(DataType::float64, type.shape);
  const std::span<double> sums = result.elements<double>();
  const std::int64_t columns = type.shape.back();
  for_each_row(packing, inputs.subspan(1), [&](std::int64_t column, const std::vector<float>& weights) {
    const double* row = x.elements<double>().data();
    for (std::int64_t place = column; place < result.size(); place += columns, row += packing.depth)
      sums[place] = std::inner_product(weights.begin(), weights.end(), row, 0.0);
  });
  return {result.cast(type.element)};
}

bool has_packed_weights(const Node& node) {
  return node.as<PackedMatMul>() != nullptr &&
         std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](Value x) { return x.constant() != nullptr; });
}

}  // namespace inferfuse
