#include "graph/operators/gather.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::gather {
namespace {

constexpr std::int64_t threads = 256;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Gather>(problem.body).anchor;
  const std::int64_t axis = node.as<Gather>()->axis;
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const Size elements = element_count(node.output().sizes());
  const Size columns = element_count(std::span(data.sizes()).subspan(axis + 1));
  const std::int64_t vector = planned_width(columns, 4, target);

  KernelWriter writer("gather", "GatherKernel", target);
  writer.size("rows", elements / columns);
  writer.size("vectors_per_row", columns / vector);
  writer.constant("vector", vector);
  writer.size("choices", data.sizes()[axis]);
  writer.size("index_count", element_count(indices.sizes()));
  writer.limit_runs(vector);
  writer.type("Data", writer.access(problem.operand(data), MatrixAxes::first(axis + 1, data.rank())));
  writer.type("Indices", writer.access(problem.operand(indices), MatrixAxes::first(indices.rank(), indices.rank())));
  writer.type("Output",
              writer.access(problem.outputs[0], MatrixAxes::first(axis + indices.rank(), node.output().rank())));
  return {writer.finish("", {ceil_div(elements / vector, threads), threads})};
}

}  // namespace

const Family family{"gather", unless_one_of<Gather>, nullptr, candidates};

}  // namespace inferfuse::cuda::gather
