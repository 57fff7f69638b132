#include "graph/operators/arg_extreme.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::arg_extreme {
namespace {

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<ArgExtreme>(problem.body).anchor;
  const ArgExtreme& op = *node.as<ArgExtreme>();
  return line_kernels("arg_extreme", "ArgExtremeKernel", problem.operand(node.input(0)), problem.outputs[0], op.axis,
                      target, [&](KernelWriter& writer) {
                        writer.constant("largest", op.largest);
                        writer.constant("last", op.last);
                      });
}

}  // namespace

const Family family{"arg_extreme", unless_one_of<ArgExtreme>, nullptr, candidates};

}  // namespace inferfuse::cuda::arg_extreme
