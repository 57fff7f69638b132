// 3x3 convolutions by Winograd's algorithm: 36 multiplications for each 4x4 outputs instead of 144, or 16 for each 2x2
// instead of 36. Each of those 36 or 16 is a plane: a matrix product of patches by channels and channels by filters.
//
// The transforms mix all pixels under a patch, and rely on cancelling to part them again. That fails for a NaN, an
// infinity or a value that dwarfs its neighbours, so a patch that has one is summed directly.

#include "kernels/cpu/winograd.h"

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

namespace inferfuse::cpu {
namespace {

/// Below these, the transforms and the larger weights cost more than the saved multiplications.
constexpr std::int64_t min_channels = 8;
constexpr std::int64_t min_patches = 36;
/// The floats of transformed inputs that stay in the second-level cache while the weights go by.
constexpr std::int64_t max_block_size = 56 << 10;
constexpr std::int64_t max_planes = 36;
constexpr std::int64_t max_block_patches = 60;

/// The planes lie one after another along the depth of `panels`.
template <int Size>
std::shared_ptr<std::byte> transform_weights(const Tensor& tensor, const Panels& panels, WeightStore& store) {
  constexpr int side = Size + 2;
  const Tensor weights = tensor.cast(DataType::float32);
  const std::int64_t channels = weights.shape()[1];
  std::shared_ptr<std::byte> bytes = store.allocate(panels.size() * std::int64_t{sizeof(float)});
  auto* packed = reinterpret_cast<float*>(bytes.get());
  std::fill_n(packed, panels.size(), 0.0F);
  for (std::int64_t panel = 0; panel < panels.count(); ++panel) {
    for (std::int64_t k = 0; k < channels; ++k) {
      for (std::int64_t column = 0; column < panels.columns(panel, panel + 1); ++column) {
        const float* g = &weights.elements<float>()[((panels.first_column(panel) + column) * channels + k) * 9];
        const auto line = [&](int y) { return Winograd<Size>::filter({g[3 * y], g[3 * y + 1], g[3 * y + 2]}); };
        const std::array lines{line(0), line(1), line(2)};
        for (int x = 0; x < side; ++x) {
          const std::array values = Winograd<Size>::filter({lines[0][x], lines[1][x], lines[2][x]});
          for (int y = 0; y < side; ++y) {
            packed[panels.offset(panel, (side * y + x) * channels + k) + column] = static_cast<float>(values[y]);
          }
        }
      }
    }
  }
  return bytes;
}

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(Request& request, Window window, int size)
      : routines_(*request.target.routines),
        window_(std::move(window)),
        size_(size),
        planes_((size + 2) * (size + 2)),
        shape_(request.result().shape()),
        down_(ceil_div(shape_[2], size)),
        across_(ceil_div(shape_[3], size)),
        patches_(shape_[0] * down_ * across_),
        x_(adjacent_floats(request, request.anchor->input(0), channels_last(4))),
        channels_(x_.layout.shape[1]),
        panels_(routines_, planes_ * channels_, shape_[1]),
        epilogue_(Epilogue::with_finish(
            Assignment::of(request, request.output(channels_last(4))).transposed(channels_last(4)), routines_)),
        team_(request.target.threads, static_cast<double>(patches_ * ceil_div(panels_.size(), routines_.lanes))),
        direct_(request, size),
        zeros_(channels_) {
    const Constant& weights = *request.anchor->input(1).constant();
    const Digest key = weights.digest().then(fmt::format("winograd {} {}", size, routines_.name));
    weights_.constant = request.weights.find_or_make(key, [&] {
      return (size == 2 ? transform_weights<2> : transform_weights<4>)(weights.value(), panels_, request.weights);
    });
    choose_tasks();
    team_.limit_pieces(blocks_ / team_.size());

    matrices_ = WinogradPlanes(request, team_, planes_, channels_, round_up(channels_, routines_.lanes),
                               {ceil_div(patches_, blocks_), panels_.max_width(ceil_div(panels_.count(), groups_))});
    gathered_ = Scratch(request, team_, planes_ * channels_);
    outputs_ = Scratch(request, team_, max_run * size * size * matrices_.width());
  }

