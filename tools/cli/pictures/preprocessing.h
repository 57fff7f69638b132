#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse::cli {

enum class ChannelOrder { rgb, bgr };

/// How a picture becomes a tensor: resized, cropped, then (pixel - mean) * scale. With neither `resize` nor `crop`,
/// the picture is stretched to the input's size.
struct Preprocessing {
  /// The length of the shorter side; the longer keeps its proportion.
  std::optional<std::int64_t> resize;
  /// The side of the central square. Without it, a resized picture is cropped to the input's size.
  std::optional<std::int64_t> crop;
  /// One value for all channels, or one for each in the model's order.
  std::vector<double> mean = std::vector(1, 0.0);
  std::vector<double> scale = std::vector(1, 1.0);
  ChannelOrder channel_order = ChannelOrder::rgb;

  bool operator==(const Preprocessing&) const = default;
};

/// Reads a PNG or JPEG as a batch of one. The type, the layout and the number of channels are those of `input`.
Tensor picture_to_input(const std::filesystem::path& file, const TensorInfo& input, const Preprocessing& steps);

}  // namespace inferfuse::cli
