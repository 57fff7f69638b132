#include "kernels/cpu/routines.h"

namespace inferfuse::cpu {

// clang-format off
namespace baseline { const Routines& routines(); }
namespace avx2 { const Routines& routines(); }
namespace avx512 { const Routines& routines(); }
// clang-format on

std::vector<const Routines*> supported_routines() {
  std::vector<const Routines*> supported;
#ifdef __x86_64__
  // Every processor with AVX2 has F16C too.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx2 && has_avx512) supported.push_back(&avx512::routines());
  if (has_avx2) supported.push_back(&avx2::routines());
#endif
  supported.push_back(&baseline::routines());
  return supported;
}

}  // namespace inferfuse::cpu
