#include "kernels/cpu/product_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace inferfuse::cpu {
namespace {

constexpr std::int64_t max_chunk_depth = 384;
constexpr std::int64_t max_block_rows = 204;
/// Blocks are cut at multiples of a register tile's usual height.
constexpr std::int64_t row_grain = 6;
/// The floats in one chunk of a group of panels. It shares the second-level cache with the next and with the left rows.
constexpr std::int64_t max_group_size = 24 << 10;
/// The sums in a block that is to stay in the first-level cache until its epilogue.
constexpr std::int64_t small_block_size = 4096;
/// Where many rows meet a right matrix of no more floats than this, it stays in the cache and the rows do not.
constexpr std::int64_t max_cached_size = 64 << 10;
constexpr std::int64_t many_rows = 2 * max_block_rows;
/// Few rows use each weight once, so the cache sets no limit on their chunks and groups.
constexpr std::int64_t max_streamed_panels = 48;

bool has_few_rows(const LeftMatrices& left) { return left.rows.count() <= PanelProduct::few_rows; }

double work_of(const LeftMatrices& left, const Panels& panels, const Routines& routines) {
  return static_cast<double>(left.batches.count() * left.rows.count()) * static_cast<double>(panels.size()) /
         static_cast<double>(routines.lanes);
}

}  // namespace

Digest key_of(std::string_view packing, const Routines& routines, const RightMatrices& right, const Layout& layout) {
  const Digest kind = right.value.constant()->digest().then(packing).then(routines.name);
  return digest_of(layout, kind.then(std::as_bytes(std::span(&right.matrix_rank, 1))));
}

ProductKernel::ProductKernel(Request& request, LeftMatrices left, const RightMatrices& right, Batching batching,
                             const Axes& order)
    : routines_(*request.target.routines),
      left_(std::move(left)),
      right_layout_(right.view(request.layout_of(right.value))),
      right_batches_(right.batches),
      matrices_(right_layout_, 0, right.matrix_rank),
      right_rows_(right_layout_, right.matrix_rank, right_layout_.rank() - 1),
      panels_(routines_, right_rows_.count(), right_layout_.shape.back()),
      batching_(batching),
      epilogue_(Epilogue::with_finish(Assignment::of(request, request.output(order)).transposed(order), routines_)),
      team_(request.target.threads, work_of(left_, panels_, routines_) + epilogue_.work()) {
  const TensorType packed{DataType::float32, {matrices_.count() * panels_.size()}};
  if (const Constant* constant = right.value.constant()) {
    const Digest key = key_of("panels", routines_, right, right_layout_);
    packed_.constant = request.weights.find_or_make(key, [&] {
      Tensor tensor = constant->value();
      std::shared_ptr<std::byte> bytes = request.weights.allocate(byte_count(packed));
      const std::array memory{tensor.bytes().data()};
      pack({right_layout_, 0}, memory, reinterpret_cast<float*>(bytes.get()),
           {0, 0, matrices_.count() * panels_.count()});
      return bytes;
    });
    release(*constant);
  } else {
    unpacked_ = request.input(right.value).with(right_layout_);
    packed_ = request.workspace(Layout::dense(packed));
  }
  cut_into_chunks();
  choose_tasks();
  sums_ = Scratch(request, team_, max_rows() * panels_.max_width(ceil_div(panels_.count(), groups_)));
}

std::string ProductKernel::implementation() const {
  return fmt::format("product {} {}x{}x{}", routines_.name, max_rows(),
                     panels_.max_width(ceil_div(panels_.count(), groups_)), chunks_.front().depth);
}

void ProductKernel::cut_into_chunks() {
  const std::int64_t depth = left_.depth.count();
  const std::int64_t most = has_few_rows(left_) ? depth : ceil_div(depth, ceil_div(depth, max_chunk_depth));
  // The chunks of a matrix's rows all have the same offsets.
  if (left_.depth.run_length() == depth && left_.depth.run_stride() == 1 && std::in_range<std::int32_t>(most)) {
    offsets_.resize(most);
    std::iota(offsets_.begin(), offsets_.end(), 0);
    for (std::int64_t k = 0; k < depth; k += most) chunks_.push_back({k, k, 0, std::min(most, depth - k)});
    return;
  }
  std::vector<std::int64_t> offsets(depth);
  left_.depth.list(0, offsets);
  offsets_.resize(depth);
  for (std::int64_t k = 0; k < depth;) {
    const std::int64_t first = k;
    const std::int64_t end = std::min(k + most, depth);
    for (; k < end && std::in_range<std::int32_t>(offsets[k] - offsets[first]); ++k)
      offsets_[k] = static_cast<std::int32_t>(offsets[k] - offsets[first]);
    chunks_.push_back({first, offsets[first], first, k - first});
  }
}

void ProductKernel::pack(const Operand& right, Memory memory, float* packed, Share share) const {
  for (std::int64_t number = share.begin; number < share.end; ++number) {
    const std::int64_t matrix = number / panels_.count();
    const StridedTile source{right.bytes(memory, matrices_.offset(matrix)), right.layout.element, 0,
                             right.layout.strides.back()};
    panels_.pack(source, right_rows_, number % panels_.count(), packed + matrix * panels_.size());
  }
}

