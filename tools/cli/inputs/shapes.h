#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inferfuse/model.h"

namespace inferfuse::cli {

/// Reads "1x3x224x224" or "1,3,224,224". Brackets around it are allowed, and "[]" is a scalar's shape.
Shape parse_shape(std::string_view text);

/// Whether `shape` has the input's rank and its fixed sizes.
bool fits(const Shape& shape, const TensorInfo& input);

/// The inputs with the sizes that each "[NAME=]SHAPE" gives them. A named dimension takes its size in all inputs.
std::vector<TensorInfo> apply_shape_flags(std::span<const TensorInfo> declared, std::span<const std::string> flags);

/// The inputs with these shapes, or as declared if the shapes are not theirs.
std::vector<TensorInfo> with_shapes(std::span<const TensorInfo> declared, std::span<const Shape> shapes);
/// Throws if an input looks like images whose size is free. The time for a single pixel would only mislead.
void require_image_sizes(std::span<const TensorInfo> inputs);

/// Whether a flag has a range, "LEAST..MOST" or "LEAST..MOST:STEP", in place of a size.
bool has_range(std::string_view flag);
/// As apply_shape_flags, for flags that may have ranges. A dimension that stays free is 1.
std::vector<ShapeRange> parse_range_flags(std::span<const TensorInfo> declared, std::span<const std::string> flags);

}  // namespace inferfuse::cli
