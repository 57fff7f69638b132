#pragma once

#include "graph/operators/sample.h"

namespace inferfuse {

/// RoiAlign. The inputs are images [batch, channels, height, width], regions [n, 4] as left, top, right and bottom, and
/// the number of each region's image, [n], as for Gather. Each region is cut into bins, and each bin pools a grid of
/// linear samples. The result is [n, channels, bins down, bins across].
struct PoolRegions final : Operator {
  struct Settings {
    std::array<std::int64_t, 2> bins{1, 1};
    /// The samples along each side of a bin; 0 for one to each pixel.
    std::int64_t samples = 0;
    /// From the regions' coordinates to pixels.
    float scale = 1;
    /// Whether pixels have their centres at halves. If not, a region is at least one pixel wide.
    bool half_pixel = true;
    /// Whether to take the largest weighted neighbour of any sample, as ONNX's tests do, and not the samples' mean.
    bool maximum = false;
  };

  Settings settings;

  explicit PoolRegions(const Settings& chosen) : settings(chosen) {}

  /// No bin has more samples that are near an axis of this extent.
  Size most_samples(const Size& extent) const { return settings.samples > 0 ? settings.samples : 2 * extent + 8; }

  /// How one bin of a region is sampled along one axis.
  template <class Real>
  struct Side {
    /// Two for each sample that is near the image. The others count as 0.
    std::span<const Tap<Real>> taps;
    /// All its samples.
    Real samples;
  };

  /// Axis 0 goes down. `room` holds two taps for each of most_samples(). Real is float or double.
  template <class Real>
  Side<Real> side_of(const Real* region, int axis, std::int64_t bin, std::int64_t extent, Tap<Real>* room) const;

  std::string_view name() const override { return "pool_regions"; }
  std::string attributes() const override;
  std::vector<SizedType> infer(SizedTypes inputs) const override;
  std::vector<Tensor> evaluate(Tensors inputs) const override;
};

}  // namespace inferfuse
