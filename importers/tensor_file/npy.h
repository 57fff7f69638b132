#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <span>
#include <string_view>

#include "inferfuse/tensor.h"

namespace inferfuse {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// Fills its argument with the next bytes of a file or an archive member, or throws.
using ReadBytes = std::function<void(std::span<std::byte>)>;

/// Decodes .npy data of `size` bytes. Whatever the header claims, no tensor larger than that is allocated.
Tensor decode_npy(const ReadBytes& read, std::int64_t size);

/// NumPy has no bfloat16, so that is encoded as float32.
void encode_npy(const Tensor& tensor, std::ostream& stream);

}  // namespace inferfuse
