// Convolutions along one axis by Winograd's algorithm. A filter is cut into triples of taps, and each triple takes 6
// multiplications for a patch of 4 outputs instead of 12. Each of those 6 is a plane: a matrix product whose depth is
// the channels of all the triples.
//
// With a dilation of d, a patch's outputs lie d apart, and d patches interleave to make a cycle of 4d adjacent outputs.
// As in two dimensions, a patch whose pixels are too uneven for the transforms is summed directly.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <cmath>

#include "graph/operators/conv.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/families/direct_patch.h"
#include "kernels/cpu/families/winograd_planes.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/winograd.h"

namespace inferfuse::cpu {
namespace {

constexpr int patch_size = 4;
constexpr int planes = patch_size + 2;
/// Below these, the transforms and the larger weights cost more than the saved multiplications.
constexpr std::int64_t min_line_channels = 24;
constexpr std::int64_t min_line_patches = 24;
constexpr std::int64_t max_taps = 45;
constexpr std::int64_t max_line_block_patches = 48;
constexpr std::int64_t max_task_columns = 256;
/// The floats of the weights that are multiplied while as many more are fetched.
constexpr std::int64_t max_part_size = 24 << 10;
/// The floats of the outputs that stay in the first-level cache until their epilogue.
constexpr std::int64_t small_block_size = 4096;

/// How many triples a plane has. The last plane only weighs a triple's last tap, so it leaves out a short one.
std::int64_t triples_in(std::int64_t plane, std::int64_t taps) {
  return plane + 1 < planes ? ceil_div(taps, 3) : taps / 3;
}

/// The planes lie one after another along the depth of `panels`.
void transform_line_weights(const Tensor& tensor, const Panels& panels, float* packed) {
  const Tensor weights = tensor.cast(DataType::float32);
  const std::int64_t channels = weights.shape()[1];
  const std::int64_t taps = weights.shape()[2];
  const std::int64_t depth = triples_in(0, taps) * channels;
  std::fill_n(packed, panels.size(), 0.0F);
  for (std::int64_t panel = 0; panel < panels.count(); ++panel) {
    for (std::int64_t k = 0; k < depth; ++k) {
      const std::int64_t triple = k / channels;
      for (std::int64_t column = 0; column < panels.columns(panel, panel + 1); ++column) {
        const std::int64_t filter = panels.first_column(panel) + column;
        std::array<double, 3> g{};
        std::copy_n(&weights.elements<float>()[(filter * channels + k % channels) * taps + 3 * triple],
                    std::min<std::int64_t>(taps - 3 * triple, 3), g.begin());
        const std::array values = Winograd<patch_size>::filter(g);
        for (int plane = 0; plane < planes && triple < triples_in(plane, taps); ++plane)
          packed[panels.offset(panel, plane * depth + k) + column] = static_cast<float>(values[plane]);
      }
    }
  }
}

class WinogradLineKernel final : public Kernel {
 public:
  WinogradLineKernel(Request& request, const WindowAxis& window)
      : routines_(*request.target.routines),
        window_(window),
        shape_(request.result().shape()),
        cycles_(ceil_div(shape_[2], cycle_length())),
        x_(adjacent_floats(request, request.anchor->input(0), channels_last(3))),
        channels_(x_.layout.shape[1]),
        depth_(triples_in(0, window.size) * channels_),
        panels_(routines_, (planes - 1) * depth_ + triples_in(planes - 1, window.size) * channels_, shape_[1]),
        epilogue_(Epilogue::with_finish(
            Assignment::of(request, request.output(channels_last(3))).transposed(channels_last(3)), routines_)),
        team_(request.target.threads, static_cast<double>(shape_[0] * cycles_ * window.dilation) *
                                          static_cast<double>(ceil_div(panels_.size(), routines_.lanes))),
        direct_(request, patch_size),
        zeros_(channels_) {
    const Constant& weights = *request.anchor->input(1).constant();
    const Digest key = weights.digest().then(fmt::format("winograd line {} {}", routines_.name, channels_));
    weights_.constant = request.weights.find_or_make(key, [&] {
      std::shared_ptr<std::byte> bytes = request.weights.allocate(panels_.size() * std::int64_t{sizeof(float)});
      transform_line_weights(weights.value(), panels_, reinterpret_cast<float*>(bytes.get()));
      return bytes;
    });
    choose_tasks();

    // The extra vector takes what a transform writes past a row, and keeps rows in different sets of the cache.
    matrices_ = WinogradPlanes(
        request, team_, planes, depth_, round_up(depth_, max_lanes) + max_lanes,
        {ceil_div(cycles_, blocks_) * window.dilation, panels_.max_width(ceil_div(panels_.count(), groups_))});
    run_cycles_ = ceil_div(small_block_size, cycle_length() * matrices_.width());
    gathered_ = Scratch(request, team_, (window.size + patch_size - 1) * channels_);
    outputs_ = Scratch(request, team_, run_cycles_ * cycle_length() * matrices_.width());
  }

