#pragma once

#include <algorithm>
#include <cstdint>

#include "graph/tensors/shape.h"

namespace inferfuse::cpu {

/// Cuts a product into tasks: blocks of rows times groups of panels. The tasks of one group follow each other.
class TaskGrid {
 public:
  struct Task {
    std::int64_t top;
    std::int64_t rows;
    std::int64_t first_panel;
    std::int64_t panels;
  };

  /// Tasks have no more than `most_rows` and `most_panels`, and are so many that `threads` get even shares. Blocks are
  /// cut at multiples of `row_grain`, which suits the height of a register tile.
  TaskGrid(std::int64_t rows, std::int64_t row_grain, std::int64_t panels, std::int64_t most_rows,
           std::int64_t most_panels, int threads)
      : rows_(rows),
        row_grain_(row_grain),
        panels_(panels),
        grains_(ceil_div(rows, row_grain)),
        blocks_(ceil_div(grains_, std::max<std::int64_t>(most_rows / row_grain, 1))),
        groups_(ceil_div(panels, std::max<std::int64_t>(most_panels, 1))) {
    while (32 * count() < 31 * round_up(count(), threads) && (groups_ < panels_ || blocks_ < grains_))
      ++(groups_ < panels_ ? groups_ : blocks_);
  }

  std::int64_t count() const { return blocks_ * groups_; }
  std::int64_t max_rows() const { return std::min(rows_, ceil_div(grains_, blocks_) * row_grain_); }
  std::int64_t max_panels() const { return ceil_div(panels_, groups_); }

  Task at(std::int64_t number) const {
    const auto top = [&](std::int64_t block) { return std::min(grains_ * block / blocks_ * row_grain_, rows_); };
    const auto first_panel = [&](std::int64_t group) { return panels_ * group / groups_; };
    const std::int64_t block = number % blocks_;
    const std::int64_t group = number / blocks_;
    return {top(block), top(block + 1) - top(block), first_panel(group), first_panel(group + 1) - first_panel(group)};
  }

 private:
  std::int64_t rows_;
  std::int64_t row_grain_;
  std::int64_t panels_;
  std::int64_t grains_;
  std::int64_t blocks_;
  std::int64_t groups_;
};

}  // namespace inferfuse::cpu
