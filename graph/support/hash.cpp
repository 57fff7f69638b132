#include "graph/support/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <array>

namespace inferfuse {
namespace {

Digest digest_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

}  // namespace

Digest Digest::then(std::span<const std::byte> bytes) const { return then(digest_of(bytes)); }

Digest Digest::then(std::string_view text) const { return then(std::as_bytes(std::span(text))); }

Digest Digest::then(const Digest& other) const {
  const std::array words{high, low, other.high, other.low};
  return digest_of(std::as_bytes(std::span(words)));
}

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

}  // namespace inferfuse
