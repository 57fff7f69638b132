#include "importers/onnx/operators/pooling.h"

#include <algorithm>
#include <limits>

#include "graph/operators/pool.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/operators/window.h"

namespace inferfuse::importer {
namespace {

/// The padding that a mean counts.
enum class Counted : std::uint8_t { none, declared, all };

/// The node's pool. `ceil_mode` becomes padding at the end, beyond the declared.
Pool read_pool(const Call& call, Pool::Kind kind, Counted counted) {
  const Sizes& input = call.input(0).sizes();
  Pool pool(kind, read_window(call, call.integers("kernel_shape"), input));
  // SAME's padding fits the last window already.
  const bool rounds_up = call.flag("ceil_mode") && !read_auto_pad(call).starts_with("SAME");
  for (std::size_t index = 0; index < pool.window.size(); ++index) {
    WindowAxis& axis = pool.window[index];
    const std::int64_t declared_after = axis.pad_after;
    const Size end = axis.pad_before + input[index + 2];
    if (rounds_up && !end.is_constant() && axis.pad_after + axis.stride <= axis.span()) {
      // No window can start in the padding, so the most that any size needs serves them all.
      axis.pad_after += axis.stride - 1;
    } else if (rounds_up) {
      const Size slack = end + axis.pad_after - axis.span();
      Size last_start = round_up(slack, axis.stride);
      // The last window must not start in the padding at the end.
      if (last_start >= end) last_start -= axis.stride;
      if (last_start < 0 || slack <= -axis.stride) invalid("the kernel does not fit in the padded input");
      if (slack < last_start || slack >= last_start + axis.stride) {
        axis.pad_after = larger(last_start + axis.span() - end, 0).decide();
      }
    }
    if (counted != Counted::none) {
      pool.counted_before[index] = axis.pad_before;
      pool.counted_after[index] = counted == Counted::all ? axis.pad_after : std::min(declared_after, axis.pad_after);
    }
  }
  return pool;
}

/// Where in all of `x` each window has its first maximum.
Value locate_maxima(Value x, const Window& window, bool column_major) {
  const std::int64_t taps = tap_count(window);
  Shape offsets = all_tap_offsets(window, x.shape());
  // A tap in the padding repeats the window's first real one, so it cannot win.
  for (auto first = offsets.begin(); first != offsets.end(); first += taps) {
    const auto real = std::find_if(first, first + taps, [](std::int64_t offset) { return offset >= 0; });
    if (real == first + taps) invalid("a window lies wholly in the padding, so it has no index");
    std::replace(first, first + taps, std::int64_t{-1}, std::int64_t{*real});
  }
  const Value table = reshape(integer_list(x.graph(), offsets), {std::ssize(offsets) / taps, taps});
  const Value planes = merge_axes(merge_axes(x, 2, x.rank()), 0, 2);
  const Value tap = arg_extreme(Reduce::Kind::max, gather(planes, 1, table), 2);
  Value offset = gather(flatten(table), 0, tap + positions(tap, 1) * taps);
  if (column_major) {
    Sizes reversed = sizes(x, 2, x.rank());
    Axes order = all_axes(x.rank() - 2);
    std::ranges::reverse(reversed);
    std::ranges::reverse(order);
    offset = gather(flatten(transpose(reshape(iota(x.graph(), planes.sizes()[1]), reversed), order)), 0, offset);
  }
  return offset + scaled(positions(offset, 0), planes.sizes()[1]);
}

Values lower_max_pool(Call& call) {
  if (!call.wants_output(1) && is_floating(call.input(0).element())) {
    const Shape kernel = call.integers("kernel_shape");
    if (const auto padded = pad_outside_window(call, kernel, call.input(0), -std::numeric_limits<double>::infinity()))
      return {apply(Pool(Pool::Kind::max, read_explicit_window(call, kernel)), {*padded})};
  }
  const Pool pool = read_pool(call, Pool::Kind::max, Counted::none);
  const Value y = apply(pool, {call.input(0)});
  if (!call.wants_output(1)) return {y};
  return {y, reshape(locate_maxima(call.input(0), pool.window, call.flag("storage_order")), y.sizes())};
}

double read_power(const Call& call) {
  if (call.integer("p", 2) < 1) invalid("p must be positive");
  return static_cast<double>(call.integer("p", 2));
}

Value lower_lp_pool(Call& call) {
  // With all padding counted, a mean is the sum over the number of taps.
  const Pool pool = read_pool(call, Pool::Kind::average, Counted::all);
  const double p = read_power(call);
  const Value total = apply(pool, {pow(abs(widen(call.floats(0))), p)}) * tap_count(pool.window);
  return cast(pow(total, 1 / p), call.input(0).element());
}

Value reduce_space(Reduce::Kind kind, Value x) { return reduce(kind, expect_channels(x), axes_from(2, x.rank())); }

Value lower_global_lp_pool(Call& call) {
  const double p = read_power(call);
  return cast(pow(reduce_space(Reduce::Kind::sum, pow(abs(widen(call.floats(0))), p)), 1 / p), call.input(0).element());
}

Value average_pool(const Call& call, Value x, Counted if_asked) {
  return apply(read_pool(call, Pool::Kind::average, call.flag("count_include_pad") ? if_asked : Counted::none), {x});
}

}  // namespace

Value qlinear_average_pool(const Call& call, Value x) { return average_pool(call, x, Counted::all); }

OperatorTable pooling_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
       [](Call& c) { return average_pool(c, c.input(0), Counted::declared); }},
      {"GlobalAveragePool", 1, "", [](Value x) { return reduce_space(Reduce::Kind::mean, x); }},
      {"GlobalLpPool", 1, "p", lower_global_lp_pool, 2},
      {"GlobalMaxPool", 1, "", [](Value x) { return reduce_space(Reduce::Kind::max, x); }},
      {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", lower_lp_pool, 2},
      {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", lower_max_pool},
  });
  return table;
}

}  // namespace inferfuse::importer
