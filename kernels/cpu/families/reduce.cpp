// Reductions of floats, seen as [outer, reduced, inner].

#include <algorithm>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

/// Fewer kept elements than this, inside the reduced axes, would waste most of each vector.
constexpr std::int64_t min_inner = 4;

struct Arrangement {
  Axes order;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// Brings the reduced axes together, and leaves the input's order otherwise as it is.
Arrangement arrange(const Layout& x, const Axes& axes) {
  Arrangement arrangement{x.order(), element_count(select_axes(x.shape, axes))};
  Axes& order = arrangement.order;
  const auto is_kept = [&](std::int64_t axis) { return std::ranges::count(axes, axis) == 0; };
  const auto inner_start = std::ranges::find_if_not(order.rbegin(), order.rend(), is_kept).base();
  const std::int64_t inner = element_count(select_axes(x.shape, {inner_start, order.end()}));
  if (inner >= min_inner) arrangement.inner = inner;
  std::stable_partition(order.begin(), inner >= min_inner ? inner_start : order.end(), is_kept);
  return arrangement;
}

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(Request& request, Reduce::Kind kind, const Arrangement& arrangement)
      : routines_(*request.target.routines),
        kind_(kind),
        length_(arrangement.length),
        inner_(arrangement.inner),
        count_(element_count(request.result().shape())),
        x_(request.input_as(request.anchor->input(0), float_layout(request.anchor->input(0), arrangement.order))),
        epilogue_(Assignment::of(request, request.output(arrangement.order)).transposed(arrangement.order).coalesced(),
                  routines_),
        team_(request.target.threads, static_cast<double>(count_ * length_) / 4) {}

  std::string implementation() const override { return "reduce"; }

  void run(Memory memory, Crew& crew) const override {
    const std::int64_t grain = inner_ > 1 ? max_lanes : 1;
    team_.split(crew, ceil_div(count_, grain), [&](Share share) {
      const std::int64_t end = std::min(share.end * grain, count_);
      for (std::int64_t first = share.begin * grain; first < end;) first += reduce_some(memory, first, end);
    });
  }

 private:
  /// Returns how many results it made.
  std::int64_t reduce_some(Memory memory, std::int64_t first, std::int64_t end) const {
    alignas(64) std::array<float, Formula::tile_size> results;
    const float* x = x_.floats(memory) + first / inner_ * length_ * inner_ + first % inner_;
    std::int64_t count = std::min(end - first, Formula::tile_size);
    if (inner_ == 1) {
      routines_.reduce_rows(kind_, {x, length_}, {count, length_}, results.data());
    } else {
      count = std::min(count, inner_ - first % inner_);
      routines_.reduce_columns(kind_, {x, inner_}, {length_, count}, results.data());
    }
    if (kind_ == Reduce::Kind::mean) {
      for (float& sum : std::span(results).first(count)) sum /= static_cast<float>(length_);
    }
    epilogue_.store_run(memory, first, count, results.data());
    return count;
  }

  const Routines& routines_;
  Reduce::Kind kind_;
  std::int64_t length_;
  std::int64_t inner_;
  std::int64_t count_;
  Operand x_;
  Epilogue epilogue_;
  Team team_;
};

}  // namespace

KernelPtr reduce_kernel(Request& request) {
  const auto* reduce = request.anchor_as<Reduce>();
  if (reduce == nullptr || !computes_as_float(request.anchor->output().element())) return nullptr;
  return std::make_unique<ReduceKernel>(request, reduce->kind,
                                        arrange(request.layout_of(request.anchor->input(0)), reduce->axes));
}

}  // namespace inferfuse::cpu
