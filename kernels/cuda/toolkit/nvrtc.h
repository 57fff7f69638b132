// NVRTC without its types. It needs no GPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace inferfuse::cuda::nvrtc {

/// Such as "13.0". Throws, with the reason, if no usable NVRTC is installed.
std::string version();

/// The newest architecture that NVRTC knows and that is no newer than this one. 90 is Hopper.
int nearest_architecture(int architecture);

enum class Code : std::uint8_t { machine, ptx };

/// Compiles a source that may include the embedded headers.
std::string compile(const std::string& source, const std::vector<std::string>& options, Code code);

}  // namespace inferfuse::cuda::nvrtc
