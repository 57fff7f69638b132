// Resize works one axis at a time, as a Resample whose tables follow from the sizes.

#include <algorithm>
#include <cmath>

#include "graph/operators/resample.h"
#include "graph/tensors/element.h"
#include "graph/tensors/size_trace.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse::importer {
namespace {

/// How one axis is resized, at known sizes.
struct Mapping {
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

/// In float32, as ONNX infers shapes: 10 times the float nearest to 0.7 is then 7, and not just below.
double scaled_length(float scale, std::int64_t input) { return scale * static_cast<float>(input); }

struct AxisResize {
  std::int64_t axis = 0;
  Size input;
  Size output;
  /// Without the sizes. Its length is 0 unless the aspect ratio has settled that.
  Mapping mapping;

  /// `sizes` are the values of `input` and `output`.
  Mapping at(const Shape& sizes) const {
    Mapping result = mapping;
    result.input = sizes[0];
    result.output = sizes[1];
    if (result.length == 0)
      result.length = result.given_scale ? scaled_length(*result.given_scale, sizes[0]) : static_cast<double>(sizes[1]);
    return result;
  }
  Mapping pinned() const { return at({input.pin(), output.pin()}); }

  bool changes_nothing() const {
    if (mapping.start != 0 || mapping.end != 1 || mapping.given_scale.value_or(1) != 1 || output != input) return false;
    return mapping.length == 0 || mapping.length == static_cast<double>(input.pin());
  }
};

/// Where in the input the output's element `index` lies.
double source_position(const Mapping& resize, std::string_view transform, std::int64_t index) {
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

/// Where in the input each of the output's elements lies.
std::vector<double> source_positions(const Mapping& mapping, std::string_view transform) {
  std::vector<double> sources(mapping.output);
  for (std::int64_t index = 0; index < mapping.output; ++index)
    sources[index] = source_position(mapping, transform, index);
  return sources;
}

/// A table of `width` numbers for each of the output's elements. `make` gets the Mapping and the source positions.
template <class Make>
Value table_for(Graph& graph, const AxisResize& resize, const std::string& transform, DataType type, std::int64_t width,
                const Make& make) {
  const SizedType table{type, {resize.output, width}};
  check_table_size(table.shape);
  const auto make_at = [resize, transform, make](const Shape& sizes) {
    const Mapping mapping = resize.at(sizes);
    return make(mapping, source_positions(mapping, transform));
  };
  return size_table(graph, {table, {resize.input, resize.output}, make_at});
}

Value resample_nearest(const Call& call, Value x, const AxisResize& resize, const std::string& transform) {
  const auto make = [given = call.text("nearest_mode", call.opset() < 11 ? "" : "round_prefer_floor")](
                        const Mapping& mapping, const std::vector<double>& sources) {
    const std::string_view before_opset_11 = mapping.scale() < 1 ? "ceil" : "floor";
    const std::string_view mode = given.empty() ? before_opset_11 : given;
    const double shift = mode == "round_prefer_ceil" ? 0.5 : mode == "round_prefer_floor" ? -0.5 : 0;
    const bool rounds_up = mode == "ceil" || mode == "round_prefer_floor";
    Shape indices;
    for (const double source : sources)
      indices.push_back(clamp_index(rounds_up ? std::ceil(source + shift) : std::floor(source + shift), mapping.input));
    return make_integers({mapping.output, 1}, indices).cast(DataType::int32);
  };
  return resample(x, {{resize.axis, table_for(x.graph(), resize, transform, DataType::int32, 1, make)}});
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

struct Filter {
  bool cubic;
  bool exclude_outside;
  double a;
  /// Antialiasing stretches the kernel over all the input that one output covers.
  double stretch;

  std::int64_t reach() const { return convert<std::int64_t>(std::ceil((cubic ? 2 : 1) * stretch)); }

  /// Their weights add up to 1, and none is zero. If they are fewer than `width`, copies of the last share its weight,
  /// since a weight of zero would make a NaN of an infinity.
  std::vector<Tap> taps(double source, std::int64_t input, std::int64_t width) const {
    std::vector<Tap> row;
    for (std::int64_t tap = 0; tap < 2 * reach(); ++tap) {
      const double at = std::floor(source) + static_cast<double>(tap + 1 - reach());
      const double distance = std::abs(at - source) / stretch;
      const double weight = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
      const bool excluded = exclude_outside && (at < 0 || at >= static_cast<double>(input));
      if (weight != 0 && !excluded) row.push_back({clamp_index(at, input), weight});
    }
    if (row.empty()) row.push_back({clamp_index(source, input), 1});
    double total = 0;
    for (const Tap& tap : row) total += tap.weight;
    for (Tap& tap : row) tap.weight /= total;
    if (std::ssize(row) < width) {
      row.back().weight /= static_cast<double>(width + 1 - std::ssize(row));
      row.resize(width, Tap(row.back()));
    }
    return row;
  }
};

Value resample_smoothly(const Call& call, Value x, const AxisResize& resize, const std::string& transform) {
  const Filter filter{call.text("mode") == "cubic", call.flag("exclude_outside"), call.real("cubic_coeff_a", -0.75F),
                      call.flag("antialias") ? std::max(1 / resize.pinned().scale(), 1.0) : 1};
  check_table_size({2, filter.reach(), resize.output});
  check_trip_count(filter.reach());
  std::int64_t width = 2 * filter.reach();
  if (resize.input.is_constant() && resize.output.is_constant()) {
    width = 1;
    for (const double source : source_positions(resize.pinned(), transform))
      width = std::max(width, std::ssize(filter.taps(source, resize.input.pin(), 1)));
  }

  const auto tabulate = [&](DataType type, auto member) {
    const auto make = [=](const Mapping& mapping, const std::vector<double>& sources) {
      std::vector<double> table;
      for (const double source : sources) {
        for (const Tap& tap : filter.taps(source, mapping.input, width))
          table.push_back(static_cast<double>(tap.*member));
      }
      return make_tensor(type, {mapping.output, width}, table);
    };
    return table_for(x.graph(), resize, transform, type, width, make);
  };
  TapTable table{resize.axis, tabulate(DataType::int32, &Tap::index)};
  if (width > 1)
    table.weights = tabulate(x.element() == DataType::float64 ? DataType::float64 : DataType::float32, &Tap::weight);
  return resample(x, {table});
}

std::vector<double> read_reals(Call& call, std::optional<Value> value) {
  return value ? to_doubles(call.read(*value)) : std::vector<double>();
}

void apply_scales(std::vector<AxisResize>& resizes, const std::vector<double>& scales) {
  if (scales.size() != resizes.size()) invalid("it needs {} scales or sizes", resizes.size());
  for (std::size_t index = 0; index < resizes.size(); ++index) {
    AxisResize& resize = resizes[index];
    if (!std::isfinite(scales[index]) || scales[index] <= 0) invalid("a scale must be positive");
    const float scale = resize.mapping.given_scale.emplace(static_cast<float>(scales[index]));
    constexpr float exact_in_float = 0x1p24F;
    if (scale == std::floor(scale) && scale >= 1 &&
        resize.input <= convert<std::int64_t>(std::floor(exact_in_float / double{scale})) && scale < exact_in_float) {
      resize.output = resize.input * convert<std::int64_t>(scale);
    } else {
      resize.output = SizeTrace::call(fmt::format("{{times {}}}", scale), {resize.input}, [scale](auto sizes) {
        return convert<std::int64_t>(scaled_length(scale, sizes[0]));
      });
    }
  }
}

void apply_sizes(std::vector<AxisResize>& resizes, const Sizes& sizes, std::string_view policy) {
  if (sizes.size() != resizes.size()) invalid("it needs {} scales or sizes", resizes.size());
  for (std::size_t index = 0; index < resizes.size(); ++index) resizes[index].output = sizes[index];
  if (policy == "stretch") return;
  const auto [least, most] =
      std::ranges::minmax(resizes, {}, [](const AxisResize& each) { return each.pinned().scale(); });
  const Mapping chosen = (policy == "not_larger" ? least : most).pinned();
  for (AxisResize& resize : resizes) {
    resize.mapping.length = static_cast<double>(resize.input.pin()) * chosen.length / static_cast<double>(chosen.input);
    resize.output = convert<std::int64_t>(std::round(resize.mapping.length));
  }
}

std::vector<AxisResize> read_resizes(Call& call, bool crops) {
  const Value x = call.input(0);
  std::vector<AxisResize> resizes;
  for (const std::int64_t axis : resolve_axes(call.integers("axes", all_axes(x.rank())), x.rank())) {
    resizes.push_back({axis, x.sizes()[axis]});
  }
  const std::vector<double> scales = read_reals(call, call.attribute_or_input("scales", call.opset() < 11 ? 1 : 2));
  const Sizes sizes = call.read_sizes("sizes", 3).value_or(Sizes());
  if (!scales.empty() && !sizes.empty()) invalid("it has both scales and sizes");
  if (sizes.empty()) {
    apply_scales(resizes, scales);
  } else {
    apply_sizes(resizes, sizes, call.text("keep_aspect_ratio_policy", "stretch"));
  }
  if (!crops) return resizes;
  const std::vector<double> region = read_reals(call, expect_shape(call.input(1), {2 * std::ssize(resizes)}, "roi"));
  for (std::size_t index = 0; index < resizes.size(); ++index) {
    resizes[index].mapping.start = region[index];
    resizes[index].mapping.end = region[resizes.size() + index];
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
    if (resize.changes_nothing()) continue;
    if (resize.input == 0) invalid("axis {} is empty, so it cannot grow", resize.axis);
    check_table_size({resize.output});
    if (resize.input.is(1) && resize.output > 0) {
      Sizes shape = x.sizes();
      shape[resize.axis] = resize.output;
      x = broadcast(x, shape);
    } else {
      x = (nearest || resize.output == 0 ? resample_nearest : resample_smoothly)(call, x, resize, transform);
    }
    if (crops) {
      const auto make = [](const Mapping& mapping, const std::vector<double>& sources) {
        return make_tensor(DataType::float32, {mapping.output, 1}, sources);
      };
      const Value at =
          along(flatten(table_for(x.graph(), resize, transform, DataType::float32, 1, make)), resize.axis, x.rank());
      const Value within = less_equal(0, at) & less_equal(at, size_like(at, resize.input - 1));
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
