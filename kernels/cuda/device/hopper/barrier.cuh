// Barriers in shared memory, and the blocks of a cluster.
#pragma once

#include "kernels/cuda/device/block.cuh"

namespace inferfuse {

/// True in one lane of a converged warp, and always the same one.
__forceinline__ bool elect_one() {
  uint32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// The same variable in another block of the cluster.
__forceinline__ uint32 in_block(const void* pointer, int rank) {
  uint32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

/// Waits for every thread of the cluster, and publishes the barriers that they have initialised.
__forceinline__ void sync_cluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;"
      "barrier.cluster.arrive.relaxed;"
      "barrier.cluster.wait;" ::
          : "memory");
}

/// Orders this thread's writes to shared memory before later reads by the copy engine or the tensor cores.
__forceinline__ void publish_to_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A phase ends when all arrivals, and all the bytes that they announced, have come.
class Barrier {
 public:
  __forceinline__ void initialise(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __forceinline__ void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(this, rank)) : "memory");
  }

  __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Waits for the end of phase number `phase`, counted from 0; phase -1 has always ended. Only its parity is seen,
  /// so the phase before it must be known to have ended.
  __forceinline__ void wait(int phase) const {
    asm volatile(
        "{ .reg .pred done;"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  __forceinline__ uint32 address() const { return shared_address(this); }

 private:
  uint64 state_;
};

/// Writes to `slot` in another block of the cluster, and counts the bytes on that block's `barrier`.
__forceinline__ void send(const Vector<float, 4>& values, int rank, Vector<float, 4>& slot, Barrier& barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   in_block(&slot, rank)),
               "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(in_block(&barrier, rank))
               : "memory");
}

__forceinline__ void send(float value, int rank, float& slot, Barrier& barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(in_block(&slot, rank)),
      "f"(value), "r"(in_block(&barrier, rank))
      : "memory");
}

}  // namespace inferfuse
