#include "kernels/cpu/routines.h"

#include <vector>

namespace inferfuse::cpu {

// clang-format off
namespace baseline { const Routines& routines(); const QuantisedRoutines& quantised_routines(); }
namespace avx2 { const Routines& routines(); const QuantisedRoutines& quantised_routines(); }
namespace avx512 { const Routines& routines(); const QuantisedRoutines& quantised_routines(); }
namespace avx2_vnni { const QuantisedRoutines& quantised_routines(); }
namespace avx512_vnni { const QuantisedRoutines& quantised_routines(); }
// clang-format on

namespace {

std::vector<Routines> find_routines() {
  std::vector<Routines> found;
  const auto add = [&](const char* name, const Routines& floats, const QuantisedRoutines& quantised) {
    Routines& routines = found.emplace_back(floats);
    routines.name = name;
    routines.quantised = &quantised;
  };
#ifdef __x86_64__
  // Every processor with AVX2 has F16C too.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni"))
    add("avx512-vnni", avx512::routines(), avx512_vnni::quantised_routines());
  if (has_avx512) add("avx512", avx512::routines(), avx512::quantised_routines());
  if (has_avx2 && __builtin_cpu_supports("avxvnni"))
    add("avx2-vnni", avx2::routines(), avx2_vnni::quantised_routines());
  if (has_avx2) add("avx2", avx2::routines(), avx2::quantised_routines());
#endif
  add("baseline", baseline::routines(), baseline::quantised_routines());
  return found;
}

}  // namespace

std::span<const Routines> supported_routines() {
  // It is never destroyed, since other threads may still run a model while the process exits.
  static const auto* const supported = new std::vector(find_routines());
  return *supported;
}

}  // namespace inferfuse::cpu
