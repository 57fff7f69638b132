#include "kernels/cpu/integer_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "graph/support/fail.h"
#include "kernels/cpu/quantised_routines.h"
#include "kernels/cpu/task_grid.h"

namespace inferfuse::cpu {
namespace {

/// As few panels as hold the columns, and those as narrow as can be.
std::int64_t integer_panel_width(std::int64_t columns, const Routines& routines) {
  return round_up(ceil_div(columns, ceil_div(columns, routines.panel_columns)), routines.lanes);
}

/// Right matrices as the panels of an IntegerProduct.
class IntegerPanels {
 public:
  IntegerPanels(Request& request, const RightMatrices& right)
      : layout_(right.view(request.layout_of(right.value))),
        matrices_(layout_, 0, right.matrix_rank),
        rows_(layout_, right.matrix_rank, layout_.rank() - 1),
        width_(integer_panel_width(columns(), *request.target.routines)),
        steps_in_word_(request.target.routines->quantised->steps_in_word) {
    const Constant& constant = *right.value.constant();
    const Digest key = key_of("integer panels", *request.target.routines, right, layout_);
    bytes_ = request.weights.find_or_make(key, [&] {
      const std::int64_t size = matrices_.count() * count() * panel_bytes();
      bytes_ = request.weights.allocate(size);
      std::fill_n(bytes_.get(), size, std::byte{});
      Tensor weights = constant.value();
      if (has_addends()) {
        pack_wide(weights);
      } else {
        for_each_weight(weights, [](std::int8_t weight, std::int8_t& packed) { packed = weight; });
      }
      for (std::int64_t number = 0; number < matrices_.count() * count(); ++number)
        request.target.routines->quantised->add_column_terms(panel(0, number), width_, rows_.count());
      return bytes_;
    });
    if (has_addends()) return;
    constant.release([panels = *this, type = constant.type()] {
      Tensor weights(type.element, type.shape);
      panels.for_each_weight(weights, [](std::int8_t& weight, std::int8_t packed) { weight = packed; });
      return weights;
    });
  }

  bool has_addends() const { return layout_.element != DataType::int8; }
  std::int64_t columns() const { return layout_.shape.back(); }
  std::int64_t width() const { return width_; }
  /// In each matrix.
  std::int64_t count() const { return ceil_div(columns(), width_); }
  std::int64_t panel_bytes() const { return (IntegerProduct::header_bytes + round_up(rows_.count(), 4)) * width_; }
  std::int8_t* panel(std::int64_t matrix, std::int64_t number) const {
    return reinterpret_cast<std::int8_t*>(bytes_.get()) + (matrix * count() + number) * panel_bytes();
  }

 private:
  std::vector<std::int64_t> row_offsets() const {
    std::vector<std::int64_t> offsets(rows_.count());
    rows_.list(0, offsets);
    return offsets;
  }

  /// Where step `k` of a panel's first column lies in it.
  std::int64_t place_of(std::int64_t k) const {
    return (IntegerProduct::header_bytes + k - k % steps_in_word_) * width_ + k % steps_in_word_;
  }

  /// Calls `move(weight, packed)` for each element of int8 weights.
  template <class Move>
  void for_each_weight(Tensor& weights, const Move& move) const {
    const std::vector<std::int64_t> offsets = row_offsets();
    const std::int64_t stride = layout_.strides.back();
    const std::int64_t steps = steps_in_word_;
    for (std::int64_t matrix = 0; matrix < matrices_.count(); ++matrix) {
      for (std::int64_t first = 0; first < columns(); first += width_) {
        std::int8_t* plain = weights.elements<std::int8_t>().data() + matrices_.offset(matrix) + first * stride;
        std::int8_t* packed = panel(matrix, first / width_);
        const std::int64_t used = std::min(width_, columns() - first);
        for (std::int64_t k = 0; k < std::ssize(offsets); ++k) {
          std::int8_t* from = plain + offsets[k];
          std::int8_t* to = packed + place_of(k);
          for (std::int64_t column = 0; column < used; ++column) move(from[column * stride], to[column * steps]);
        }
      }
    }
  }

  /// Moves the least weight of each column to -128.
  void pack_wide(const Tensor& weights) const {
    const std::vector<std::int64_t> offsets = row_offsets();
    for (std::int64_t matrix = 0; matrix < matrices_.count(); ++matrix) {
      for (std::int64_t column = 0; column < columns(); ++column) {
        const std::int16_t* plain =
            weights.elements<std::int16_t>().data() + matrices_.offset(matrix) + column * layout_.strides.back();
        const auto weight = [&](std::int64_t offset) { return plain[offset]; };
        const auto [least, most] = std::ranges::minmax(offsets, {}, weight);
        if (plain[most] - plain[least] > 255) failed("a column of quantised weights spans more than 8 bits");
        const std::int32_t addend = plain[least] + 128;
        std::int8_t* packed = panel(matrix, column / width_);
        std::memcpy(packed + (width_ + column % width_) * sizeof addend, &addend, sizeof addend);
        packed += column % width_ * steps_in_word_;
        for (std::int64_t k = 0; k < std::ssize(offsets); ++k)
          packed[place_of(k)] = static_cast<std::int8_t>(plain[offsets[k]] - addend);
      }
    }
  }

