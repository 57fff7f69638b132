#include "kernels/cuda/toolkit/library.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <climits>

namespace inferfuse::cuda {
namespace {

std::string nvrtc_file(int major) { return fmt::format("libnvrtc.so.{}", major); }

std::vector<std::string> paths_beside(const std::string& nvrtc_folder, const std::string& file) {
  std::vector paths{file};
  for (const std::string& folder : {nvrtc_folder, std::string(INFERFUSE_CUDA_LIBRARY_DIR)}) {
    // The wheels are nvidia/*/lib. Those for CUDA 13 share a folder, but for cuDNN's.
    for (const char* neighbour : {"", "/../../cudnn/lib", "/../../cublas/lib"}) {
      if (!folder.empty()) paths.push_back(fmt::format("{}{}/{}", folder, neighbour, file));
    }
  }
  paths.push_back("/usr/local/cuda/lib64/" + file);
  return paths;
}

/// Empty unless NVRTC is loaded.
std::string nvrtc_folder() {
  void* nvrtc = dlopen(nvrtc_file(toolkit_major()).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (nvrtc == nullptr) return {};
  std::array<char, PATH_MAX> folder{};
  dlinfo(nvrtc, RTLD_DI_ORIGIN, folder.data());
  dlclose(nvrtc);
  return folder.data();
}

/// Without a driver, nothing will be run, so any release may compile.
int driver_major() {
  int version = INT_MAX;
  if (void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (void* ask = dlsym(driver, "cuDriverGetVersion")) reinterpret_cast<decltype(&cuDriverGetVersion)>(ask)(&version);
  }
  return version / 1000;
}

int choose_major() {
  constexpr int built_with = CUDA_VERSION / 1000;
  const int newest = std::max(driver_major(), 12);
  // Python's package loads NVRTC from NVIDIA's wheels, so one that is loaded comes first.
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const int major : {built_with, 13, 12}) {
      const auto opens = [&](const std::string& path) {
        return dlopen(path.c_str(), RTLD_NOW | only_loaded) != nullptr;
      };
      if (major <= newest && std::ranges::any_of(paths_beside("", nvrtc_file(major)), opens)) return major;
    }
  }
  return std::min(built_with, newest);
}

}  // namespace

int toolkit_major() {
  static const int major = choose_major();
  return major;
}

std::vector<std::string> toolkit_paths(const std::string& file) { return paths_beside(nvrtc_folder(), file); }

}  // namespace inferfuse::cuda
