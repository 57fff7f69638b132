#include "graph/operators/rows.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensors/layout.h"

namespace inferfuse {
namespace {

Layout rows_layout(const TensorType& type, const Axes& axes) {
  Axes order = all_axes(std::ssize(type.shape));
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  return Layout::dense(type).transposed(order);
}

}  // namespace

void check_row_axes(const Axes& axes, const Sizes& shape) {
  std::int64_t previous = -1;
  for (const std::int64_t axis : axes) {
    if (axis <= previous || axis >= std::ssize(shape)) {
      invalid("{} are not sorted, distinct axes of {}", to_string(axes), to_string(shape));
    }
    previous = axis;
  }
}

Tensor gather_rows(const Tensor& tensor, const Axes& axes) {
  return gather_elements(tensor.bytes().data(), rows_layout(type_of(tensor), axes));
}

Tensor transform_rows(const Tensor& tensor, const Axes& axes, const std::function<void(std::span<double>)>& transform) {
  Tensor rows = gather_rows(tensor, axes).cast(DataType::float64);
  const std::int64_t length = element_count(select_axes(tensor.shape(), axes));
  for (std::int64_t start = 0; start < rows.size(); start += length) {
    transform(rows.elements<double>().subspan(start, length));
  }
  rows = rows.cast(tensor.type());
  Tensor result(tensor.type(), tensor.shape());
  copy_elements(rows.bytes().data(), Layout::dense(type_of(rows)), result.bytes().data(),
                rows_layout(type_of(result), axes));
  return result;
}

}  // namespace inferfuse
