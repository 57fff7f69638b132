// Products with packed weights, and the dequantisation of packed rows.

#include "graph/operators/packed.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/packed_weights.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/task_grid.h"

namespace inferfuse::cpu {
namespace {

/// A few rows each go through the weights, and widen them in registers. More share a piece that was widened into the
/// cache, and the float product's inner loop.
class PackedKernel final : public Kernel {
 public:
  explicit PackedKernel(Request& request)
      : routines_(*request.target.routines),
        packing_(request.anchor_as<PackedMatMul>()->packing),
        weights_(request),
        x_(adjacent_floats(request, request.anchor->input(0), all_axes(request.result().rank()))),
        rows_(x_.layout, 0, x_.layout.rank() - 1),
        method_(choose_method(request.anchor_as<PackedMatMul>()->may_round)),
        epilogue_(
            Epilogue::with_finish(Assignment::of(request, request.output(all_axes(x_.layout.rank()))), routines_)),
        team_(request.target.threads, work()),
        grid_(rows_.count(), row_grain, weights_.count(), max_block_rows, group_columns() / width(), team_.size()),
        sums_(request, team_, grid_.max_rows() * grid_.max_panels() * width()) {
    if (method_ == Method::widened) {
      widened_ = Scratch(request, team_, max_chunk_depth * grid_.max_panels() * width());
      std::iota(depth_offsets_.begin(), depth_offsets_.end(), 0);
    } else {
      staged_ = request.workspace(Layout::dense({DataType::float32, {rows_.count(), 2 * padded_depth()}}));
    }
  }

  std::string implementation() const override {
    constexpr std::array methods{"rows", "rounded rows", "widened"};
    return fmt::format("packed {} {} bits, {}", routines_.name, packing_.bits, methods.at(static_cast<int>(method_)));
  }

  void run(Memory memory, Crew& crew) const override {
    if (method_ != Method::widened) stage_rows(memory);
    team_.split(crew, grid_.count(), [&](Share share) {
      for (std::int64_t number = share.begin; number < share.end; ++number) compute(memory, share, grid_.at(number));
    });
  }

 private:
  enum class Method : std::uint8_t { rows, rounded_rows, widened };

  static constexpr std::int64_t row_grain = 12;
  static constexpr std::int64_t max_block_rows = 264;
  static constexpr std::int64_t max_chunk_depth = 320;

  Method choose_method(bool may_round) const {
    if (may_round && packing_.block <= RoundedRow::max_block && rows_.count() <= 8) return Method::rounded_rows;
    return rows_.count() == 1 ? Method::rows : Method::widened;
  }

  std::int64_t width() const { return routines_.panel_columns; }
  std::int64_t padded_depth() const { return packing_.blocks() * packing_.block; }
  /// Where few rows use what is widened, it should stay in the first-level cache.
  std::int64_t group_columns() const { return method_ != Method::widened ? 256 : rows_.count() <= 24 ? 16 : 64; }

  double work() const {
    const std::int64_t vectors = weights_.count() * padded_depth() * (width() / routines_.lanes);
    return static_cast<double>(vectors) * static_cast<double>(rows_.count() + 1) + epilogue_.work();
  }

  float* staged_row(Memory memory, std::int64_t row) const { return staged_.floats(memory) + row * 2 * padded_depth(); }

  RoundedRow rounded_row(Memory memory, std::int64_t row) const {
    float* start = staged_row(memory, row) + padded_depth();
    return {reinterpret_cast<std::int16_t*>(start), start + padded_depth() / 2};
  }

  void stage_rows(Memory memory) const {
    for (std::int64_t row = 0; row < rows_.count(); ++row) {
      float* staged = staged_row(memory, row);
      std::fill(std::copy_n(x_.floats(memory) + rows_.offset(row), packing_.depth, staged), staged + padded_depth(),
                0.0F);
      if (method_ == Method::rounded_rows) routines_.quantised->round_row(staged, packing_, rounded_row(memory, row));
    }
  }

  void compute(Memory memory, const Share& share, const TaskGrid::Task& task) const {
    const Tile sums{sums_.of(memory, share), task.panels * width()};
    const std::int64_t left = task.first_panel * width();
    const Block block{task.top, left, {task.rows, std::min(sums.stride, epilogue_.extent().columns - left)}};
    epilogue_.produce(memory, block, sums, [&](const Finish& finish) {
      if (method_ == Method::widened) {
        multiply_widened(memory, task, block.extent, widened_.of(memory, share), sums, finish);
      } else {
        multiply_rows(memory, task, sums);
        routines_.finish({sums.data, sums.stride}, block.extent, finish, 0, 0);
      }
    });
  }

