// NVRTC without its types. It needs no GPU.
#pragma once

#include <string>
#include <vector>

namespace inferfuse::cuda::nvrtc {

/// Such as "13.0". Throws, with the reason, if no usable NVRTC is installed.
std::string version();

/// Compiles a source that may include the embedded headers, and returns the machine code.
std::string compile(const std::string& source, const std::vector<std::string>& options);

}  // namespace inferfuse::cuda::nvrtc
