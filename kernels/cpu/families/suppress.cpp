// Non-maximum suppression. A heap yields the candidates of a class best first, so those after the last one that is
// kept are never sorted. Each is compared with four kept boxes at a time.

#include "graph/operators/suppress.h"

#include <algorithm>

#include "kernels/cpu/families.h"
#include "kernels/cpu/quad.h"
#include "kernels/cpu/ranking.h"
#include "kernels/cpu/scratch.h"

namespace inferfuse::cpu {
namespace {

/// Four boxes, each with its corners in order.
struct Boxes {
  std::array<Quad, 2> low;
  std::array<Quad, 2> high;
  Quad area;

  /// Four copies of one.
  static Boxes of(const float* box) {
    Boxes copies{.area = Quad{} + std::abs((box[2] - box[0]) * (box[3] - box[1]))};
    for (int axis = 0; axis < 2; ++axis) {
      copies.low[axis] = Quad{} + std::min(box[axis], box[axis + 2]);
      copies.high[axis] = Quad{} + std::max(box[axis], box[axis + 2]);
    }
    return copies;
  }

  void take(const Boxes& other, std::int64_t lane) {
    for (int axis = 0; axis < 2; ++axis) {
      low[axis][lane] = other.low[axis][0];
      high[axis][lane] = other.high[axis][0];
    }
    area[lane] = other.area[0];
  }

  Quad overlap(const Boxes& other) const {
    const auto side = [&](int axis) {
      const Quad length = (other.high[axis] < high[axis] ? other.high[axis] : high[axis]) -
                          (other.low[axis] > low[axis] ? other.low[axis] : low[axis]);
      return length < 0 ? Quad{} : length;
    };
    const Quad intersection = side(0) * side(1);
    return intersection > 0 ? intersection / (area + other.area - intersection) : Quad{};
  }
};

class SuppressKernel final : public Kernel {
 public:
  explicit SuppressKernel(Request& request)
      : shape_(request.result().shape()),
        count_(request.anchor->input(0).shape()[1]),
        team_(request.target.threads, static_cast<double>(4 * shape_[0] * shape_[1] * count_)) {
    for (const Value input : request.anchor->inputs())
      inputs_.push_back(request.input_as(input, Layout::dense(input.type())));
    output_ = request.dense_output(all_axes(3));
    heaps_ = Scratch(request, team_, count_ * ranked_floats);
    kept_ = Scratch(request, team_, ceil_div(shape_[2], quad_lanes) * std::int64_t{sizeof(Boxes) / sizeof(float)});
  }

  std::string implementation() const override { return "suppress"; }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, shape_[0] * shape_[1], [&](Share share) {
      for (std::int64_t row = share.begin; row < share.end; ++row) suppress(memory, share, row);
    });
  }

 private:
  void suppress(Memory memory, const Share& share, std::int64_t row) const {
    const float* boxes = inputs_[0].floats(memory) + row / shape_[1] * count_ * 4;
    const float* scores = inputs_[1].floats(memory) + row * count_;
    const float most_overlap = *inputs_[2].floats(memory);
    const bool has_least = inputs_.size() > 3;
    const float least = has_least ? *inputs_[3].floats(memory) : -infinity;

    auto* const heap = reinterpret_cast<Ranked*>(heaps_.of(memory, share));
    Ranked* end = heap;
    for (std::int64_t box = 0; box < count_; ++box) {
      if (has_least ? scores[box] > least : scores[box] >= least) *end++ = {ordered_key(scores[box]), -box};
    }
    std::make_heap(heap, end);

    auto* const kept = reinterpret_cast<Boxes*>(kept_.of(memory, share));
    auto* const numbers = reinterpret_cast<std::int64_t*>(output_.bytes(memory, row * shape_[2]));
    std::int64_t found = 0;
    while (end != heap && found < shape_[2]) {
      std::pop_heap(heap, end--);
      const Boxes box = Boxes::of(boxes - 4 * end->index);
      const auto hides = [&](const Boxes& others) { return is_any(others.overlap(box) > most_overlap); };
      if (std::any_of(kept, kept + ceil_div(found, quad_lanes), hides)) continue;
      // The lanes that are not yet used repeat the first.
      if (found % quad_lanes == 0) kept[found / quad_lanes] = box;
      kept[found / quad_lanes].take(box, found % quad_lanes);
      numbers[found++] = -end->index;
    }
    std::fill(numbers + found, numbers + shape_[2], -1);
  }

  Shape shape_;
  std::int64_t count_;
  Team team_;
  std::vector<Operand> inputs_;
  Operand output_;
  Scratch heaps_;
  Scratch kept_;
};

}  // namespace

KernelPtr suppress_kernel(Request& request) {
  if (request.anchor_as<Suppress>() == nullptr || request.pointwise != nullptr) return nullptr;
  return std::make_unique<SuppressKernel>(request);
}

}  // namespace inferfuse::cpu
