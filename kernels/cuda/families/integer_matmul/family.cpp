#include <algorithm>
#include <limits>

#include "graph/operators/matmul.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::integer_matmul {
namespace {

constexpr std::int64_t threads = 256;

/// The shape of an operand with the result's batch axes.
Sizes stacked_shape(const Node& product, int side) {
  Sizes shape = product.output().sizes();
  std::copy_n(product.input(side).sizes().end() - 2, 2, shape.end() - 2);
  return shape;
}

bool shares_right(const Node& product) { return product.input(1).rank() == 2; }

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match<MatMul>(body);
  if (!nodes || nodes.pointwise != nullptr || is_floating(nodes.result().element()))
    return std::string(other_operators);
  const Sizes right = stacked_shape(*nodes.anchor, 1);
  const bool fits = element_count(right) / right.back() <= std::numeric_limits<std::int32_t>::max();
  return fits || shares_right(*nodes.anchor) ? "" : "the batch needs 64-bit indices";
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<MatMul>(problem.body).anchor;
  const Sizes& shape = node.output().sizes();
  const MatrixAxes axes = MatrixAxes::last(std::ssize(shape));

  KernelWriter writer("integer_matmul", "IntegerMatMulKernel", target);
  writer.limit_runs(1);
  writer.size("elements", element_count(shape));
  writer.size("rows", shape.rbegin()[1]);
  writer.size("columns", shape.back());
  writer.size("depth", node.input(0).sizes().back());
  writer.constant("shares_right", shares_right(node));
  for (const int side : {0, 1}) {
    const Operand& operand = problem.operand(node.input(side));
    writer.type(side == 0 ? "Left" : "Right",
                writer.access(operand.with(operand.layout.broadcast(stacked_shape(node, side))), axes));
  }
  writer.type("Output", writer.access(problem.outputs[0], axes));
  return {writer.finish("", {ceil_div(element_count(shape), threads), threads})};
}

}  // namespace

const Family family{"integer_matmul", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::integer_matmul