  std::string implementation() const override {
    return fmt::format("winograd F({}) {} {}x{}", size_, routines_.name, matrices_.rows(), matrices_.width());
  }

  void run(Memory memory, Crew& crew) const override {
    std::atomic<bool> lacks_memory = false;
    team_.split(crew, blocks_ * groups_, [&](Share share) {
      Uneven uneven;
      for (std::int64_t task = share.begin; task < share.end; ++task) {
        const std::int64_t block = task / groups_;
        const Patches patches{patches_ * block / blocks_, patches_ * (block + 1) / blocks_};
        if (task == share.begin || task % groups_ == 0) uneven = transform_inputs(memory, share, patches);
        if (uneven.any() && !direct_.prepare()) {
          lacks_memory = true;
          return;
        }
        multiply(memory, share, patches, task);
        transform_outputs(memory, share, patches, group_of(task), uneven);
      }
    });
    if (lacks_memory) throw std::bad_alloc();
  }

 private:
  /// The most patches, side by side, that are transformed back before their lines go to the epilogue.
  static constexpr std::int64_t max_run = 8;

  struct Patches {
    std::int64_t begin;
    std::int64_t end;
  };

  /// The patches of a block that must be summed directly.
  using Uneven = std::bitset<max_block_patches>;
  using Pixels = std::array<const float*, max_planes>;

  /// A task is a block of patches times a group of panels.
  void choose_tasks() {
    // Each block reads all the weights, so it must be large where they come from memory.
    constexpr std::int64_t cached_weights = 256 << 10;
    const std::int64_t min_rows = panels_.size() > cached_weights ? 54 : 24;
    blocks_ = ceil_div(patches_,
                       std::clamp<std::int64_t>(max_block_size / panels_.depth() / 6 * 6, min_rows, max_block_patches));
    groups_ = ceil_div(panels_.count(), std::max<std::int64_t>(32 / routines_.panel_columns, 1));
    const std::int64_t tasks = blocks_ * groups_;
    if (tasks < 16 * team_.size() && tasks % team_.size() != 0) {
      blocks_ = std::max(blocks_, std::min(round_up(blocks_, team_.size()), patches_ / 6));
    }
  }

  Panels::Part group_of(std::int64_t task) const {
    const std::int64_t group = task % groups_;
    return {weights_.floats({}), panels_.count() * group / groups_, panels_.count() * (group + 1) / groups_};
  }

  Pixels pixels_under(Memory memory, std::int64_t patch) const {
    const Layout& x = x_.layout;
    const float* image = x_.floats(memory) + patch / (down_ * across_) * x.strides[0];
    const std::int64_t top = patch / across_ % down_ * size_ - window_[0].pad_before;
    const std::int64_t left = patch % across_ * size_ - window_[1].pad_before;
    Pixels pixels;
    const float** pixel = pixels.data();
    for (std::int64_t row = top; row < top + size_ + 2; ++row) {
      for (std::int64_t column = left; column < left + size_ + 2; ++column) {
        const bool inside = row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3];
        *pixel++ = inside ? image + row * x.strides[2] + column * x.strides[3] : zeros_.data();
      }
    }
    return pixels;
  }

  /// Every output's window has one of the four middle pixels, so the weakest of those bounds the scale of them all.
  bool is_even(const PatchEnergies& energies, const Pixels& pixels) const {
    if (!std::isfinite(energies.whole)) return false;
    for (int y = size_ / 2; y < size_ / 2 + 2; ++y) {
      for (int x = size_ / 2; x < size_ / 2 + 2; ++x) {
        // Padding says nothing of the scale.
        if (dwarfs(energies.whole, energies.middle[y % 2 * 2 + x % 2]) && pixels[y * (size_ + 2) + x] != zeros_.data())
          return false;
      }
    }
    // A patch at the rim may have nothing but padding in its middle.
    return !dwarfs(energies.whole, 0) || std::ranges::max(energies.middle) > 0;
  }

