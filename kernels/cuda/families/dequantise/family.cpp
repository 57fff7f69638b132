#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::dequantise {
namespace {

constexpr std::int64_t threads = 256;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Dequantise>(problem.body).anchor;
  const Packing& packing = node.as<Dequantise>()->packing;
  const Size rows = element_count(node.output().sizes()) / packing.depth;
  KernelWriter writer("dequantise", "DequantiseKernel", target);
  writer.size("rows", rows);
  write_packing(writer, problem, packing, node.inputs());
  writer.type("Output", writer.access(problem.outputs[0], MatrixAxes::last(node.output().rank())));
  return {writer.finish("", {ceil_div(rows * ceil_div(packing.depth, Packing::block_unit), threads), threads})};
}

}  // namespace

const Family family{"dequantise", unless_one_of<Dequantise>, nullptr, candidates};

}  // namespace inferfuse::cuda::dequantise
