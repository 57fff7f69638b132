// Random operators keep no state. Each element is a hash of its position, of its node's turn, and of a key that the
// runtime hands to the stage as a last, hidden input.
#pragma once

#include <cstdint>

#include "inferfuse/tensor.h"

namespace inferfuse {

/// The key for a model's run of this number, as uint64[2]. The first element depends on both arguments. The second
/// depends on `run` alone, and serves the nodes that bring a seed of their own.
Tensor random_key(std::uint64_t seed, std::uint64_t run);
/// A run's key for one trip of a loop that is not unrolled. Trip 0 is outside any loop, and has the key itself.
Tensor random_key_in(const Tensor& key, std::uint64_t trip);

}  // namespace inferfuse
