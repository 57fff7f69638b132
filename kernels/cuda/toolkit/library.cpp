#include "kernels/cuda/toolkit/library.h"

#include <cuda.h>

#include <array>
#include <climits>

namespace inferfuse::cuda {
namespace {

/// Empty unless NVRTC is loaded, as Python's package sees to where NVIDIA's wheels are installed.
std::string nvrtc_folder() {
  void* nvrtc = dlopen(fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (nvrtc == nullptr) return {};
  std::array<char, PATH_MAX> folder{};
  dlinfo(nvrtc, RTLD_DI_ORIGIN, folder.data());
  dlclose(nvrtc);
  return folder.data();
}

}  // namespace

std::vector<std::string> toolkit_paths(const std::string& file) {
  std::vector paths{file};
  for (const std::string& folder : {nvrtc_folder(), std::string(INFERFUSE_CUDA_LIBRARY_DIR)}) {
    // The wheels are nvidia/*/lib. Those for CUDA 13 share a folder, but for cuDNN's.
    for (const char* neighbour : {"", "/../../cudnn/lib", "/../../cublas/lib"}) {
      if (!folder.empty()) paths.push_back(fmt::format("{}{}/{}", folder, neighbour, file));
    }
  }
  paths.push_back("/usr/local/cuda/lib64/" + file);
  return paths;
}

}  // namespace inferfuse::cuda
