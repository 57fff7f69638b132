#include "graph/operators/matmul.h"

#include <algorithm>
#include <numeric>

#include "graph/operators/panel.h"
#include "graph/support/fail.h"
#include "graph/tensors/layout.h"

namespace inferfuse {
namespace {

template <class List>
List batch_shape(const List& matrices) {
  return {matrices.begin(), matrices.end() - 2};
}

/// The matrix of `matrices` that broadcasting puts at `index` of the result's batch axes.
template <class T>
const T* matrix_at(const Tensor& matrices, const Shape& batch, const Shape& index) {
  Shape shape = batch;
  shape.insert(shape.end(), matrices.shape().end() - 2, matrices.shape().end());
  const Shape strides = Layout::dense(type_of(matrices)).broadcast(shape).strides;
  return matrices.elements<T>().data() +
         std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

template <class T>
Tensor multiply_matrices(const Tensor& a, const Tensor& b, const Shape& shape) {
  Tensor result(a.type(), shape);
  if (a.size() == 0 || b.size() == 0) return result;
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::int64_t depth = a.shape().back();
  const Shape batch = batch_shape(shape);

  std::vector<PanelRow<T>> panel(depth);
  Shape index(batch.size());
  T* product = result.elements<T>().data();
  do {
    const T* left = matrix_at<T>(a, batch, index);
    const T* right = matrix_at<T>(b, batch, index);
    for (std::int64_t first = 0; first < columns; first += panel_width) {
      const std::int64_t width = std::min(panel_width, columns - first);
      for (std::int64_t k = 0; k < depth; ++k) std::copy_n(right + k * columns + first, width, panel[k].begin());
      for (std::int64_t row = 0; row < rows; ++row) {
        const PanelRow<T> sums = multiply_panel<T>(left + row * depth, panel);
        std::copy_n(sums.begin(), width, product + row * columns + first);
      }
    }
    product += rows * columns;
  } while (next_index(index, batch));
  return result;
}

Tensor decoded(const Tensor& codes, Float8 format) {
  std::array<double, 256> numbers{};
  for (std::size_t code = 0; code < numbers.size(); ++code) numbers.at(code) = decode(code, format);
  Tensor result(DataType::float64, codes.shape());
  std::ranges::transform(codes.elements<std::uint8_t>(), result.elements<double>().begin(),
                         [&](std::uint8_t code) { return numbers.at(code); });
  return result;
}

}  // namespace

std::string MatMul::attributes() const {
  if (formats) return fmt::format("{} x {}", to_string(formats->front()), to_string(formats->back()));
  return quantised ? "quantised" : "";
}

std::vector<SizedType> MatMul::infer(SizedTypes inputs) const {
  const SizedType& a = inputs[0];
  const SizedType& b = inputs[1];
  if (!quantised && (a.element != b.element || a.element == DataType::boolean)) {
    invalid("cannot multiply {} by {}: both must be numbers of one type", to_string(a), to_string(b));
  }
  if (a.shape.size() < 2 || b.shape.size() < 2 || a.shape.back() != b.shape[b.shape.size() - 2]) {
    invalid("cannot multiply {} by {}: expected [..., m, k] and [..., k, n]", to_string(a.shape), to_string(b.shape));
  }
  Sizes shape = broadcast_shapes(batch_shape(a.shape), batch_shape(b.shape));
  shape.push_back(a.shape[a.shape.size() - 2]);
  shape.push_back(b.shape.back());
  return {{quantised ? DataType::float32 : a.element, shape}};
}

double MatMul::operations(TensorTypes inputs) const {
  return 2 * static_cast<double>(element_count(result_type(inputs).shape)) *
         static_cast<double>(inputs[0].shape.back());
}

std::vector<Tensor> MatMul::evaluate(Tensors inputs) const {
  const TensorType type = result_type(inputs);
  if (formats) {
    return {
        multiply_matrices<double>(decoded(inputs[0], formats->front()), decoded(inputs[1], formats->back()), type.shape)
            .cast(type.element)};
  }
  // Unsigned arithmetic wraps, and has the low bits of the signed one.
  const bool floating = is_floating(type.element);
  const DataType wide = floating ? DataType::float64 : DataType::uint64;
  const auto product = floating ? multiply_matrices<double> : multiply_matrices<std::uint64_t>;
  const Tensor sums = product(floating ? centred_left(inputs) : inputs[0].cast(wide), inputs[1].cast(wide), type.shape);
  return {with_bias(sums, inputs, type.shape.size() - 1).cast(type.element)};
}

}  // namespace inferfuse
