// Squeeze-and-excite in one kernel: the mean of each channel, two small dense layers, and the scaling of the image.
//
// A cluster takes one image. Its blocks share out the pixels for the first and last steps, and the channels for the two
// layers between, and send each other their parts through distributed shared memory.
//
// What is scaled may also be something else with those channels: the next layer's weights, a pixel for each filter.
#pragma once

#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/hopper/barrier.cuh"

namespace inferfuse {

template <class P>
struct GateKernel {
  static constexpr int vector = 8;
  static constexpr int vectors = P::channels / vector;
  /// Threads with the same channels take different pixels.
  static constexpr int pixel_lanes = P::pixel_lanes;
  static constexpr int share = round_up(ceil_div(P::channels, P::parts), vector);
  using Weight = typename P::SqueezeWeights::Stored;
  using Values = Vector<float, vector>;
  using WeightShare = Vector<Weight, vector>[P::squeezed][share / vector];

  struct Shared {
    WeightShare squeeze_weights;
    WeightShare excite_weights;
    Values lane_sums[pixel_lanes][vectors];
    Values gates[P::parts * share / vector];
    Values means[share / vector];
    float part_sums[P::parts][share];
    float hidden_parts[P::parts][P::squeezed];
    float hidden[P::squeezed];
    Barrier sums_arrived, hidden_arrived, gates_arrived;
  };
  static_assert(sizeof(Shared) <= P::shared_bytes);

  static __forceinline__ int rank() { return blockIdx.x % P::parts; }
  static __forceinline__ int own_channels() { return larger(smaller(share, P::channels - rank() * share), 0); }

  template <class Weights>
  static __forceinline__ void load_weights(const auto& arguments, WeightShare& weights) {
#pragma unroll 4
    for (uint32 i = threadIdx.x; i < P::squeezed * share / vector; i += P::threads) {
      const int column = i % (share / vector);
      if (column * vector >= own_channels()) continue;
      weights[i / (share / vector)][column] =
          Weights::template load_stored<vector>(arguments, i / (share / vector), rank() * share + column * vector);
    }
  }

  /// Calls `visit(step, row)` for this thread's pixels in steps `first` to `first + Count`.
  template <auto Pixels, int Count>
  static __forceinline__ void for_pixels(int image, int first, const auto& visit) {
#pragma unroll
    for (int step = 0; step < Count; ++step) {
      const int pixel = ((first + step) * P::parts + rank()) * pixel_lanes + threadIdx.x / vectors;
      if (pixel < Pixels) visit(step, image * Pixels + pixel);
    }
  }

  static __forceinline__ void compute_means(const auto& arguments, Shared& shared, int image) {
    constexpr int batch = known_at_most<P::pixel_steps, 8>;
    if (threadIdx.x < pixel_lanes * vectors) {
      Values sums{};
      for (int first = 0; first < P::pixel_steps; first += batch) {
        Vector<typename P::Input::Stored, vector> loaded[batch]{};
        for_pixels<P::pixels, batch>(image, first, [&](int step, int row) {
          loaded[step] = P::Input::template load_stored<vector>(arguments, row, threadIdx.x % vectors * vector);
        });
#pragma unroll
        for (const auto& values : loaded) combine_into<Sum>(sums, convert<float>(values));
      }
      shared.lane_sums[threadIdx.x / vectors][threadIdx.x % vectors] = sums;
    }
    __syncthreads();
    for (int channel = threadIdx.x; channel < P::channels; channel += P::threads) {
      float sum = 0;
#pragma unroll 16
      for (int lane = 0; lane < pixel_lanes; ++lane) sum += shared.lane_sums[lane][channel / vector][channel % vector];
      deliver(sum, channel / share, shared.part_sums[rank()][channel % share], shared.sums_arrived);
    }
    await(shared.sums_arrived);
    if (threadIdx.x < own_channels()) {
      float sum = 0;
      for (const auto& part : shared.part_sums) sum += part[threadIdx.x];
      shared.means[threadIdx.x / vector][threadIdx.x % vector] =
          P::MeanEpilogue::apply(splat<1>(sum / int(P::pixels)))[0];
    }
    __syncthreads();
  }

