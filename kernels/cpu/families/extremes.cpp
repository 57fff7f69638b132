// The minimum and the maximum of a tensor, in pieces that stay in the first-level cache from one to the other.

#include "graph/operators/extremes.h"

#include <algorithm>

#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

class ExtremesKernel final : public Kernel {
 public:
  ExtremesKernel(Request& request, Value x)
      : routines_(*request.target.routines),
        count_(element_count(x.shape())),
        pieces_(ceil_div(count_, piece_size)),
        x_(request.input_as(x, float_layout(x, request.layout_of(x).order()))),
        bounds_(request.workspace(Layout::dense({DataType::float32, {2, pieces_}}))),
        result_(request.dense_output({0})),
        team_(request.target.threads, static_cast<double>(count_) / 4) {}

  std::string implementation() const override { return "extremes"; }

  void run(Memory memory, Crew& crew) const override {
    float* const lows = bounds_.floats(memory);
    float* const highs = lows + pieces_;
    team_.split(crew, pieces_, [&](Share share) {
      for (std::int64_t piece = share.begin; piece < share.end; ++piece) {
        const float* first = x_.floats(memory) + piece * piece_size;
        const std::int64_t count = std::min(piece_size, count_ - piece * piece_size);
        routines_.reduce_rows(Reduce::Kind::min, {first, 0}, {1, count}, lows + piece);
        routines_.reduce_rows(Reduce::Kind::max, {first, 0}, {1, count}, highs + piece);
      }
    });
    routines_.reduce_rows(Reduce::Kind::min, {lows, 0}, {1, pieces_}, result_.floats(memory));
    routines_.reduce_rows(Reduce::Kind::max, {highs, 0}, {1, pieces_}, result_.floats(memory) + 1);
  }

 private:
  static constexpr std::int64_t piece_size = 4096;

  const Routines& routines_;
  std::int64_t count_;
  std::int64_t pieces_;
  Operand x_;
  /// Those of each piece.
  Operand bounds_;
  Operand result_;
  Team team_;
};

}  // namespace

KernelPtr extremes_kernel(Request& request) {
  if (request.anchor_as<Extremes>() == nullptr || request.pointwise != nullptr ||
      request.result().element() != DataType::float32)
    return nullptr;
  return std::make_unique<ExtremesKernel>(request, request.anchor->input(0));
}

}  // namespace inferfuse::cpu
