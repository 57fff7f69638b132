#include "kernels/cpu/families.h"

#include "graph/operators/pointwise.h"
#include "kernels/cpu/formula.h"

namespace inferfuse::cpu {

KernelPtr choose_kernel(Request& request) {
  if (request.pointwise != nullptr &&
      !Formula::supports(request.pointwise->as<Pointwise>()->expression, *request.target.routines))
    return nullptr;
  for (const auto family :
       {window_kernel,     winograd_kernel, winograd_line_kernel, product_kernel, packed_kernel,   compaction_kernel,
        pointwise_kernel,  rows_kernel,     reduce_kernel,        gather_kernel,  pad_kernel,      attention_kernel,
        recurrence_kernel, sample_kernel,   fourier_kernel,       sort_kernel,    suppress_kernel, arg_extreme_kernel,
        cumulative_kernel, scatter_kernel,  extremes_kernel}) {
    if (KernelPtr kernel = family(request)) return kernel;
  }
  return nullptr;
}

}  // namespace inferfuse::cpu
