#pragma once

#include <span>

namespace inferfuse::cuda {

struct EmbeddedHeader {
  const char* path;
  const char* text;
};

/// Every .cuh file of the project. The build generates the definition.
std::span<const EmbeddedHeader> embedded_headers();

}  // namespace inferfuse::cuda
