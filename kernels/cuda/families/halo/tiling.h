// The ways to cut a convolution up for the halo kernel, and a model of how long each takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/operators/window.h"
#include "kernels/cuda/target.h"

namespace inferfuse::cuda::halo {

/// One spatial axis. window.cuh explains phases and sites.
struct Extent {
  std::int64_t output = 1;
  WindowAxis window;
  bool transposed = false;

  std::int64_t phases() const { return transposed ? window.stride : 1; }
  std::int64_t stride() const { return transposed ? 1 : window.stride; }
  std::int64_t sites() const { return ceil_div(output, phases()); }
  /// Of the phase that has the most.
  std::int64_t taps() const { return ceil_div(window.size, phases()); }
  std::int64_t span() const { return (taps() - 1) * window.dilation + 1; }
};

/// The sizes that may vary are those of a bucket, to choose tiles by.
struct Workload {
  std::int64_t images;
  Extent z, y, x;
  std::int64_t groups;
  /// Both are those of one group.
  std::int64_t channels;
  std::int64_t filters;
  /// Whether the images have one axis, so that a strip is a line.
  bool is_line;
  /// Of the input and the weights.
  std::int64_t element_bytes = 2;
  /// What a result takes in a staging area; 0 if it cannot pass through one.
  std::int64_t staged_bytes = 2;
  /// The epilogue's instructions.
  double cost_per_result = 4;
  /// The channels in each group of a norm whose statistics the kernel takes; 0 if it takes none.
  std::int64_t norm_channels = 0;
  /// The images, if the blocks divide them among themselves so that none has tiles of two.
  std::int64_t images_apart = 1;
  /// Whether the kernel takes sizes as arguments.
  bool is_bucket = false;

  std::int64_t pixel_bytes() const { return channels * element_bytes; }
  std::int64_t strip_width() const { return is_line ? 64 : 8; }
  std::int64_t strip_height() const { return 64 / strip_width(); }
  std::int64_t phases() const { return z.phases() * y.phases() * x.phases(); }
};

/// kernel.cuh explains the terms.
struct Tiling {
  std::int64_t width;
  std::int64_t height;
  std::int64_t columns;
  std::int64_t chunk_bytes;
  std::int64_t warpgroups;
  std::int64_t teams;
  bool resident;
  /// Blocks per multiprocessor. Room for a second lets the next kernel load its weights early.
  std::int64_t occupancy;

  // These follow from the above.
  bool staged = false;
  std::int64_t patch_stages = 0;
  std::int64_t weight_stages = 0;
  std::int64_t shared_bytes = 0;
  double cycles = 0;

  std::int64_t threads() const;
  std::int64_t chunks(const Workload& work) const { return ceil_div(work.pixel_bytes(), chunk_bytes); }
  std::int64_t chunk_channels(const Workload& work) const { return chunk_bytes / work.element_bytes; }
  std::int64_t comb_width(const Workload& work) const { return width + (work.x.span() - 1) / work.x.stride(); }
  std::int64_t patch_height(const Workload& work) const { return (height - 1) * work.y.stride() + work.y.span(); }
  /// `places` counts the tiles that have the same filters and phase.
  Size blocks(const Workload& work, const Size& places, const Target& target) const;
  std::string name(const Workload& work) const;
};

/// Whether any tiling fits the GPU.
bool can_tile(const Workload& work, const Target& target);
/// Up to `count` tilings that are worth timing, the most promising first.
std::vector<Tiling> promising_tilings(const Workload& work, const Target& target, std::int64_t count);

}  // namespace inferfuse::cuda::halo
