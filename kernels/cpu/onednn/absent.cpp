// Takes the place of family.cpp in a build without oneDNN.

#include "kernels/cpu/families.h"

namespace inferfuse::cpu {

bool has_onednn() { return false; }

KernelPtr onednn_kernel(Problem& /*problem*/) { return nullptr; }

}  // namespace inferfuse::cpu
