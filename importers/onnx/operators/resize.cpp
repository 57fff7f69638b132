// Resize works one axis at a time, as a Resample with constant tables.

#include <algorithm>
#include <cmath>

#include "graph/operators/resample.h"
#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"

namespace inferfuse::importer {
namespace {

struct AxisResize {
  std::int64_t axis = 0;
  std::int64_t input = 0;
  std::int64_t output = 0;
  /// The output's length before it is rounded. Over `input`, this is the scale.
  double length = 0;
  /// The region to crop, as fractions of the input.
  double start = 0;
  double end = 1;
  /// Absent if the node gives sizes.
  std::optional<float> given_scale;

  double scale() const { return length / static_cast<double>(input); }

  /// `x` over the scale. Its rounding decides ties, so the float nearest to 1/3 must make 3 of 1, and sizes be exact.
  double unscale(double x) const {
    return given_scale ? static_cast<float>(x) / *given_scale : x * static_cast<double>(input) / length;
  }
};

/// Where in the input the output's element `index` lies.
double source_position(const AxisResize& resize, std::string_view transform, std::int64_t index) {
  const auto x = static_cast<double>(index);
  const auto input = static_cast<double>(resize.input);
  const auto output = static_cast<double>(resize.output);
  const double half_pixel = resize.unscale(x + 0.5) - 0.5;
  if (transform == "asymmetric") return resize.unscale(x);
  if (transform == "tf_half_pixel_for_nn") return half_pixel + 0.5;
  if (transform == "pytorch_half_pixel") return output > 1 ? half_pixel : 0;
  if (transform == "half_pixel_symmetric") return half_pixel + input / 2 * (1 - output / resize.length);
  if (transform == "align_corners") return output > 1 ? x * (input - 1) / (output - 1) : 0;
  if (transform == "tf_crop_and_resize") {
    if (output <= 1) return (resize.start + resize.end) * (input - 1) / 2;
    return resize.start * (input - 1) + x * (resize.end - resize.start) * (input - 1) / (output - 1);
  }
  return half_pixel;
}

std::int64_t clamp_index(double position, std::int64_t extent) {
  return std::clamp<std::int64_t>(convert<std::int64_t>(position), 0, extent - 1);
}

Value resample_nearest(const Call& call, Value x, const AxisResize& resize, const std::vector<double>& sources) {
  const char* const before_opset_11 = resize.scale() < 1 ? "ceil" : "floor";
  const std::string mode = call.text("nearest_mode", call.opset() < 11 ? before_opset_11 : "round_prefer_floor");
  Shape indices;
  for (const double source : sources) {
    const double nearest = mode == "floor"               ? std::floor(source)
                           : mode == "ceil"              ? std::ceil(source)
                           : mode == "round_prefer_ceil" ? std::floor(source + 0.5)
                                                         : std::ceil(source - 0.5);
    indices.push_back(clamp_index(nearest, resize.input));
  }
  return pick(x, resize.axis, indices);
}

/// Keys' cubic convolution kernel.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

struct Tap {
  std::int64_t index;
  double weight;
};
using Taps = std::vector<Tap>;

/// Each position's weights are scaled to add up to 1. One with fewer taps than `width` shares its last weight out among
/// copies of that tap, since a weight of zero would make a NaN of an infinity.
TapTable tabulate(Value x, std::int64_t axis, const std::vector<Taps>& rows, std::size_t width) {
  Shape indices;
  std::vector<double> weights;
  for (const Taps& row : rows) {
    double total = 0;
    for (const Tap& tap : row) total += tap.weight;
    for (std::size_t i = 0; i < width; ++i) {
      const Tap& tap = row[std::min(i, row.size() - 1)];
      indices.push_back(tap.index);
      weights.push_back(tap.weight / total / static_cast<double>(i + 1 < row.size() ? 1 : width + 1 - row.size()));
    }
  }
  const Shape shape{std::ssize(rows), static_cast<std::int64_t>(width)};
  const DataType type = x.element() == DataType::float64 ? DataType::float64 : DataType::float32;
  TapTable table{axis, constant(x.graph(), make_integers(shape, indices).cast(DataType::int32))};
  if (width > 1) table.weights = constant(x.graph(), make_tensor(type, shape, weights));
  return table;
}

Value resample_smoothly(const Call& call, Value x, const AxisResize& resize, const std::vector<double>& sources) {
  const bool cubic = call.text("mode") == "cubic";
  const bool exclude_outside = call.flag("exclude_outside");
  const double a = call.real("cubic_coeff_a", -0.75F);
  // Antialiasing stretches the kernel over all the input that one output covers.
  const double stretch = call.flag("antialias") ? std::max(1 / resize.scale(), 1.0) : 1;
  const auto reach = convert<std::int64_t>(std::ceil((cubic ? 2 : 1) * stretch));
  check_table_size({2, reach, resize.output});
  check_trip_count(reach);

  std::vector<Taps> rows;
  std::size_t width = 0;
  for (const double source : sources) {
    Taps& row = rows.emplace_back();
    for (std::int64_t tap = 0; tap < 2 * reach; ++tap) {
      const double at = std::floor(source) + static_cast<double>(tap + 1 - reach);
      const double distance = std::abs(at - source) / stretch;
      const double weight = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      const bool excluded = exclude_outside && (at < 0 || at >= static_cast<double>(resize.input));
      if (weight != 0 && !excluded) row.push_back({clamp_index(at, resize.input), weight});
    }
    if (row.empty()) row.push_back({clamp_index(source, resize.input), 1});
    width = std::max(width, row.size());
  }
  return resample(x, {tabulate(x, resize.axis, rows, width)});
}

std::vector<double> read_reals(Call& call, std::optional<Value> value) {
  return value ? to_doubles(call.read(*value)) : std::vector<double>();
}

void apply_scales(std::vector<AxisResize>& resizes, const std::vector<double>& scales) {
  if (scales.size() != resizes.size()) invalid("it needs {} scales or sizes", resizes.size());
  for (std::size_t index = 0; index < resizes.size(); ++index) {
    AxisResize& resize = resizes[index];
    if (!std::isfinite(scales[index]) || scales[index] <= 0) invalid("a scale must be positive");
    // In float32, as ONNX infers shapes: 10 times the float nearest to 0.7 is then 7, and not just below.
    resize.length = resize.given_scale.emplace(static_cast<float>(scales[index])) * static_cast<float>(resize.input);
    resize.output = convert<std::int64_t>(resize.length);
  }
}

void apply_sizes(std::vector<AxisResize>& resizes, const Shape& sizes, std::string_view policy) {
  if (sizes.size() != resizes.size()) invalid("it needs {} scales or sizes", resizes.size());
  for (std::size_t index = 0; index < resizes.size(); ++index) {
    resizes[index].output = sizes[index];
    resizes[index].length = static_cast<double>(sizes[index]);
  }
  if (policy == "stretch") return;
  const auto [least, most] = std::ranges::minmax(resizes, {}, &AxisResize::scale);
  const AxisResize& chosen = policy == "not_larger" ? least : most;
  for (AxisResize& resize : resizes) {
    resize.length = static_cast<double>(resize.input) * chosen.length / static_cast<double>(chosen.input);
    resize.output = convert<std::int64_t>(std::round(resize.length));
  }
}

std::vector<AxisResize> read_resizes(Call& call, bool crops) {
  const Value x = call.input(0);
  std::vector<AxisResize> resizes;
  for (const std::int64_t axis : resolve_axes(call.integers("axes", all_axes(x.rank())), x.rank())) {
    resizes.push_back({axis, x.shape()[axis]});
  }
  const std::vector<double> scales = read_reals(call, call.attribute_or_input("scales", call.opset() < 11 ? 1 : 2));
  const Shape sizes = call.read_integers("sizes", 3).value_or(Shape());
  if (!scales.empty() && !sizes.empty()) invalid("it has both scales and sizes");
  if (sizes.empty()) {
    apply_scales(resizes, scales);
  } else {
    apply_sizes(resizes, sizes, call.text("keep_aspect_ratio_policy", "stretch"));
  }
  if (!crops) return resizes;
  const std::vector<double> region = read_reals(call, expect_shape(call.input(1), {2 * std::ssize(resizes)}, "roi"));
  for (std::size_t index = 0; index < resizes.size(); ++index) {
    resizes[index].start = region[index];
    resizes[index].end = region[resizes.size() + index];
  }
  return resizes;
}

Value lower_resize(Call& call) {
  const std::string transform =
      call.text("coordinate_transformation_mode", call.opset() < 11 ? "asymmetric" : "half_pixel");
  const bool crops = transform == "tf_crop_and_resize";
  const bool nearest = call.text("mode", "nearest") == "nearest";
  const DataType type = call.input(0).element();
  const bool rounds = !nearest && !is_floating(type);
  Value x = rounds ? widen(call.input(0)) : call.input(0);
  std::optional<Value> inside;

  for (const AxisResize& resize : read_resizes(call, crops)) {
    if (resize.output == resize.input && resize.length == static_cast<double>(resize.input) && resize.start == 0 &&
        resize.end == 1)
      continue;
    if (resize.input == 0) invalid("axis {} is empty, so it cannot grow", resize.axis);
    std::vector<double> sources(check_table_size({resize.output}));
    for (std::int64_t index = 0; index < resize.output; ++index)
      sources[index] = source_position(resize, transform, index);
    if (resize.input == 1 && resize.output > 0) {
      Shape shape = x.shape();
      shape[resize.axis] = resize.output;
      x = broadcast(x, shape);
    } else {
      x = (nearest || sources.empty() ? resample_nearest : resample_smoothly)(call, x, resize, sources);
    }
    if (crops) {
      const Value at =
          along(constant(x.graph(), make_tensor(DataType::float32, {resize.output}, sources)), resize.axis, x.rank());
      const Value within = less_equal(0, at) & less_equal(at, resize.input - 1);
      inside = inside ? *inside & within : within;
    }
  }
  if (inside) x = where(*inside, x, call.real("extrapolation_value", 0));
  return rounds ? cast(round(x), type) : x;
}

}  // namespace

OperatorTable resize_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Resize", 4,
       "antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
       "tf_half_pixel_for_nn|tf_crop_and_resize",
       lower_resize},
      {"Upsample", 2, "mode=nearest|linear|bilinear scales", lower_resize, 7},
  });
  return table;
}

}  // namespace inferfuse::importer
