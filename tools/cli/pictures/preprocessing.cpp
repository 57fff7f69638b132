#include "tools/cli/pictures/preprocessing.h"

#include <algorithm>

#include "tools/cli/files.h"
#include "tools/cli/inputs/conform.h"
#include "tools/cli/log.h"
#include "tools/cli/pictures/decode.h"
#include "tools/cli/pictures/resize.h"
#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

/// What an input's declared shape says about the pictures that it takes.
struct PictureLayout {
  bool batched = true;
  bool channels_first = true;
  std::int64_t channels = 0;
  std::optional<std::int64_t> height;
  std::optional<std::int64_t> width;

  /// The input's size, with `free` for the sides that it leaves open.
  PictureSize size_or(PictureSize free) const { return {height.value_or(free.height), width.value_or(free.width)}; }
};

PictureLayout layout_of(const TensorInfo& input) {
  if (input.shape && (input.shape->size() == 3 || input.shape->size() == 4)) {
    const bool batched = input.shape->size() == 4;
    const std::span<const Dimension> axes = std::span(*input.shape).last(3);
    const std::int64_t first = axes[0].size.value_or(0);
    const std::int64_t last = axes[2].size.value_or(0);
    if (first == 1 || first == 3) return {batched, true, first, axes[1].size, axes[2].size};
    if (last == 1 || last == 3) return {batched, false, last, axes[0].size, axes[1].size};
  }
  reject("input '{}' is {}, but a picture needs NCHW or NHWC with 1 or 3 channels; --shape can fix free dimensions",
         input.name, describe(input));
}

PictureSize with_shorter_side(PictureSize size, std::int64_t side) {
  const std::int64_t shorter = std::min(size.height, size.width);
  return {size.height * side / shorter, size.width * side / shorter};
}

Picture resize_and_crop(const Picture& picture, const PictureLayout& layout, const Preprocessing& steps) {
  if (!steps.resize && !steps.crop) {
    const PictureSize size = layout.size_or(picture.size());
    if (size.width * picture.height() != size.height * picture.width()) {
      note("stretching the picture from {}x{} to {}x{} (--resize keeps its proportions)", picture.width(),
           picture.height(), size.width, size.height);
    }
    return resize(picture, size);
  }
  const Picture resized = steps.resize ? resize(picture, with_shorter_side(picture.size(), *steps.resize)) : picture;
  return crop_centre(resized, steps.crop ? PictureSize{*steps.crop, *steps.crop} : layout.size_or(resized.size()));
}

double for_channel(const std::vector<double>& values, std::int64_t channel, std::int64_t channels) {
  if (values.size() == 1) return values[0];
  if (std::ssize(values) != channels) reject("--mean and --scale take one value for a model that reads grey pictures");
  return values[channel];
}

Tensor normalise(const Picture& picture, const PictureLayout& layout, const Preprocessing& steps) {
  const auto [height, width] = picture.size();
  const std::int64_t channels = picture.channels();
  Shape shape = layout.channels_first ? Shape{channels, height, width} : Shape{height, width, channels};
  if (layout.batched) shape.insert(shape.begin(), 1);
  Tensor tensor(DataType::float64, shape);
  const std::span<double> values = tensor.elements<double>();
  const std::uint8_t* pixels = picture.pixel(0, 0);
  const std::int64_t area = height * width;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const std::int64_t source = steps.channel_order == ChannelOrder::bgr ? channels - 1 - channel : channel;
    const double mean = for_channel(steps.mean, channel, channels);
    const double scale = for_channel(steps.scale, channel, channels);
    for (std::int64_t i = 0; i < area; ++i) {
      values[layout.channels_first ? channel * area + i : i * channels + channel] =
          (pixels[i * channels + source] - mean) * scale;
    }
  }
  return tensor;
}

}  // namespace

Tensor picture_to_input(const std::filesystem::path& file, const TensorInfo& input, const Preprocessing& steps) {
  const std::string bytes = read_file(file);
  Tensor values;
  try {
    const PictureLayout layout = layout_of(input);
    const Picture rgb = decode_picture(bytes);
    values = normalise(resize_and_crop(layout.channels == 1 ? to_grey(rgb) : rgb, layout, steps), layout, steps);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", file.string(), error.what()));
  }
  return conform(values, input, file.string() + " after preprocessing");
}

}  // namespace inferfuse::cli
