#include "graph/operators/reinterpret.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::reinterpret {
namespace {

constexpr std::int64_t threads = 256;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Reinterpret>(problem.body).anchor;
  const Size elements = element_count(node.output().sizes());
  const MatrixAxes memory_order{problem.outputs[0].layout.order(), {}};

  KernelWriter writer("reinterpret", "ReinterpretKernel", target);
  writer.limit_runs(1);
  writer.size("elements", elements);
  // The device has no name of its own for bool, whose bits are those of the same number.
  const DataType from = node.input(0).element();
  writer.type("From", device_type(from == DataType::boolean ? DataType::uint8 : from));
  writer.type("To", device_type(node.output().element()));
  writer.type("Input", writer.access(problem.operand(node.input(0)), memory_order));
  writer.type("Output", writer.access(problem.outputs[0], memory_order));
  return {writer.finish("", {ceil_div(elements, threads), threads})};
}

}  // namespace

const Family family{"reinterpret", unless_one_of<Reinterpret>, nullptr, candidates};

}  // namespace inferfuse::cuda::reinterpret
