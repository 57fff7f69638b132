#include "graph/operators/key_spans.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::key_spans {
namespace {

constexpr std::int64_t warps = 4;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<KeySpans>(problem.body).anchor;
  const Value mask = node.input(0);
  const MatrixAxes axes = MatrixAxes::last(mask.rank());
  const Size rows = element_count(select_axes(mask.sizes(), axes.rows));

  KernelWriter writer("key_spans", "KeySpansKernel", target);
  writer.size("rows", rows);
  writer.size("keys", mask.sizes().back());
  writer.real_constant("hiding", node.as<KeySpans>()->hiding);
  writer.limit_runs(1);
  writer.type("Mask", writer.access(problem.operand(mask), axes));
  writer.type("Output", writer.access(problem.outputs[0], axes));
  return {writer.finish("", {ceil_div(rows, warps), 32 * warps})};
}

}  // namespace

const Family family{"key_spans", unless_one_of<KeySpans>, nullptr, candidates};

}  // namespace inferfuse::cuda::key_spans
