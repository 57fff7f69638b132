#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace inferfuse {

/// Uninitialised memory that starts on a cache line.
std::shared_ptr<std::byte> allocate_aligned(std::int64_t bytes);

}  // namespace inferfuse
