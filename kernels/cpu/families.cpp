#include "kernels/cpu/families.h"

#include "graph/operators/pointwise.h"
#include "kernels/cpu/formula.h"

namespace inferfuse::cpu {

KernelPtr choose_kernel(Problem& problem) {
  if (problem.pointwise != nullptr &&
      !Formula::supports(problem.pointwise->as<Pointwise>()->expression, *problem.target.routines))
    return nullptr;
  for (const auto family : {onednn_kernel, window_kernel, winograd_kernel, product_kernel, pointwise_kernel,
                            rows_kernel, reduce_kernel, gather_kernel, pad_kernel}) {
    if (KernelPtr kernel = family(problem)) return kernel;
  }
  return nullptr;
}

}  // namespace inferfuse::cpu
