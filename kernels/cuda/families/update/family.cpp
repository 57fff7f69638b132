#include "graph/operators/update.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::update {
namespace {

constexpr std::int64_t threads = 256;

/// The scheduler has put the whole tensor where the result is to lie.
std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Update>(problem.body).anchor;
  const Update& update = *node.as<Update>();
  const Value part = node.input(1);
  const MatrixAxes matrix = MatrixAxes::first(update.axis + 1, part.rank());
  const Size rows = element_count(select_axes(part.sizes(), matrix.rows));
  const Size columns = element_count(select_axes(part.sizes(), matrix.columns));
  const std::int64_t vector = planned_width(columns, 4, target);

  KernelWriter writer("update", "UpdateKernel", target);
  writer.size("rows", rows);
  writer.size("rows_per_sample", element_count(std::span(part.sizes()).subspan(1, update.axis)));
  writer.size("vectors_per_row", columns / vector);
  writer.constant("vector", vector);
  writer.size("part_length", part.sizes()[update.axis]);
  writer.size("whole_length", node.output().sizes()[update.axis]);
  writer.size("start_count", update.extent - part.sizes()[update.axis] + 1);
  writer.limit_runs(vector);
  writer.type("Part", writer.access(problem.operand(part), matrix));
  writer.type("Starts", writer.access(problem.operand(node.input(2)), {{0}, {}}));
  writer.type("Output", writer.access(problem.outputs[0], matrix));
  return {writer.finish("", {ceil_div(rows * (columns / vector), threads), threads})};
}

}  // namespace

const Family family{"update", unless_one_of<Update>, nullptr, candidates};

}  // namespace inferfuse::cuda::update
