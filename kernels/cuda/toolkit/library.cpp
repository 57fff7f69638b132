#include "kernels/cuda/toolkit/library.h"

namespace inferfuse::cuda {

std::vector<std::string> toolkit_paths(const std::string& file) {
  // The wheels are nvidia/*/lib. Those for CUDA 13 share a folder, but for cuDNN's.
  const std::string folder = INFERFUSE_CUDA_LIBRARY_DIR "/";
  return {file, folder + file, folder + "../../cudnn/lib/" + file, folder + "../../cublas/lib/" + file,
          "/usr/local/cuda/lib64/" + file};
}

}  // namespace inferfuse::cuda
