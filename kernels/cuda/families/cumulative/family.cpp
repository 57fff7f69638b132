#include <array>

#include "graph/operators/cumulative.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::cumulative {
namespace {

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Cumulative>(problem.body).anchor;
  const Cumulative& op = *node.as<Cumulative>();
  return line_kernels("cumulative", "CumulativeKernel", problem.operand(node.input(0)), problem.outputs[0], op.axis,
                      target, [&](KernelWriter& writer) {
                        constexpr std::array combiners{"Sum", "Product", "LogSumExp"};
                        writer.type("How", combiners.at(static_cast<std::size_t>(op.kind)));
                        writer.constant("exclusive", op.exclusive);
                        writer.constant("reverse", op.reverse);
                      });
}

}  // namespace

const Family family{"cumulative", unless_one_of<Cumulative>, nullptr, candidates};

}  // namespace inferfuse::cuda::cumulative
