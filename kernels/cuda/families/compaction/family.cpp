#include "graph/operators/compaction.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::compaction {
namespace {

constexpr std::int64_t threads = 256;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *problem.body.outputs()[0].node;
  const Sizes& shape = node.input(0).sizes();
  const bool lists = node.as<LocateTrue>() != nullptr;
  Operand mask = problem.operand(node.input(0));
  mask.layout.element = DataType::uint8;

  KernelWriter writer("compaction", lists ? "LocateKernel" : "CountKernel", target);
  writer.limit_runs(1);
  writer.size("elements", element_count(shape));
  writer.constant("share", mask_chunk / threads);
  writer.type("Mask", writer.access(mask, {all_axes(std::ssize(shape)), {}}));
  writer.type("Output", writer.access(problem.outputs[0], {{0}, lists ? Axes{1} : Axes{}}));
  if (lists) {
    writer.size("count", node.output().sizes()[1]);
    writer.type("Shape", extents_type(writer, shape));
    writer.type("Totals", writer.access(problem.operand(node.input(1)), {{0}, {}}));
  }
  return {writer.finish("", {ceil_div(element_count(shape), mask_chunk), threads})};
}

}  // namespace

const Family family{"compaction", unless_one_of<CountTrue, LocateTrue>, nullptr, candidates};

}  // namespace inferfuse::cuda::compaction
