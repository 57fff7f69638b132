#include "kernels/cuda/codegen/hopper/tf32_parts.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace inferfuse::cuda {
namespace {

float round_to_tf32(float x) {
  constexpr std::uint32_t dropped_bits = 0x1fff;
  // The largest floats would round to infinity, and a NaN to anything.
  const std::uint32_t half = std::abs(x) < 1e38F ? dropped_bits / 2 + 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + half) & ~dropped_bits);
}

struct Tf32Part final : Operator {
  bool low;

  explicit Tf32Part(bool is_low) : low(is_low) {}

  std::string_view name() const override { return low ? "tf32 low part" : "tf32 high part"; }
  std::vector<SizedType> infer(SizedTypes inputs) const override { return {inputs[0]}; }
  std::vector<Tensor> evaluate(Tensors inputs) const override {
    Tensor part(DataType::float32, inputs[0].shape());
    std::ranges::transform(inputs[0].elements<float>(), part.elements<float>().begin(),
                           [this](float x) { return round_to_tf32(low ? x - round_to_tf32(x) : x); });
    return {part};
  }
};

}  // namespace

std::array<Operand, 2> tf32_parts(const Operand& weights) {
  const auto part = [&](bool low) {
    return Operand{Constant::fold(std::make_shared<Tf32Part>(low), {*weights.constant()})[0], weights.layout};
  };
  return {part(false), part(true)};
}

}  // namespace inferfuse::cuda
