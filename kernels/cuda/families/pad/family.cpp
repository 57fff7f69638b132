#include <ranges>

#include "graph/operators/pad.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::pad {
namespace {

constexpr std::int64_t threads = 256;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Pad>(problem.body).anchor;
  const Sizes& shape = node.output().sizes();
  const MatrixAxes memory_order{problem.outputs[0].layout.order(), {}};
  KernelWriter writer("pad", "PadKernel", target);
  std::vector<std::string> axes;
  for (const std::int64_t axis : memory_order.rows | std::views::reverse) {
    axes.push_back(
        instantiate("PaddedAxis", {writer.number(node.input(0).sizes()[axis]),
                                   writer.number(node.as<Pad>()->before[axis]), writer.number(shape[axis])}));
  }
  writer.size("elements", element_count(shape));
  writer.limit_runs(1);
  writer.type("Axes", instantiate("List", axes));
  writer.type("Input", writer.access(problem.operand(node.input(0)), memory_order));
  writer.type("Fill", writer.access(problem.operand(node.input(1)), {}));
  writer.type("Output", writer.access(problem.outputs[0], memory_order));
  return {writer.finish("", {ceil_div(element_count(shape), threads), threads})};
}

}  // namespace

const Family family{"pad", unless_one_of<Pad>, nullptr, candidates};

}  // namespace inferfuse::cuda::pad
