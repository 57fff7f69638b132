#include "kernels/cpu/panels.h"

#include <algorithm>

namespace inferfuse::cpu {
namespace {

/// The evenly spaced rows of a matrix that start with row `k`, from `column` on.
StridedTile run_at(StridedTile matrix, const Positions& rows, std::int64_t k, std::int64_t column) {
  matrix.data += (rows.offset(k) + column * matrix.column_stride) * size_of(matrix.element);
  matrix.row_stride = rows.run_stride();
  return matrix;
}

}  // namespace

// A last panel of one vector would keep the multipliers waiting, so that vector joins the panel before.
Panels::Panels(const Routines& routines, std::int64_t depth, std::int64_t columns)
    : routines_(&routines),
      depth_(depth),
      columns_(columns),
      width_(routines.panel_columns),
      count_(std::max<std::int64_t>(ceil_div(columns - routines.lanes, width_), 1)),
      last_width_(round_up(columns - (count_ - 1) * width_, routines.lanes)) {}

std::int64_t Panels::max_width(std::int64_t panels) const {
  return (panels - 1) * width_ + (panels < count_ ? std::max(width_, last_width_) : last_width_);
}

void Panels::pack(StridedTile matrix, const Positions& rows, std::int64_t panel, float* packed) const {
  const std::int64_t used = columns(panel, panel + 1);
  if (used < width(panel)) std::fill_n(packed + offset(panel), depth_ * width(panel), 0.0F);
  for (std::int64_t k = 0; k < depth_; k += rows.run_length()) {
    routines_->load(run_at(matrix, rows, k, first_column(panel)), {packed + offset(panel, k), width(panel)},
                    {rows.run_length(), used});
  }
}

void Panels::unpack(const float* packed, std::int64_t panel, const Positions& rows, StridedTile matrix) const {
  for (std::int64_t k = 0; k < depth_; k += rows.run_length()) {
    routines_->store({packed + offset(panel, k), width(panel)}, run_at(matrix, rows, k, first_column(panel)),
                     {rows.run_length(), columns(panel, panel + 1)});
  }
}

void Panels::multiply(PanelProduct product, const Part& part, const Part& next) const {
  const auto multiply_alike = [&](std::int64_t first, std::int64_t last) {
    product.extent.columns = columns(first, last);
    product.panel_width = width(first);
    product.panel_stride = width_ * depth_;
    product.panels = part.packed + offset(first, part.k);
    product.next_panels = next.packed + offset(std::min(next.first + first - part.first, count_ - 1), next.k);
    routines_->multiply(product);
  };
  const std::int64_t alike = width(part.first) == width(part.last - 1) ? part.last : part.last - 1;
  multiply_alike(part.first, alike);
  if (alike == part.last) return;

  const std::int64_t done = product.extent.columns;
  Finish& finish = product.finish;
  finish.output.data += done;
  for (const float** data : {&product.partial.data, &finish.bias, &finish.addend.data}) {
    if (*data != nullptr) *data += done;
  }
  multiply_alike(alike, part.last);
}

}  // namespace inferfuse::cpu
