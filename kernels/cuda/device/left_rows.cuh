// The left operand of a product of few rows. codegen/prologue.h names its parts in P.
//
// With a prologue there is one row, and each block works it out for itself in shared memory, as float32. That costs
// less than a launch.
#pragma once

#include "kernels/cuda/device/block.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/team.cuh"

namespace inferfuse {

template <class P, int Columns, bool IsHeld>
struct HeldPrologue {
  using Type = List<>;
};
template <class P, int Columns>
struct HeldPrologue<P, Columns, true> {
  using Type = typename P::Prologue::template ForColumns<Columns>;
};

template <class P>
class LeftRows {
  static constexpr int vector = P::depth % 4 == 0 ? 4 : 1;
  static constexpr int turns = ceil_div(P::depth, P::threads* vector);
  /// A short row's constants wait in registers, since every block would stand idle while it loaded them.
  static constexpr bool holds_constants = P::has_prologue && turns <= 2;
  using Values = Vector<float, vector>;

 public:
  /// Starts fetching the prologue's constants, before the wait for earlier kernels.
  __forceinline__ explicit LeftRows(const auto& arguments) {
    if constexpr (holds_constants) {
      for_each_own([&](int turn, int first) { prologues_[turn].hold(arguments, first); });
    } else if constexpr (P::has_prologue) {
      for_each_own([&](int /*turn*/, int first) { P::Prologue::prefetch_constants(arguments, first); });
    }
  }

  /// All of a block's threads must call it, after the wait for earlier kernels.
  __forceinline__ void prepare(const auto& arguments) const {
    if constexpr (P::has_prologue) {
      if constexpr (P::has_norm) {
        for_each_own(
            [&](int /*turn*/, int first) { at<vector>(first) = P::Left::template load<vector>(arguments, 0, first); });
        const float centre = P::centres ? mean_of([](float x) { return x; }) : 0;
        const float factor = rsqrtf(mean_of([&](float x) { return (x - centre) * (x - centre); }) + P::epsilon);
        finish(arguments, [&](int position) { return (at<1>(position)[0] - centre) * factor; });
      } else {
        finish(arguments, [](int /*position*/) { return 0.0f; });
      }
      __syncthreads();
    }
  }

  /// N is 32 at most. Past the row's end the values are arbitrary.
  template <int N>
  static __forceinline__ auto load(const auto& arguments, int row, int first) {
    if constexpr (P::has_prologue) {
      return at<N>(first);
    } else {
      return P::Left::template load<N>(arguments, row, first);
    }
  }

 private:
  /// The gaps spread the vectors of neighbouring lanes over the banks.
  template <int N>
  static __forceinline__ Vector<float, N>& at(uint32 first) {
    return *reinterpret_cast<Vector<float, N>*>(&dynamic_shared<float>() + first + first / 32 * 4);
  }

  static __forceinline__ void for_each_own(const auto& visit) {
#pragma unroll 4
    for (int turn = 0; turn < turns; ++turn) {
      const int first = (turn * P::threads + threadIdx.x) * vector;
      if (P::depth % (P::threads * vector) == 0 || first < P::depth) visit(turn, first);
    }
  }

  /// Each kind of term has shared memory of its own, so one barrier is enough.
  static __forceinline__ float mean_of(const auto& term) {
    float sum = 0;
    for_each_own([&](int /*turn*/, int first) {
      const Values values = at<vector>(first);
#pragma unroll
      for (int i = 0; i < vector; ++i) sum += term(values[i]);
    });
    __shared__ Vector<float, P::threads / warp_size> of_warps;
    sum = across_warp(sum, [](float a, float b) { return a + b; });
    if (lane_index() == 0) of_warps[threadIdx.x / warp_size] = sum;
    __syncthreads();
    float total = 0;
#pragma unroll
    for (const float part : of_warps.elements) total += part;
    return total * (1.0f / P::depth);
  }

  __forceinline__ void finish(const auto& arguments, const auto& normed) const {
    for_each_own([&](int turn, int first) {
      Values values;
#pragma unroll
      for (int i = 0; i < vector; ++i) values[i] = normed(first + i);
      if constexpr (holds_constants) {
        at<vector>(first) = prologues_[turn].evaluate(arguments, 0, values);
      } else {
        at<vector>(first) = P::Prologue::evaluate(arguments, 0, first, values);
      }
    });
  }

  typename HeldPrologue<P, vector, holds_constants>::Type prologues_[turns];
};

}  // namespace inferfuse