void ProductKernel::release(const Constant& constant) const {
  // Other types would not keep the bits of a NaN.
  if (constant.type().element != DataType::float32) return;
  constant.release([type = constant.type(), packed = packed_, panels = panels_, matrices = matrices_,
                    rows = right_rows_, stride = right_layout_.strides.back()] {
    Tensor tensor(type.element, type.shape);
    for (std::int64_t matrix = 0; matrix < matrices.count(); ++matrix) {
      std::byte* start = tensor.bytes().data() + matrices.offset(matrix) * size_of(type.element);
      for (std::int64_t panel = 0; panel < panels.count(); ++panel)
        panels.unpack(packed.floats({}) + matrix * panels.size(), panel, rows, {start, type.element, 0, stride});
    }
    return tensor;
  });
}

void ProductKernel::choose_tasks() {
  const std::int64_t rows = left_.rows.count();
  const std::int64_t chunk_depth = std::max<std::int64_t>(chunks_.front().depth, 48);
  const std::int64_t cached_panels = std::max<std::int64_t>(max_group_size / chunk_depth / panels_.width(0), 1);
  groups_ = ceil_div(panels_.count(), has_few_rows(left_) ? max_streamed_panels : cached_panels);
  std::int64_t block_rows = max_block_rows;
  if (groups_ == 1 && chunks_.size() == 1) {
    block_rows = std::clamp(small_block_size / panels_.max_width(panels_.count()), 2 * row_grain, max_block_rows);
  }
  const std::int64_t grains = ceil_div(rows, row_grain);
  blocks_ = ceil_div(grains, block_rows / row_grain);

  // Threads share out the larger matrix. They get equal numbers of tasks, so a few tasks must divide evenly.
  groups_outermost_ = right_layout_.shape.back() > rows;
  const auto is_balanced = [&] {
    const std::int64_t tasks = left_.batches.count() * groups_ * blocks_;
    return 32 * tasks >= 31 * round_up(tasks, team_.size());
  };
  while (!is_balanced() && (groups_ < panels_.count() || blocks_ < grains)) {
    ++(groups_ < panels_.count() && (groups_outermost_ || blocks_ == grains) ? groups_ : blocks_);
  }
}

std::int64_t ProductKernel::max_rows() const {
  return std::min(left_.rows.count(), ceil_div(left_.rows.count(), row_grain * blocks_) * row_grain);
}

ProductKernel::Task ProductKernel::task_at(Memory memory, std::int64_t number) const {
  const std::int64_t batch = number / (blocks_ * groups_);
  const std::int64_t rest = number % (blocks_ * groups_);
  const std::int64_t block = groups_outermost_ ? rest % blocks_ : rest / groups_;
  const std::int64_t group = groups_outermost_ ? rest / blocks_ : rest % groups_;
  const std::int64_t grains = ceil_div(left_.rows.count(), row_grain);
  const std::int64_t top = grains * block / blocks_ * row_grain;
  const std::int64_t bottom = std::min(grains * (block + 1) / blocks_ * row_grain, left_.rows.count());
  const float* packed = packed_.floats(memory) + right_batches_.offset(batch) * panels_.size();
  return {
      batch, top, bottom - top, {packed, panels_.count() * group / groups_, panels_.count() * (group + 1) / groups_}};
}

void ProductKernel::run(Memory memory, Crew& crew) const {
  if (left_.staging) left_.staging->run(memory, crew);
  if (unpacked_) {
    team_.split(crew, matrices_.count() * panels_.count(),
                [&](Share share) { pack(*unpacked_, memory, packed_.floats(memory), share); });
  }
  team_.split(crew, left_.batches.count() * blocks_ * groups_, [&](Share share) {
    Task next = task_at(memory, share.begin);
    for (std::int64_t number = share.begin; number < share.end; ++number) {
      const Task task = next;
      if (number + 1 < share.end) next = task_at(memory, number + 1);
      compute(memory, task, next.panels, sums_.of(memory, share));
    }
  });
}

void ProductKernel::compute(Memory memory, const Task& task, const Panels::Part& next, float* sums) const {
  Panels::Part part = task.panels;
  Block block{task.top, panels_.first_column(part.first), {task.rows, panels_.columns(part.first, part.last)}};
  if (batching_ == Batching::stacked) {
    block.row += task.batch * left_.rows.count();
  } else {
    block.column += task.batch * right_layout_.shape.back();
  }
  std::array<std::int64_t, max_block_rows> row_offsets;
  left_.rows.list(task.top, std::span(row_offsets).first(task.rows));

  const Tile scratch{sums, round_up(block.extent.columns, routines_.lanes)};
  const bool streams_rows = panels_.size() <= max_cached_size && left_.rows.count() >= many_rows;
  const auto multiply = [&](const Chunk& chunk, const Finish& finish) {
    const Panels::Part now = part;
    part.k += chunk.depth;
    panels_.multiply({.extent = block.extent,
                      .left = left_.operand.floats(memory) + left_.batches.offset(task.batch) + chunk.left_offset,
                      .row_offsets = row_offsets.data(),
                      .depth_offsets = &offsets_[chunk.first],
                      .depth = chunk.depth,
                      .partial = {chunk.k > 0 ? scratch.data : nullptr, scratch.stride},
                      .finish = finish,
                      .streamed_row_stride = streams_rows ? left_.rows.run_stride() : 0},
                     now, part.k < panels_.depth() ? part : next);
  };
  for (const Chunk& chunk : std::span(chunks_).first(chunks_.size() - 1)) multiply(chunk, {scratch});
  epilogue_.produce(memory, block, scratch, [&](const Finish& finish) { multiply(chunks_.back(), finish); });
}

}  // namespace inferfuse::cpu
