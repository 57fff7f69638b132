#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  const char* description = nullptr;
  driver().cuGetErrorString(result, &description);
  failed("CUDA failed while {}: {} (error {})", doing, description != nullptr ? description : "unknown",
         static_cast<int>(result));
}

Current::Current(const SharedContext& context) {
  check(driver().cuCtxPushCurrent(context.get()), "entering its context");
}

Current::~Current() { driver().cuCtxPopCurrent(nullptr); }

}  // namespace inferfuse::cuda
