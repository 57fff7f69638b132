// Running sums and products. Each line is added up in order, so the result does not depend on the threads.

#include "graph/operators/cumulative.h"

#include <functional>

#include "kernels/cpu/families.h"
#include "kernels/cpu/lines.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

/// Elements are Ts, and totals are kept as Totals.
template <class T, class Total>
class CumulativeKernel final : public Kernel {
 public:
  CumulativeKernel(Request& request, const Cumulative& op, Value x)
      : op_(op),
        lines_(request.layout_of(x), op.axis),
        input_(request.input_as(x, Layout::ordered(x.type(), lines_.order))),
        output_(request.dense_output(lines_.order)),
        team_(request.target.threads, 2 * lines_.elements()) {}

  std::string implementation() const override { return "cumulative"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, lines_.tasks(), [&](Share share) {
      for (std::int64_t number = share.begin; number < share.end; ++number) {
        if (op_.kind == Cumulative::Kind::sum) {
          accumulate(memory, lines_.task(number), 0, std::plus());
        } else {
          accumulate(memory, lines_.task(number), 1, std::multiplies());
        }
      }
    });
  }

 private:
  template <class Combine>
  void accumulate(Memory memory, const Lines::Task& task, Total identity, Combine combine) const {
    const std::int64_t start = task.offset + (op_.reverse ? (lines_.extent - 1) * lines_.inner : 0);
    const std::int64_t stride = op_.reverse ? -lines_.inner : lines_.inner;
    const T* const from = reinterpret_cast<const T*>(input_.bytes(memory, start));
    T* to = reinterpret_cast<T*>(output_.bytes(memory, start));
    std::int64_t steps = lines_.extent;
    if (op_.exclusive) {
      std::fill_n(to, task.count, static_cast<T>(identity));
      if (--steps > 0) to += stride;
    }
    if (task.count == 1) {
      Total total = identity;
      for (std::int64_t step = 0; step < steps; ++step)
        to[step * stride] = static_cast<T>(total = combine(total, from[step * stride]));
      return;
    }
    std::array<Total, Lines::width> totals;
    std::fill_n(totals.begin(), task.count, identity);
    for (std::int64_t step = 0; step < steps; ++step) {
      for (std::int64_t i = 0; i < task.count; ++i)
        to[step * stride + i] = static_cast<T>(totals[i] = combine(totals[i], from[step * stride + i]));
    }
  }

  Cumulative op_;
  Lines lines_;
  Operand input_;
  Operand output_;
  Team team_;
};

}  // namespace

KernelPtr cumulative_kernel(Request& request) {
  const auto* op = request.anchor_as<Cumulative>();
  if (op == nullptr || request.pointwise != nullptr || op->kind == Cumulative::Kind::log_sum_exp) return nullptr;
  const Value x = request.anchor->input(0);
  if (x.element() == DataType::float32) return std::make_unique<CumulativeKernel<float, double>>(request, *op, x);
  if (x.element() == DataType::int32)
    return std::make_unique<CumulativeKernel<std::uint32_t, std::uint32_t>>(request, *op, x);
  if (x.element() == DataType::int64)
    return std::make_unique<CumulativeKernel<std::uint64_t, std::uint64_t>>(request, *op, x);
  return nullptr;
}

}  // namespace inferfuse::cpu
