// Pointwise expressions, and copies, which are the simplest of them.

#include <algorithm>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

/// Follows the output through memory, unless that would leave most lanes of each vector empty.
Assignment in_best_order(Assignment assignment) {
  const Axes in_memory = assignment.output.layout.order();
  Assignment ordered = std::move(assignment).transposed(in_memory).coalesced();
  const Shape& shape = ordered.output.layout.shape;
  Axes order = all_axes(std::ssize(shape));
  constexpr std::int64_t narrow = 8;
  const auto wide =
      std::ranges::find_if(order.rbegin(), order.rend(), [&](std::int64_t axis) { return shape[axis] >= narrow; });
  if (wide == order.rend()) return ordered;
  std::rotate(order.rbegin(), wide, wide + 1);
  return std::move(ordered).transposed(order);
}

class PointwiseKernel final : public Kernel {
 public:
  PointwiseKernel(Assignment assignment, const Target& target)
      : epilogue_(in_best_order(std::move(assignment)), *target.routines), team_(target.threads, epilogue_.work()) {}

  std::string implementation() const override { return "pointwise"; }

  void run(Memory memory, Crew& crew) const override {
    const std::int64_t count = epilogue_.extent().rows * epilogue_.extent().columns;
    team_.split(crew, ceil_div(count, max_lanes), [&](Share share) {
      const std::int64_t first = share.begin * max_lanes;
      epilogue_.store_run(memory, first, std::min(share.end * max_lanes, count) - first, nullptr);
    });
  }

 private:
  Epilogue epilogue_;
  Team team_;
};

/// For the types that floats cannot carry, which are mostly those of indices and shapes.
class ElementCopy final : public Kernel {
 public:
  ElementCopy(Operand from, Operand to) : from_(std::move(from)), to_(std::move(to)) {}

  std::string implementation() const override { return "copy"; }
  void run(Memory memory, Crew& /*crew*/) const override {
    copy_elements(from_.start(memory), from_.layout, to_.start(memory), to_.layout);
  }

 private:
  Operand from_;
  Operand to_;
};

/// The order of the largest input that has the result's rank, repeats no elements, and is no mere row or column.
Axes leading_order(const Request& request) {
  Axes order = all_axes(request.result().rank());
  std::int64_t largest = 0;
  for (const Value input : request.pointwise->inputs()) {
    const Layout layout = request.layout_of(input);
    if (input.constant() != nullptr || layout.rank() != std::ssize(order) || std::ranges::count(layout.strides, 0) > 0)
      continue;
    if (element_count(layout.shape) <= largest || std::ranges::count(layout.shape, 1) + 1 >= layout.rank()) continue;
    largest = element_count(layout.shape);
    order = layout.order();
  }
  return order;
}

}  // namespace

KernelPtr pointwise_kernel(Request& request) {
  if (request.anchor != nullptr) return nullptr;
  return std::make_unique<PointwiseKernel>(Assignment::of(request, request.output(leading_order(request))),
                                           request.target);
}

KernelPtr copy_kernel(const Operand& from, const Operand& to, const Target& target) {
  if (!fits_float(from.layout.element)) return std::make_unique<ElementCopy>(from, to);
  Assignment assignment = Assignment::copy(from, to);
  if (from.layout.element == to.layout.element && size_of(to.layout.element) == 2) {
    // As integers, 16-bit floats keep every bit, even of a NaN.
    assignment.operands[0].layout.element = assignment.output.layout.element = DataType::uint16;
  }
  return std::make_unique<PointwiseKernel>(std::move(assignment), target);
}

}  // namespace inferfuse::cpu