  Layout layout_;
  Positions matrices_;
  Positions rows_;
  std::int64_t width_;
  std::int64_t steps_in_word_;
  std::shared_ptr<std::byte> bytes_;
};

class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(Request& request, LeftMatrices left, const RightMatrices& right, const Axes& order)
      : routines_(*request.target.routines),
        left_(std::move(left)),
        zero_(request.input(request.anchor->input(2))),
        panels_(request, right),
        epilogue_(Assignment::of(request, request.output(order)).transposed(order), routines_),
        team_(request.target.threads, work()),
        grid_(left_.rows.count(), routines_.quantised->tile_rows, panels_.count(),
              std::clamp(block_size / (group_panels() * panels_.width()), least_block_rows, max_block_rows),
              group_panels(), team_.size()),
        sums_(request, team_, grid_.max_rows() * grid_.max_panels() * panels_.width()),
        rows_(request, team_, IntegerProduct::scratch_rows * scratch_stride() / 4) {
    for (std::int64_t k = 0; k < left_.depth.count(); k += run_length()) run_offsets_.push_back(left_.depth.offset(k));
    if (request.anchor->inputs().size() > 3) {
      const Value biases = request.anchor->input(3);
      biases_ = request.input_as(biases, Layout::dense(biases.type()));
    }
  }

  std::string implementation() const override {
    return fmt::format("product of integers {} {}x{}", routines_.name, grid_.max_rows(),
                       grid_.max_panels() * panels_.width());
  }

  void run(Memory memory, Crew& crew) const override {
    if (left_.staging) left_.staging->run(memory, crew);
    team_.split(crew, left_.batches.count() * grid_.count(), [&](Share share) {
      for (std::int64_t number = share.begin; number < share.end; ++number)
        compute(memory, number / grid_.count(), grid_.at(number % grid_.count()), share);
    });
  }

 private:
  static constexpr std::int64_t least_block_rows = 12;
  static constexpr std::int64_t max_block_rows = 252;
  /// The sums of a block stay in the first-level cache until their epilogue, and a group of panels in the second.
  static constexpr std::int64_t block_size = 3072;
  static constexpr std::int64_t group_bytes = 200 << 10;
  static constexpr std::int64_t max_group_columns = block_size / least_block_rows;

  std::int64_t group_panels() const {
    return std::clamp<std::int64_t>(group_bytes / panels_.panel_bytes(), 1,
                                    std::min(panels_.count(), max_group_columns / panels_.width()));
  }

  /// With a single channel, a window's taps need not be adjacent.
  std::int64_t run_length() const { return left_.depth.run_stride() == 1 ? left_.depth.run_length() : 1; }
  std::int64_t scratch_stride() const { return IntegerProduct::scratch_row_bytes(left_.depth.count()); }

  double work() const {
    const auto rows = static_cast<double>(left_.batches.count() * left_.rows.count());
    const std::int64_t steps = routines_.lanes * routines_.quantised->steps_in_word;
    return rows * static_cast<double>(ceil_div(panels_.count() * panels_.panel_bytes(), steps)) + epilogue_.work();
  }

  void compute(Memory memory, std::int64_t batch, const TaskGrid::Task& task, const Share& share) const {
    std::array<std::int64_t, max_block_rows> row_offsets;
    left_.rows.list(task.top, std::span(row_offsets).first(task.rows));
    const std::int64_t column = task.first_panel * panels_.width();
    const Tile sums{sums_.of(memory, share), task.panels * panels_.width()};
    const Extent extent{task.rows, std::min(sums.stride, panels_.columns() - column)};
    std::array<std::int32_t, max_group_columns> biases;
    if (biases_) {
      const auto* own = reinterpret_cast<std::int32_t*>(biases_->bytes(memory, batch * panels_.columns() + column));
      std::fill(std::copy_n(own, extent.columns, biases.begin()), biases.begin() + sums.stride, 0);
    }
    routines_.quantised->multiply_integers({.rows = task.rows,
                                            .left = left_.operand.bytes(memory, left_.batches.offset(batch)),
                                            .row_offsets = row_offsets.data(),
                                            .run_offsets = run_offsets_.data(),
                                            .runs = std::ssize(run_offsets_),
                                            .run_length = run_length(),
                                            .is_signed = left_.operand.layout.element == DataType::int8,
                                            .zero = static_cast<std::int32_t>(*zero_.floats(memory)),
                                            .scratch = reinterpret_cast<std::byte*>(rows_.of(memory, share)),
                                            .scratch_stride = scratch_stride(),
                                            .panels = panels_.panel(batch, task.first_panel),
                                            .panel_count = task.panels,
                                            .panel_width = panels_.width(),
                                            .adds_to_weights = panels_.has_addends(),
                                            .biases = biases_ ? biases.data() : nullptr,
                                            .sums = sums});
    epilogue_.store(memory, {task.top, batch * panels_.columns() + column, extent}, {sums.data, sums.stride});
  }

  const Routines& routines_;
  LeftMatrices left_;
  Operand zero_;
  IntegerPanels panels_;
  Epilogue epilogue_;
  Team team_;
  TaskGrid grid_;
  Scratch sums_;
  Scratch rows_;
  std::vector<std::int64_t> run_offsets_;
  std::optional<Operand> biases_;
};

}  // namespace

KernelPtr integer_kernel(Request& request, LeftMatrices left, const RightMatrices& right, const Axes& order) {
  return std::make_unique<IntegerKernel>(request, std::move(left), right, order);
}

}  // namespace inferfuse::cpu