  static __forceinline__ void squeeze(Shared& shared, const auto& activate) {
    // Enough lanes share a unit to send its sum to every block at once.
    constexpr int lanes = 8;
    const int lane = threadIdx.x % lanes;
#pragma unroll
    for (int first = 0; first < P::squeezed; first += P::threads / lanes) {
      const int unit = first + threadIdx.x / lanes;
      Values sums{};
#pragma unroll
      for (int step = 0; step < ceil_div(share / vector, lanes); ++step) {
        const int column = step * lanes + lane;
        if (unit >= P::squeezed || column * vector >= own_channels()) continue;
        const Values means = shared.means[column];
        const Values weights = convert<float>(Vector<Weight, vector>(shared.squeeze_weights[unit][column]));
#pragma unroll
        for (int i = 0; i < vector; ++i) sums[i] += means[i] * weights[i];
      }
      float sum = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
#pragma unroll
      for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(whole_warp, sum, distance);
      if (unit < P::squeezed && lane < P::parts)
        deliver(sum, lane, shared.hidden_parts[rank()][unit], shared.hidden_arrived);
    }
    await(shared.hidden_arrived);
    if (threadIdx.x < P::squeezed) {
      Vector<float, 1> sum{};
      for (const auto& part : shared.hidden_parts) sum[0] += part[threadIdx.x];
      shared.hidden[threadIdx.x] = activate(sum)[0];
    }
    __syncthreads();
  }

  static __forceinline__ void excite(Shared& shared, const auto& activate) {
    if (const int i = threadIdx.x; i < own_channels()) {
      Vector<float, 1> sum{};
#pragma unroll 16
      for (int unit = 0; unit < P::squeezed; ++unit)
        sum[0] += shared.hidden[unit] * convert<float>(shared.excite_weights[unit][i / vector][i % vector]);
      const float gate = activate(sum)[0];
      for (int part = 0; part < P::parts; ++part)
        deliver(gate, part, shared.gates[(rank() * share + i) / vector][i % vector], shared.gates_arrived);
    }
    await(shared.gates_arrived);
  }

  static __forceinline__ void scale(const auto& arguments, const Shared& shared, int image) {
    using Output = typename P::Epilogue::Output;
    constexpr int batch = known_at_most<P::scaled_steps, 4>;
    if (threadIdx.x >= pixel_lanes * vectors) return;
    const int channel = threadIdx.x % vectors * vector;
    const Values gates = shared.gates[channel / vector];
    for (int first = 0; first < P::scaled_steps; first += batch) {
      Vector<typename Output::Stored, vector> results[batch];
      for_pixels<P::scaled_pixels, batch>(image, first, [&](int step, int row) {
        results[step] = convert<typename Output::Stored>(P::Epilogue::evaluate(arguments, row, channel, gates));
      });
      for_pixels<P::scaled_pixels, batch>(
          image, first, [&](int step, int row) { Output::store(arguments, row, channel, results[step]); });
    }
  }

  // A block on its own is no cluster, and needs no messages.
  static __forceinline__ void deliver(float value, int part, float& slot, Barrier& arrival) {
    if constexpr (P::parts > 1) {
      send(value, part, slot, arrival);
    } else {
      slot = value;
    }
  }

  static __forceinline__ void await(const Barrier& arrival) { P::parts > 1 ? arrival.wait(0) : __syncthreads(); }

  static __forceinline__ void run(const auto& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int image = (arguments.backwards ? P::blocks - 1 - blockIdx.x : blockIdx.x) / P::parts;
    let_next_kernel_start(arguments);
    if constexpr (P::parts > 1) {
      if (threadIdx.x == 0) {
        const auto expect = [](Barrier& barrier, int floats) {
          barrier.initialise(1);
          barrier.arrive_expecting(floats * sizeof(float));
        };
        expect(shared.sums_arrived, P::parts * own_channels());
        expect(shared.hidden_arrived, P::parts * P::squeezed);
        expect(shared.gates_arrived, P::channels);
      }
      __syncthreads();
      sync_cluster();
    }
    typename P::SqueezeEpilogue::template ForColumns<1> hidden;
    typename P::ExciteEpilogue::template ForColumns<1> gate;
    hidden.hold(arguments, smaller(threadIdx.x, P::squeezed - 1));
    gate.hold(arguments, smaller(rank() * share + threadIdx.x, P::channels - 1));
    load_weights<typename P::SqueezeWeights>(arguments, shared.squeeze_weights);
    load_weights<typename P::ExciteWeights>(arguments, shared.excite_weights);
    wait_for_earlier_kernels();

    compute_means(arguments, shared, image);
    squeeze(shared, [&](const auto& sum) { return hidden.evaluate(arguments, 0, sum); });
    excite(shared, [&](const auto& sum) { return gate.evaluate(arguments, 0, sum); });
    scale(arguments, shared, image);
  }
};

}  // namespace inferfuse
