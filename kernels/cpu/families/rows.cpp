// Softmaxes and norms, on as many rows at a time as stay in the first-level cache.

#include <algorithm>
#include <functional>

#include "graph/operators/norm.h"
#include "graph/operators/softmax.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {
namespace {

using RowFunction = std::function<void(const float* rows, Extent extent, float* results)>;

class RowsKernel final : public Kernel {
 public:
  /// `order` ends in the axes of a row, which has `length` elements.
  RowsKernel(Request& request, const Axes& order, std::int64_t length, RowFunction transform)
      : transform_(std::move(transform)),
        length_(length),
        rows_(element_count(request.result().shape()) / length),
        rows_at_once_(ceil_div(2 * Formula::tile_size, length)),
        x_(request.input_as(request.anchor->input(0), float_layout(request.result(), order))),
        epilogue_(Assignment::of(request, request.output(order)).transposed(order).coalesced(),
                  *request.target.routines),
        team_(rows_ > 1 ? request.target.threads : 1, static_cast<double>(rows_ * length) * 2),
        results_(request, team_, rows_at_once_ * length) {}

  std::string implementation() const override { return "rows"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, rows_, [&](Share share) {
      float* const output = epilogue_.plain_output(memory);
      for (std::int64_t row = share.begin; row < share.end; row += rows_at_once_) {
        const std::int64_t count = std::min(rows_at_once_, share.end - row);
        float* const results = output != nullptr ? output + row * length_ : results_.of(memory, share);
        transform_(x_.floats(memory) + row * length_, {count, length_}, results);
        if (output == nullptr) epilogue_.store_run(memory, row * length_, count * length_, results);
      }
    });
  }

 private:
  RowFunction transform_;
  std::int64_t length_;
  std::int64_t rows_;
  std::int64_t rows_at_once_;
  Operand x_;
  Epilogue epilogue_;
  Team team_;
  Scratch results_;
};

KernelPtr make_kernel(Request& request, const Axes& axes, RowFunction transform) {
  const Value x = request.anchor->input(0);
  if (!computes_as_float(x.element())) return nullptr;
  Axes order = request.layout_of(x).order();
  std::ranges::stable_partition(order, [&](std::int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  return std::make_unique<RowsKernel>(request, order, element_count(select_axes(x.shape(), axes)),
                                      std::move(transform));
}

}  // namespace

KernelPtr rows_kernel(Request& request) {
  const Routines* routines = request.target.routines;
  if (const auto* softmax = request.anchor_as<Softmax>(); softmax != nullptr && !softmax->guarded) {
    const auto transform = [routines, op = *softmax](const float* rows, Extent extent, float* results) {
      routines->softmax(rows, extent, op.logarithm, results);
    };
    return make_kernel(request, softmax->axes, transform);
  }
  if (const auto* norm = request.anchor_as<Norm>()) {
    const auto transform = [routines, op = *norm](const float* rows, Extent extent, float* results) {
      routines->norm(rows, extent, op.epsilon, op.centre, results);
    };
    return make_kernel(request, norm->axes, transform);
  }
  return nullptr;
}

}  // namespace inferfuse::cpu
