// ArgMax and ArgMin, in one pass over the input as it lies.

#include "graph/operators/arg_extreme.h"

#include <cmath>
#include <utility>

#include "graph/tensors/element.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/lines.h"
#include "kernels/cpu/quad.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

class ArgExtremeKernel final : public Kernel {
 public:
  ArgExtremeKernel(Request& request, const ArgExtreme& op, Value x)
      : routines_(*request.target.routines),
        op_(op),
        lines_(request.layout_of(x), op.axis),
        input_(request.input_as(x, computes_as_float(x.element()) ? float_layout(x, lines_.order)
                                                                  : Layout::ordered(x.type(), lines_.order))),
        output_(request.dense_output(lines_.order)),
        team_(request.target.threads, lines_.elements()) {}

  std::string implementation() const override { return "arg_extreme"; }

  void run(Memory memory, Crew& crew) const override {
    auto* const positions = reinterpret_cast<std::int64_t*>(output_.bytes(memory));
    const bool of_floats = input_.layout.element == DataType::float32;
    if (of_floats && lines_.inner == 1) {
      team_.split(crew, lines_.outer, [&](Share share) { search_rows(input_.floats(memory), share, positions); });
      return;
    }
    team_.split(crew, lines_.tasks(), [&](Share share) {
      for (std::int64_t number = share.begin; number < share.end; ++number) {
        const auto [first, count, offset] = lines_.task(number);
        const std::int64_t quads = of_floats && std::in_range<std::int32_t>(lines_.extent) ? count / quad_lanes : 0;
        if (quads > 0) search_columns(input_.floats(memory) + offset, quads, positions + first);
        for (std::int64_t line = quads * quad_lanes; line < count; ++line)
          positions[first + line] = search_line(input_.bytes(memory, offset + line));
      }
    });
  }

 private:
  /// Each search goes in the direction in which the first of equals wins.
  std::int64_t position_at(std::int64_t step) const { return op_.last ? lines_.extent - 1 - step : step; }

  /// Finds the extremes of some rows, and then looks for each while it is in the cache.
  void search_rows(const float* x, const Share& share, std::int64_t* positions) const {
    const std::int64_t extent = lines_.extent;
    std::array<float, 64> extremes;
    const std::int64_t height = std::clamp<std::int64_t>(4096 / extent, 1, extremes.size());
    for (std::int64_t top = share.begin; top < share.end; top += height) {
      const std::int64_t rows = std::min(height, share.end - top);
      routines_.reduce_rows(op_.largest ? Reduce::Kind::max : Reduce::Kind::min, {x + top * extent, extent},
                            {rows, extent}, extremes.data());
      for (std::int64_t row = 0; row < rows; ++row)
        positions[top + row] = find(x + (top + row) * extent, extremes[row]);
    }
  }

  std::int64_t find(const float* row, float extreme) const {
    std::int64_t step = 0;
    for (; step + quad_lanes < lines_.extent; step += quad_lanes) {
      const Quad x = load_quad(row + position_at(op_.last ? step + quad_lanes - 1 : step));
      if (is_any((x == extreme) | is_nan(x))) break;
    }
    while (step + 1 < lines_.extent && row[position_at(step)] != extreme && !std::isnan(row[position_at(step)])) ++step;
    return position_at(step);
  }

  void search_columns(const float* x, std::int64_t quads, std::int64_t* positions) const {
    const float sign = op_.largest ? 1 : -1;
    std::array<Quad, Lines::width / quad_lanes> best;
    std::array<IntegerQuad, Lines::width / quad_lanes> found;
    std::fill_n(best.begin(), quads, Quad{} - infinity);
    std::fill_n(found.begin(), quads, IntegerQuad{} + static_cast<std::int32_t>(position_at(0)));
    for (std::int64_t step = 0; step < lines_.extent; ++step) {
      const float* row = x + position_at(step) * lines_.inner;
      const IntegerQuad position = IntegerQuad{} + static_cast<std::int32_t>(position_at(step));
      for (std::int64_t i = 0; i < quads; ++i) {
        const Quad next = load_quad(row + i * quad_lanes) * sign;
        const IntegerQuad stays = (next <= best[i]) | is_nan(best[i]);
        best[i] = stays ? best[i] : next;
        found[i] = stays ? found[i] : position;
      }
    }
    for (std::int64_t i = 0; i < quads * quad_lanes; ++i) positions[i] = found[i / quad_lanes][i % quad_lanes];
  }

  std::int64_t search_line(const std::byte* line) const {
    std::int64_t found = position_at(0);
    visit_type(input_.layout.element, [&]<class T>(T) {
      if constexpr (!is_short_float<T>) {
        const auto at = [&](std::int64_t position) {
          return reinterpret_cast<const T*>(line)[position * lines_.inner];
        };
        T best = at(found);
        for (std::int64_t step = 1; step < lines_.extent && !std::isnan(best); ++step) {
          const T next = at(position_at(step));
          if (op_.largest ? next <= best : next >= best) continue;
          best = next;
          found = position_at(step);
        }
      }
    });
    return found;
  }

  const Routines& routines_;
  ArgExtreme op_;
  Lines lines_;
  Operand input_;
  Operand output_;
  Team team_;
};

}  // namespace

KernelPtr arg_extreme_kernel(Request& request) {
  const auto* op = request.anchor_as<ArgExtreme>();
  if (op == nullptr || request.pointwise != nullptr) return nullptr;
  return std::make_unique<ArgExtremeKernel>(request, *op, request.anchor->input(0));
}

}  // namespace inferfuse::cpu
