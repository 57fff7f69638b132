#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/staging.h"
#include "kernels/cuda/families/attention/shares.h"
#include "kernels/cuda/families/attention/tiling.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::attention {
namespace {

constexpr std::int64_t max_head_width = 128;

/// It gives no reasons, since the `mma_attention` family, which comes next, has them.
std::string decline(const Graph& body, const Target& target) {
  const Attention nodes = match_attention(body);
  const bool fits =
      nodes.scores && target.is_hopper() && nodes.objection().empty() &&
      is_short_floating(tensor_core_element(nodes.queries().element(), target).value_or(DataType::float32)) &&
      nodes.softmax->output().rank() <= 4 && nodes.head_width() <= max_head_width;
  return fits ? "" : std::string(other_operators);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Attention nodes = match_attention(problem.body);
  const Sizes& shape = nodes.output.anchor->output().sizes();
  const StackAxes axes = StackAxes::of_matrices(std::ssize(shape));
  const std::array operands{axes.stack_of(problem.operand(nodes.queries()), shape),
                            axes.transposed().stack_of(problem.operand(nodes.keys()), shape),
                            axes.stack_of(problem.operand(nodes.values()), shape)};
  const DataType element = operands[0].layout.element;
  const Epilogue epilogue = output_epilogue(problem, nodes);
  // The staging area has two bytes for each result.
  const std::int64_t staged = staged_bytes(epilogue, axes);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : promising_tilings(nodes, target)) {
    KernelWriter writer("attention", tiling.streams ? "StreamingAttentionKernel" : "AttentionKernel", target);
    const AttentionShares shares(nodes, tiling.passes * tiling.warpgroups * wgmma_rows, tiling.keys, {}, target);
    const Size key_tiles = shares.key_tiles();
    std::int64_t batch_axes = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Sizes& stack = operands.at(i).layout.shape;
      batch_axes |= ((stack[1] > 1 ? 1 : 0) | (stack[0] > 1 ? 2 : 0)) << 2 * i;
      writer.map({operands.at(i), i == 0 ? tiling.warpgroups * wgmma_rows : tiling.keys, chunk});
    }
    writer.constant("varies", batch_axes);
    writer.size("inner_batches", element_count(select_axes(shape, axes.inner_batch)));
    if (tiling.streams) {
      writer.include("kernels/cuda/families/attention/streaming.cuh");
      writer.size("shares", shares.blocks());
      writer.constant("producer_registers", producer_registers);
      writer.constant("consumer_registers", tiling.consumer_registers());
    } else {
      writer.constant("passes", tiling.passes);
      writer.constant("unrolled_tiles",
                      !varies(key_tiles, target) && shares.takes_all_keys() && key_tiles <= 2 ? key_tiles : 1);
    }
    writer.constant("columns", shape.back());
    writer.constant("guarded", nodes.is_guarded());
    writer.constant("key_width", nodes.queries().sizes().back().pin());
    writer.constant("stages", tiling.stages);
    writer.type("Element", device_type(element));
    writer.use_wgmma(element, tiling.keys);
    writer.use_wgmma(element, chunk);
    writer.limit_runs(1);
    shares.write(writer, problem);
    write_scores(writer, problem, nodes, axes.flattened());
    writer.limit_runs(2);
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, round_up(shape.back().pin(), chunk),
                        staged == 1 || staged == 2);
    const Size blocks = tiling.streams ? smaller(shares.blocks(), target.multiprocessors) : shares.blocks();
    kernels.push_back(writer.finish(tiling.name(), {blocks, tiling.threads(), tiling.occupancy, tiling.shared_bytes}));
  }
  return kernels;
}

}  // namespace

const Family family{"attention", decline, attention_wish, candidates};

}  // namespace inferfuse::cuda::attention