  std::string implementation() const override {
    return fmt::format("winograd line {} {}x{}", routines_.name, matrices_.rows(), matrices_.width());
  }

  void run(Memory memory, Crew& crew) const override {
    std::atomic<bool> lacks_memory = false;
    team_.split(crew, shape_[0] * blocks_ * groups_, [&](Share share) {
      Uneven uneven;
      for (std::int64_t number = share.begin; number < share.end; ++number) {
        const Task task = task_at(number);
        if (number == share.begin || number % groups_ == 0) uneven = transform_inputs(memory, share, task);
        if (uneven.any() && !direct_.prepare()) {
          lacks_memory = true;
          return;
        }
        multiply(memory, share, task, task_at(number + 1).panels);
        transform_outputs(memory, share, task, uneven);
      }
    });
    if (lacks_memory) throw std::bad_alloc();
  }

 private:
  /// A block of whole cycles of one sample, times a group of panels. Its rows are the cycles' patches.
  struct Task {
    std::int64_t sample;
    std::int64_t first_output;
    std::int64_t rows;
    Panels::Part panels;
  };

  /// The rows that must be summed directly.
  using Uneven = std::bitset<max_line_block_patches>;
  using Pixels = std::array<const float*, max_taps + patch_size - 1>;

  std::int64_t cycle_length() const { return patch_size * window_.dilation; }

  void choose_tasks() {
    blocks_ = ceil_div(cycles_, max_line_block_patches / window_.dilation);
    groups_ = ceil_div(panels_.count(), max_task_columns / routines_.panel_columns);
    // Each block reads all the weights, so threads rather share out the panels if the blocks are few.
    const auto is_balanced = [&] {
      const std::int64_t tasks = shape_[0] * blocks_ * groups_;
      return 16 * tasks >= 15 * round_up(tasks, team_.size());
    };
    while (!is_balanced()) {
      if (cycles_ / (blocks_ + 1) * window_.dilation >= min_line_patches) {
        ++blocks_;
      } else if (groups_ < panels_.count()) {
        ++groups_;
      } else {
        break;
      }
    }
    team_.limit_pieces(shape_[0] * blocks_ / team_.size());
  }

  Task task_at(std::int64_t number) const {
    const std::int64_t group = number % groups_;
    const std::int64_t block = number / groups_ % blocks_;
    const std::int64_t first_cycle = cycles_ * block / blocks_;
    return {number / groups_ / blocks_,
            first_cycle * cycle_length(),
            (cycles_ * (block + 1) / blocks_ - first_cycle) * window_.dilation,
            {weights_.floats({}), panels_.count() * group / groups_, panels_.count() * (group + 1) / groups_}};
  }

  /// How far a row's first output lies from that of its cycle's or its task's first row.
  std::int64_t output_of(std::int64_t row) const {
    return row / window_.dilation * cycle_length() + row % window_.dilation;
  }

  /// Past the last window, a short triple reads zeros.
  Pixels pixels_under(Memory memory, const Task& task, std::int64_t row) const {
    const Layout& x = x_.layout;
    const float* line = x_.floats(memory) + task.sample * x.strides[0];
    std::int64_t position = task.first_output + output_of(row) - window_.pad_before;
    Pixels pixels;
    for (std::int64_t i = 0; i < 3 * triples_in(0, window_.size) + 3; ++i, position += window_.dilation) {
      const bool inside = i < window_.size + patch_size - 1 && position >= 0 && position < x.shape[2];
      pixels[i] = inside ? line + position * x.strides[2] : zeros_.data();
    }
    return pixels;
  }

  Uneven transform_inputs(Memory memory, const Share& share, const Task& task) const {
    Uneven uneven;
    for (std::int64_t row = 0; row < task.rows; ++row) {
      const LineEnergies energies = routines_.winograd_line_input(pixels_under(memory, task, row).data(), window_.size,
                                                                  channels_, matrices_.inputs(memory, share, row));
      uneven[row] = !std::isfinite(energies.whole) ||
                    std::ranges::any_of(energies.parts, [&](float part) { return dwarfs(energies.whole, part); });
    }
    return uneven;
  }

