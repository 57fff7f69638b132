// cuDNN and cuBLASLt as kernel families.
#pragma once

#include "kernels/cuda/families/family.h"

namespace inferfuse::cuda::libraries {

/// Gives the libraries the part in `own`, the choice among our families, that the target allows them: rivals of ours,
/// a fallback for what ours decline, or the first choice. A candidate of theirs may be refused when it is loaded.
Choice with_libraries(Choice own, const Graph& body, const Target& target);

}  // namespace inferfuse::cuda::libraries