  Uneven transform_inputs(Memory memory, const Share& share, Patches patches) const {
    Uneven uneven;
    for (std::int64_t row = 0; row < patches.end - patches.begin; ++row) {
      const Pixels pixels = pixels_under(memory, patches.begin + row);
      const Tile planes = matrices_.inputs(memory, share, row);
      if (!is_even(routines_.winograd_input(size_, pixels.data(), channels_, planes), pixels)) uneven[row] = true;
    }
    return uneven;
  }

  void multiply(Memory memory, const Share& share, Patches patches, std::int64_t task) const {
    Panels::Part next = group_of(task);
    for (std::int64_t plane = 0; plane < planes_; ++plane) {
      const Panels::Part part = next;
      next.k += channels_;
      panels_.multiply(matrices_.product(memory, share, plane, patches.end - patches.begin, channels_), part,
                       plane + 1 < planes_ ? next : group_of(task + 1));
    }
  }

  void transform_outputs(Memory memory, const Share& share, Patches patches, const Panels::Part& group,
                         Uneven uneven) const {
    const std::int64_t columns = panels_.columns(group.first, group.last);
    const std::int64_t line_stride = max_run * size_ * matrices_.width();
    float* outputs = outputs_.of(memory, share);
    for (std::int64_t patch = patches.begin; patch < patches.end;) {
      const std::int64_t run = std::min({max_run, patches.end - patch, across_ - patch % across_});
      for (std::int64_t i = 0; i < run; ++i) {
        const Tile line{outputs + i * size_ * matrices_.width(), matrices_.width()};
        if (uneven[patch + i - patches.begin]) {
          direct_.convolve(pixels_under(memory, patch + i).data(), gathered_.of(memory, share), group, line,
                           line_stride);
          continue;
        }
        routines_.winograd_output(size_, matrices_.products(memory, share, patch + i - patches.begin), columns, line,
                                  line_stride);
      }
      const std::int64_t top = patch / across_ % down_ * size_;
      const std::int64_t left = patch % across_ * size_;
      const Extent extent{std::min(run * size_, shape_[3] - left), columns};
      for (std::int64_t y = 0; y < size_ && top + y < shape_[2]; ++y) {
        const std::int64_t pixel = (patch / (down_ * across_) * shape_[2] + top + y) * shape_[3] + left;
        const Tile line{outputs + y * line_stride, matrices_.width()};
        epilogue_.produce(memory, {pixel, panels_.first_column(group.first), extent}, line, [&](const Finish& finish) {
          routines_.finish({line.data, line.stride}, extent, finish, 0, 0);
        });
      }
      patch += run;
    }
  }

  const Routines& routines_;
  Window window_;
  /// The side of a patch of outputs.
  int size_;
  std::int64_t planes_;
  Shape shape_;
  /// Counts of patches.
  std::int64_t down_;
  std::int64_t across_;
  std::int64_t patches_;
  Operand x_;
  std::int64_t channels_;
  Panels panels_;
  Epilogue epilogue_;
  Team team_;
  DirectPatch direct_;
  std::vector<float> zeros_;
  Operand weights_;
  std::int64_t blocks_ = 1;
  std::int64_t groups_ = 1;
  WinogradPlanes matrices_;
  Scratch gathered_;
  Scratch outputs_;
};

}  // namespace

KernelPtr winograd_kernel(Request& request) {
  const auto* conv = request.anchor_as<Conv>();
  if (conv == nullptr || conv->quantised || conv->groups != 1 || conv->window.size() != 2 || request.target.exact)
    return nullptr;
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  const Value weights = request.anchor->input(1);
  if (!std::ranges::all_of(conv->window, is_plain) || weights.constant() == nullptr) return nullptr;
  if (!computes_as_float(weights.element()) || weights.shape()[1] < min_channels) return nullptr;
  const Shape& shape = request.result().shape();
  for (const int size : {4, 2}) {
    const std::int64_t whole_patches = shape[0] * (shape[2] / size) * (shape[3] / size);
    if (whole_patches >= min_patches) return std::make_unique<WinogradKernel>(request, conv->window, size);
  }
  return nullptr;
}

}  // namespace inferfuse::cpu
