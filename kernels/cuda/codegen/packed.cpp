#include "kernels/cuda/codegen/packed.h"

#include <string>

namespace inferfuse::cuda {

std::int64_t unit_size(const Packing& packing) {
  return packing.bits < 8 && packing.block % 32 == 0 ? 32 : Packing::block_unit;
}

void write_packing(KernelWriter& writer, const Problem& problem, const Packing& packing,
                   std::span<const Value> tensors) {
  const MatrixAxes axes = MatrixAxes::last(tensors[0].rank());
  const bool has_zeros = tensors.size() > 2;
  writer.constant("bits", packing.bits);
  writer.constant("block", packing.block);
  writer.constant("depth", packing.depth);
  writer.constant("has_zeros", has_zeros ? 1 : 0);
  writer.limit_runs(unit_size(packing) * packing.bits / 8);
  writer.type("Codes", writer.access(problem.operand(tensors[0]), axes));
  writer.limit_runs(Packing::block_unit);
  const std::string scales = writer.access(problem.operand(tensors[1]), axes);
  writer.type("Scales", scales);
  writer.type("Zeros", has_zeros ? writer.access(problem.operand(tensors[2]), axes) : scales);
}

}  // namespace inferfuse::cuda
