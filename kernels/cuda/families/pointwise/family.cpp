#include <algorithm>

#include "graph/operators/pointwise.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda {
namespace {

constexpr std::int64_t threads = 256;

std::string decline(const Graph& body, const Target& /*target*/) {
  BodyReader reader(body);
  return std::string(reader.take<Pointwise>() != nullptr && reader.finished() ? "" : other_operators);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  Epilogue epilogue(problem, {nullptr, BodyReader(problem.body).take<Pointwise>()});

  // Threads follow the output's memory, through as few axes as all tensors allow.
  std::vector layouts{epilogue.output.layout};
  for (const Operand& operand : epilogue.operands) layouts.push_back(operand.layout);
  for (Layout& layout : layouts) layout = layout.transposed(epilogue.output.layout.order());
  coalesce(layouts);
  epilogue.output.layout = layouts[0];
  for (std::size_t i = 1; i < layouts.size(); ++i) epilogue.operands[i - 1].layout = layouts[i];

  const std::int64_t elements = element_count(layouts[0].shape);
  const std::int64_t columns = layouts[0].shape.back();
  const bool fills_the_gpu = planned_size(elements, target) >= target.multiprocessors * threads * 4;
  const std::int64_t vector = planned_width(columns, fills_the_gpu ? 8 : target.flexible ? 1 : 2, target);
  KernelWriter writer("pointwise", "PointwiseKernel", target);
  writer.size("rows", elements / columns);
  writer.size("vectors_per_row", columns / vector);
  writer.constant("vector", vector);
  writer.limit_runs(vector);
  writer.epilogue(epilogue, MatrixAxes::last(layouts[0].rank()));
  return {writer.finish("", {ceil_div(elements / vector, threads), threads})};
}

}  // namespace

const Family pointwise_family{"pointwise", decline, nullptr, candidates};

}  // namespace inferfuse::cuda
