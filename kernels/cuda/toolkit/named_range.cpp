#include "kernels/cuda/toolkit/named_range.h"

// NVTX is headers alone, and a package of the toolkit that need not be installed.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

void inferfuse::cuda::NamedRange::push(const std::string& name) { nvtxRangePushA(name.c_str()); }
void inferfuse::cuda::NamedRange::pop() { nvtxRangePop(); }
#else
void inferfuse::cuda::NamedRange::push(const std::string& /*name*/) {}
void inferfuse::cuda::NamedRange::pop() {}
#endif
