// Takes the place of this folder's other files in a build without the CUDA toolkit.

#include "graph/support/fail.h"
#include "kernels/cuda/families/libraries/call.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "kernels/cuda/toolkit/pinned_memory.h"

namespace inferfuse::cuda {
namespace {

[[noreturn]] void refuse() {
  failed("this build has no CUDA support: run tools/quickstart.sh, or install CUDA 12.4 or later and build again");
}

}  // namespace

std::shared_ptr<Gpu> Gpu::open(int /*index*/, std::int64_t /*memory_limit*/) { refuse(); }

std::shared_ptr<std::byte> allocate_pinned(Gpu& /*gpu*/, std::size_t /*bytes*/) { refuse(); }

std::string why_unavailable(Library /*library*/) { return "this build has no CUDA support"; }

std::string nvrtc::version() { refuse(); }

int nvrtc::nearest_architecture(int /*architecture*/) { refuse(); }

std::string nvrtc::compile(const std::string& /*source*/, const std::vector<std::string>& /*options*/, Code /*code*/) {
  refuse();
}

}  // namespace inferfuse::cuda
