#pragma once

#include "kernels/cpu/positions.h"
#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

/// How the right matrix of a product is packed: cut into panels of columns, each of them row-major, with its rows
/// padded to whole vectors. Only the last may have another width.
class Panels {
 public:
  /// The panels from `first` to before `last` of a packed matrix, from row `k` on.
  struct Part {
    const float* packed;
    std::int64_t first;
    std::int64_t last;
    std::int64_t k = 0;
  };

  Panels(const Routines& routines, std::int64_t depth, std::int64_t columns);

  std::int64_t count() const { return count_; }
  std::int64_t depth() const { return depth_; }
  /// Past the last panel, the number of columns.
  std::int64_t first_column(std::int64_t panel) const { return panel < count_ ? panel * width_ : columns_; }
  std::int64_t columns(std::int64_t first, std::int64_t last) const { return first_column(last) - first_column(first); }
  std::int64_t width(std::int64_t panel) const { return panel + 1 < count_ ? width_ : last_width_; }
  /// The most columns, with padding, that so many adjacent panels have.
  std::int64_t max_width(std::int64_t panels) const;
  /// These two count floats.
  std::int64_t offset(std::int64_t panel, std::int64_t k = 0) const {
    return panel * width_ * depth_ + k * width(panel);
  }
  std::int64_t size() const { return offset(count_ - 1, depth_); }

  /// Fills one panel of `packed`. Row `k` of the matrix lies `rows.offset(k)` elements past the start of `matrix`.
  void pack(StridedTile matrix, const Positions& rows, std::int64_t panel, float* packed) const;

  /// The reverse.
  void unpack(const float* packed, std::int64_t panel, const Positions& rows, StridedTile matrix) const;

  /// Computes `product` with `part` as its right side, and fetches `next` into the cache meanwhile.
  void multiply(PanelProduct product, const Part& part, const Part& next) const;

 private:
  const Routines* routines_;
  std::int64_t depth_;
  std::int64_t columns_;
  std::int64_t width_;
  std::int64_t count_;
  std::int64_t last_width_;
};

}  // namespace inferfuse::cpu
