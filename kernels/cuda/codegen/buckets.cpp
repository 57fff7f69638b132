#include "kernels/cuda/codegen/buckets.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/support/fail.h"

namespace inferfuse::cuda {
namespace {

std::int64_t power_above(std::int64_t n) { return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(n)); }

bool has_several_free(const Sizes& axes) {
  return std::ranges::count_if(axes, &Size::is_constant) + 1 < std::ssize(axes);
}

}  // namespace

std::int64_t planned_size(const Size& size, const Target& target, std::int64_t least) {
  if (size.is_constant()) return target.hides_sizes ? power_above(size.pin()) : size.pin();
  const std::int64_t unit = size.known_divisor();
  const std::int64_t lowest = unit * power_above(ceil_div(least, unit));
  const std::int64_t top = std::max(unit * power_above(size.sample() / unit), lowest);
  // These comparisons are the guards.
  if (size > top || (top > lowest && size <= top / 2)) failed("{} is outside its own bucket", to_string(size));
  return top;
}

std::int64_t planned_rows(const Sizes& axes, const Target& target) {
  constexpr std::int64_t least_cut_top = 2048;
  constexpr std::int64_t largest_cut_top = 4096;
  const Size rows = element_count(axes);
  if (target.has_few_rows && shares_first_bucket(axes, target)) return few_rows_limit;
  const std::int64_t top = planned_size(rows, target, has_several_free(axes) ? first_bucket_rows : few_rows_limit);
  if (rows.is_constant() || top < least_cut_top || top > largest_cut_top) return top;
  // That is near the geometric middle, and 11 divides the 132 multiprocessors of an H100.
  const std::int64_t middle = top * 11 / 16;
  return rows <= middle ? middle : top;
}

bool shares_first_bucket(const Sizes& axes, const Target& target) {
  return has_several_free(axes) && planned_size(element_count(axes), target) == first_bucket_rows;
}

bool reaches(const Size& size, std::int64_t threshold, const Target& target) {
  if (size.is_constant()) return planned_size(size, target) >= threshold;
  const std::int64_t unit = size.known_divisor();
  return size > unit * (power_above(ceil_div(threshold, unit)) / 2);
}

std::int64_t vector_width(const Size& count, std::int64_t limit) { return std::gcd(count.known_divisor(), limit); }

std::int64_t planned_width(const Size& count, std::int64_t limit, const Target& target) {
  const std::int64_t width = vector_width(count, limit);
  return target.hides_sizes && width != limit ? 1 : width;
}

ImageSizes planned_images(const Sizes& shape, const Target& target) {
  if (!varies(shape[2], target) && !varies(shape[3], target))
    return {planned_size(shape[0], target, 1), shape[2].pin(), shape[3].pin()};
  constexpr std::int64_t least_side = 16;
  const std::int64_t pixels = planned_size(shape[0] * shape[2] * shape[3], target);
  const std::int64_t side = std::max(static_cast<std::int64_t>(std::sqrt(static_cast<double>(pixels))), least_side);
  return {1, side, side};
}

}  // namespace inferfuse::cuda
