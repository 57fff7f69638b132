#include "tools/cli/inputs/conform.h"

#include <algorithm>
#include <cmath>

#include "tools/cli/inputs/shapes.h"
#include "tools/cli/reject.h"
#include "tools/cli/text.h"

namespace inferfuse::cli {
namespace {

/// Advice for the usual ways in which a shape is nearly right; empty for any other.
std::string explain_near_miss(const Shape& shape, const TensorInfo& input) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  if (fits(batched, input)) return "; add the batch axis with array[None]";

  for (const Shape& candidate : {shape, batched}) {
    if (candidate.size() < 4) continue;
    const std::string_view array = candidate == shape ? "array" : "array[None]";
    Shape channels_first = candidate;
    std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
    if (fits(channels_first, input)) {
      return fmt::format("; the array looks channels-last: save numpy.moveaxis({}, -1, 1)", array);
    }
    Shape channels_last = candidate;
    std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
    if (fits(channels_last, input)) {
      return fmt::format("; the array looks channels-first: save numpy.moveaxis({}, 1, -1)", array);
    }
  }
  return "";
}

void check_values_survive(const Tensor& tensor, const Tensor& converted, const TensorInfo& input,
                          std::string_view source) {
  const bool may_round = is_floating(tensor.type()) && is_floating(converted.type());
  const Tensor wide_before = tensor.cast(DataType::float64);
  const Tensor wide_after = converted.cast(DataType::float64);
  const std::span<const double> before = wide_before.elements<double>();
  const std::span<const double> after = wide_after.elements<double>();
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (may_round ? std::isfinite(before[i]) != std::isfinite(after[i]) : before[i] != after[i]) {
      reject("{}: element {} is {}, which does not fit input '{}' of type {}", source, i, before[i], input.name,
             to_string(input.type));
    }
  }
}

}  // namespace

Tensor conform(const Tensor& tensor, const TensorInfo& input, std::string_view source) {
  if (!fits(tensor.shape(), input)) {
    reject("{}: has shape {}, but input '{}' is {}{}", source, to_string(tensor.shape()), input.name, describe(input),
           explain_near_miss(tensor.shape(), input));
  }
  if (tensor.type() == input.type) return tensor;
  Tensor converted = tensor.cast(input.type);
  check_values_survive(tensor, converted, input, source);
  return converted;
}

}  // namespace inferfuse::cli