  /// Takes a plane's panels a few at a time, while its inputs stay in the cache.
  void multiply(Memory memory, const Share& share, const Task& task, const Panels::Part& next_task) const {
    const Panels::Part& group = task.panels;
    const std::int64_t step = std::max<std::int64_t>(max_part_size / depth_ / routines_.panel_columns, 1);
    const auto part_at = [&](std::int64_t plane, std::int64_t first) {
      return Panels::Part{group.packed, first, std::min(first + step, group.last), plane * depth_};
    };
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      const std::int64_t depth = triples_in(plane, window_.size) * channels_;
      PanelProduct product = matrices_.product(memory, share, plane, task.rows, depth);
      float* const products = product.finish.output.data;
      if (depth == 0) {
        std::fill_n(products, task.rows * matrices_.width(), 0.0F);
        continue;
      }
      const bool is_last = (plane + 1) * depth_ >= panels_.depth();
      const Panels::Part next_plane = is_last ? next_task : part_at(plane + 1, group.first);
      for (std::int64_t first = group.first; first < group.last; first += step) {
        product.finish.output.data = products + panels_.columns(group.first, first);
        panels_.multiply(product, part_at(plane, first),
                         first + step < group.last ? part_at(plane, first + step) : next_plane);
      }
    }
  }

  void transform_outputs(Memory memory, const Share& share, const Task& task, Uneven uneven) const {
    const std::int64_t columns = panels_.columns(task.panels.first, task.panels.last);
    const Tile outputs{outputs_.of(memory, share), matrices_.width()};
    const std::int64_t run = run_cycles_ * window_.dilation;
    for (std::int64_t top = 0; top < task.rows; top += run) {
      const std::int64_t bottom = std::min(top + run, task.rows);
      for (std::int64_t row = top; row < bottom; ++row) {
        const Tile line{outputs.data + output_of(row - top) * matrices_.width(), window_.dilation * matrices_.width()};
        if (uneven[row]) {
          direct_.convolve(pixels_under(memory, task, row).data(), gathered_.of(memory, share), task.panels, line, 0);
        } else {
          routines_.winograd_line_output(matrices_.products(memory, share, row), columns, line);
        }
      }
      const std::int64_t first = task.first_output + top * patch_size;
      const Extent extent{std::min((bottom - top) * patch_size, shape_[2] - first), columns};
      const Block block{task.sample * shape_[2] + first, panels_.first_column(task.panels.first), extent};
      epilogue_.produce(memory, block, outputs, [&](const Finish& finish) {
        routines_.finish({outputs.data, outputs.stride}, extent, finish, 0, 0);
      });
    }
  }

  const Routines& routines_;
  WindowAxis window_;
  Shape shape_;
  /// In one sample.
  std::int64_t cycles_;
  Operand x_;
  std::int64_t channels_;
  /// Of every plane but the last.
  std::int64_t depth_;
  Panels panels_;
  Epilogue epilogue_;
  Team team_;
  DirectPatch direct_;
  std::vector<float> zeros_;
  Operand weights_;
  /// In one sample.
  std::int64_t blocks_ = 1;
  std::int64_t groups_ = 1;
  /// The cycles that are transformed back before they go to the epilogue.
  std::int64_t run_cycles_;
  WinogradPlanes matrices_;
  Scratch gathered_;
  Scratch outputs_;
};

}  // namespace

KernelPtr winograd_line_kernel(Request& request) {
  const auto* conv = request.anchor_as<Conv>();
  if (conv == nullptr || conv->quantised || conv->groups != 1 || conv->window.size() != 1 || request.target.exact)
    return nullptr;
  const WindowAxis& window = conv->window[0];
  const Value weights = request.anchor->input(1);
  if (window.size < 2 || window.size > max_taps || window.stride != 1 || window.dilation > max_line_block_patches ||
      weights.constant() == nullptr || !computes_as_float(weights.element()) ||
      std::min(weights.shape()[0], weights.shape()[1]) < min_line_channels)
    return nullptr;
  // A last cycle is computed whole, so it must be a small part of the line.
  if (request.result().shape()[2] < patch_size * std::max(min_line_patches, 4 * window.dilation)) return nullptr;
  return std::make_unique<WinogradLineKernel>(request, window);
}

}  // namespace inferfuse::cpu
