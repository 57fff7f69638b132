#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace inferfuse {

/// A 128-bit digest, long enough to stand for what was hashed.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  auto operator<=>(const Digest&) const = default;

  /// The digest of what this one covers followed by more data.
  [[nodiscard]] Digest then(std::span<const std::byte> bytes) const;
  [[nodiscard]] Digest then(std::string_view text) const;
  [[nodiscard]] Digest then(const Digest& other) const;

  std::string hex() const;
};

}  // namespace inferfuse
