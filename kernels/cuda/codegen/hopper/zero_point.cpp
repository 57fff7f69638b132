#include "kernels/cuda/codegen/hopper/zero_point.h"

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"

namespace inferfuse::cuda {
namespace {

/// Enough for windows of 9x9 or of 3x3x3 that keep the image's size.
constexpr std::int64_t max_rows = 625;

/// For each axis, how many numbers of taps the padding can cut off before the input, and then after it.
Shape count_cuts(const Window& window) {
  Shape counts;
  for (const WindowAxis& axis : window) {
    for (const std::int64_t padding : {axis.pad_before, axis.pad_after})
      counts.push_back(std::min(ceil_div(padding, axis.dilation), axis.size) + 1);
  }
  return counts;
}

/// The table for some weights and a zero point.
struct ZeroPointTerms final : Operator {
  Shape cuts;

  explicit ZeroPointTerms(Shape counts) : cuts(std::move(counts)) {}

  std::string_view name() const override { return "zero point terms"; }
  std::string attributes() const override { return to_string(cuts); }
  std::vector<SizedType> infer(SizedTypes inputs) const override {
    return {{DataType::int32, {element_count(cuts) + 1, round_up(inputs[0].shape[0], wgmma_column_unit)}}};
  }

  std::vector<Tensor> evaluate(Tensors inputs) const override {
    const Shape& shape = inputs[0].shape();
    const Shape window(shape.begin() + 2, shape.end());
    const std::int64_t filters = shape[0];
    const std::int64_t taps = element_count(window);
    const auto zero = static_cast<std::int32_t>(to_doubles(inputs[1])[0]);
    std::vector<std::int32_t> tap_sums(taps * filters);
    const std::int8_t* weight = inputs[0].elements<std::int8_t>().data();
    for (std::int64_t channel = 0; channel < filters * shape[1]; ++channel) {
      for (std::int64_t tap = 0; tap < taps; ++tap) tap_sums[tap * filters + channel / shape[1]] += *weight++;
    }

    Tensor table(DataType::int32, result_type(inputs).shape);
    Shape cut(cuts.size());
    for (std::int64_t row = 0; row < element_count(cuts); ++row, next_index(cut, cuts)) {
      std::int32_t* terms = &table.elements<std::int32_t>()[row * table.shape()[1]];
      Shape position(window.size());
      for (std::int64_t tap = 0; tap < taps; ++tap, next_index(position, window)) {
        const auto is_inside = [&](std::int64_t axis) {
          return position[axis] >= cut[2 * axis] && position[axis] < window[axis] - cut[2 * axis + 1];
        };
        if (!std::ranges::all_of(all_axes(std::ssize(window)), is_inside)) continue;
        for (std::int64_t filter = 0; filter < filters; ++filter)
          terms[filter] -= zero * tap_sums[tap * filters + filter];
      }
    }
    return {table};
  }
};

}  // namespace

std::string objection_to_zero_point(const Node& product) {
  if (!has_zero_point(product)) return {};
  const auto* conv = product.as<Conv>();
  if (conv == nullptr || product.inputs().size() > 3 || !is_8_bit(product.input(0).element()) ||
      product.input(1).element() != DataType::int8 || product.input(1).constant() == nullptr ||
      product.input(2).constant() == nullptr)
    return "a zero point needs a convolution of bytes, and constants";
  return element_count(count_cuts(conv->window)) <= max_rows ? "" : "too much padding for a zero point";
}

void write_zero_point(KernelWriter& writer, const Node& product) {
  if (!has_zero_point(product)) return;
  const Window& window = product.as<Conv>()->window;
  const Shape cuts = count_cuts(window);
  const Constant table = Constant::fold(std::make_shared<ZeroPointTerms>(cuts),
                                        {*product.input(1).constant(), *product.input(2).constant()})[0];
  std::vector<std::string> arguments{writer.access(pack(table, std::nullopt), MatrixAxes::last(2)),
                                     writer.geometry(window, product.input(0).sizes())};
  arguments.resize(arguments.size() + 3 - window.size(), "Cuts<0, 0>");
  for (std::size_t i = 0; i < cuts.size(); i += 2)
    arguments.push_back(fmt::format("Cuts<{}, {}>", cuts[i] - 1, cuts[i + 1] - 1));
  writer.include("kernels/cuda/device/hopper/zero_point.cuh");
  writer.type("ZeroPoint", instantiate("ZeroPointTerms", arguments));
}

}  // namespace inferfuse::cuda