  void multiply_rows(Memory memory, const TaskGrid::Task& task, Tile sums) const {
    for (std::int64_t number = 0; number < task.panels; ++number) {
      const PackedPanel panel = weights_.panel(task.first_panel + number);
      for (std::int64_t row = 0; row < task.rows; ++row) {
        float* results = sums.data + row * sums.stride + number * width();
        if (method_ == Method::rows) {
          routines_.quantised->multiply_row(staged_row(memory, task.top + row), panel, results);
        } else {
          routines_.quantised->multiply_rounded_row(rounded_row(memory, task.top + row), panel, results);
        }
      }
    }
  }

  void multiply_widened(Memory memory, const TaskGrid::Task& task, Extent extent, float* widened, Tile sums,
                        const Finish& finish) const {
    std::array<std::int64_t, max_block_rows> row_offsets;
    rows_.list(task.top, std::span(row_offsets).first(task.rows));
    const std::int64_t depth = packing_.depth;
    const std::int64_t chunk = round_up(ceil_div(depth, ceil_div(depth, max_chunk_depth)), Packing::block_unit);
    for (std::int64_t k = 0; k < depth; k += chunk) {
      const std::int64_t steps = std::min(chunk, depth - k);
      for (std::int64_t number = 0; number < task.panels; ++number) {
        routines_.quantised->widen_panel(weights_.panel(task.first_panel + number), k,
                                         round_up(steps, Packing::block_unit), widened + number * chunk * width());
      }
      const bool is_last = k + steps == depth;
      routines_.multiply({.extent = is_last ? extent : Extent{extent.rows, sums.stride},
                          .left = x_.floats(memory) + k,
                          .row_offsets = row_offsets.data(),
                          .depth_offsets = depth_offsets_.data(),
                          .depth = steps,
                          .partial = {k > 0 ? sums.data : nullptr, sums.stride},
                          .finish = is_last ? finish : Finish{sums},
                          .panels = widened,
                          .panel_width = width(),
                          .panel_stride = chunk * width(),
                          .next_panels = widened});
    }
  }

  const Routines& routines_;
  Packing packing_;
  PackedWeights weights_;
  Operand x_;
  Positions rows_;
  Method method_;
  Epilogue epilogue_;
  Team team_;
  TaskGrid grid_;
  Scratch sums_;
  Scratch widened_;
  std::array<std::int32_t, max_chunk_depth> depth_offsets_{};
  /// For each row, its floats in whole blocks, and then a RoundedRow.
  Operand staged_;
};

class DequantiseKernel final : public Kernel {
 public:
  explicit DequantiseKernel(Request& request)
      : packing_(request.anchor_as<Dequantise>()->packing),
        epilogue_(Assignment::of(request, request.output(all_axes(request.result().rank()))), *request.target.routines),
        team_(request.target.threads, 4 * static_cast<double>(element_count(request.result().shape()))),
        row_(request, team_, packing_.depth) {
    for (const Value x : request.anchor->inputs()) {
      const DataType element = tensors_.empty() ? DataType::uint8 : DataType::float32;
      tensors_.push_back(request.input_as(x, Layout::dense({element, x.shape()})));
    }
  }

  std::string implementation() const override { return "dequantise"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, epilogue_.extent().rows, [&](Share share) {
      float* numbers = row_.of(memory, share);
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        const auto parameters = [&](std::size_t i) {
          return i < tensors_.size() ? tensors_[i].floats(memory) + row * packing_.blocks() : nullptr;
        };
        packing_.widen(reinterpret_cast<const std::uint8_t*>(tensors_[0].bytes(memory, row * packing_.row_bytes())),
                       parameters(1), parameters(2), numbers);
        epilogue_.store(memory, {row, 0, {1, packing_.depth}}, {numbers, 0});
      }
    });
  }

 private:
  Packing packing_;
  Epilogue epilogue_;
  Team team_;
  Scratch row_;
  std::vector<Operand> tensors_;
};

}  // namespace

KernelPtr packed_kernel(Request& request) {
  if (request.anchor_as<Dequantise>() != nullptr) return std::make_unique<DequantiseKernel>(request);
  if (request.anchor == nullptr || !has_packed_weights(*request.anchor)) return nullptr;
  return std::make_unique<PackedKernel>(request);
}

}  // namespace inferfuse::cpu
