#include <fmt/core.h>

#include <algorithm>

#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/staging.h"
#include "kernels/cuda/families/attention/shares.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::attention {
namespace {

constexpr std::int64_t chunk = 64;
constexpr std::int64_t max_head_width = 128;
constexpr std::int64_t long_sequence = 1024;

struct Tiling {
  std::int64_t warpgroups;
  std::int64_t keys;
  std::int64_t stages;
  std::int64_t occupancy;
  std::int64_t shared_bytes;
  std::int64_t passes = 1;
  bool overlaps = false;
};

/// It gives no reasons, since the `mma_attention` family, which comes next, has them.
std::string decline(const Graph& body, const Target& target) {
  const Attention nodes = match_attention(body);
  const bool fits =
      nodes.scores && nodes.quantiser == nullptr && target.is_hopper() && nodes.objection().empty() &&
      is_short_floating(tensor_core_element(nodes.queries().element(), target).value_or(DataType::float32)) &&
      nodes.softmax->output().rank() <= 4 && nodes.head_width() <= max_head_width;
  return fits ? "" : std::string(other_operators);
}

/// Sets the stages, the shared memory and the occupancy. Returns whether the tiling fits.
bool allocate(Tiling& tiling, const Attention& nodes, std::int64_t keys, const Target& target) {
  const std::int64_t key_chunks = ceil_div(nodes.queries().sizes().back().pin(), chunk);
  const std::int64_t value_chunks = ceil_div(nodes.values().sizes().back().pin(), chunk);
  // Overlapping keeps one tile's rounded weights beside the next one's scores.
  const std::int64_t registers = tiling.keys / 2 + value_chunks * 32 + 32 + (tiling.overlaps ? tiling.keys / 4 + 8 : 0);
  tiling.stages = tiling.overlaps ? 4 : std::min<std::int64_t>(ceil_div(keys, tiling.keys), 2);
  tiling.shared_bytes =
      (key_chunks + value_chunks) * (tiling.warpgroups * wgmma_rows + tiling.stages * tiling.keys) * step_bytes + 1024;
  const auto fits = [&](std::int64_t blocks) {
    return tiling.shared_bytes <= target.shared_bytes_per_block(blocks) &&
           registers <= register_limit(tiling.warpgroups * warpgroup_threads, blocks);
  };
  while (fits(tiling.occupancy + 1)) ++tiling.occupancy;
  return tiling.occupancy > 0;
}

/// The keys in even tiles, for up to three warpgroups. The most promising comes first.
std::vector<Tiling> tilings(const Attention& nodes, const Target& target) {
  // Where the keys vary, one kernel serves any number. Narrow tiles waste less of a short sequence.
  const Size& given_keys = nodes.keys().sizes().back();
  const bool keys_vary = varies(given_keys, target);
  const std::int64_t keys = keys_vary ? long_sequence : given_keys.pin();
  const std::int64_t usual = keys_vary && !reaches(given_keys, long_sequence, target) ? 64 : 128;
  std::vector<Tiling> list;
  const auto offer = [&](std::int64_t warpgroups, std::int64_t widest, bool overlaps) {
    if (std::ssize(list) >= target.breadth || (warpgroups > 1 && nodes.queries().sizes().rbegin()[1] <= wgmma_rows))
      return;
    Tiling tiling{.warpgroups = warpgroups,
                  .keys = round_up(ceil_div(keys, ceil_div(keys, widest)), wgmma_column_unit),
                  .overlaps = overlaps};
    const auto is_same = [&](const Tiling& t) {
      return t.warpgroups == warpgroups && t.keys == tiling.keys && t.overlaps == overlaps;
    };
    if (std::ranges::none_of(list, is_same) && allocate(tiling, nodes, keys, target)) list.push_back(tiling);
  };
  // Large blocks are fastest over a long sequence, if there are enough and all have as much to do.
  const Sizes& scores = nodes.softmax->output().sizes();
  const Size queries = element_count(std::span(scores).first(scores.size() - 1));
  if (usual == 128 && keys >= long_sequence && !nodes.has_spans() && queries.sample() >= 128 * target.multiprocessors)
    offer(3, 128, true);
  for (const std::int64_t warpgroups : {1, 2}) {
    for (const std::int64_t widest : {usual, 192 - usual, std::int64_t{208}}) offer(warpgroups, widest, false);
  }
  for (const std::int64_t warpgroups : {3, 2, 1}) {
    for (const std::int64_t widest : {128, 64}) {
      if (keys > 3 * widest) offer(warpgroups, widest, true);
    }
  }
  return list;
}

/// Adds those that load a head's keys only once, where there are enough heads to fill the GPU that way.
std::vector<Tiling> with_passes(std::vector<Tiling> list, const Attention& nodes, const Target& target) {
  if (varies(nodes.softmax->output().graph(), target) || nodes.has_spans()) return list;
  const Shape& scores = nodes.softmax->output().shape();
  const std::int64_t heads = element_count(std::span(scores).first(scores.size() - 2));
  const std::size_t count = list.size();
  for (std::size_t i = 0; i < count; ++i) {
    Tiling tiling = list[i];
    tiling.passes = ceil_div(scores.rbegin()[1], tiling.warpgroups * wgmma_rows);
    if (tiling.passes > 1 && !tiling.overlaps && tiling.stages * tiling.keys >= scores.back() &&
        heads > target.multiprocessors / 2)
      list.push_back(tiling);
  }
  if (list.size() > count && heads >= 2 * target.multiprocessors) std::swap(list[0], list[count]);
  return list;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Attention nodes = match_attention(problem.body);
  const Sizes& shape = nodes.output.anchor->output().sizes();
  const StackAxes axes = StackAxes::of_matrices(std::ssize(shape));
  const std::array operands{axes.stack_of(problem.operand(nodes.queries()), shape),
                            axes.transposed().stack_of(problem.operand(nodes.keys()), shape),
                            axes.stack_of(problem.operand(nodes.values()), shape)};
  const DataType element = operands[0].layout.element;
  const Epilogue epilogue(problem, nodes.output);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : with_passes(tilings(nodes, target), nodes, target)) {
    KernelWriter writer("attention", "AttentionKernel", target);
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
    writer.constant("passes", tiling.passes);
    writer.constant("overlaps", tiling.overlaps);
    writer.constant("columns", shape.back());
    writer.constant("unrolled_tiles",
                    !varies(key_tiles, target) && shares.takes_all_keys() && key_tiles <= 2 ? key_tiles : 1);
    writer.constant("guarded", nodes.is_guarded());
    writer.constant("key_width", nodes.queries().sizes().back().pin());
    writer.constant("stages", tiling.stages);
    writer.type("Element", device_type(element));
    writer.use_wgmma(element, tiling.keys);
    writer.use_wgmma(element, chunk);
    writer.limit_runs(1);
    shares.write(writer, problem);
    write_scores(writer, Epilogue::inner(problem, nodes.scores, element), axes.flattened());
    writer.limit_runs(2);
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, round_up(shape.back().pin(), chunk),
                        can_stage(epilogue, axes));
    kernels.push_back(
        writer.finish(fmt::format("{}x{}{}", tiling.warpgroups * wgmma_rows, tiling.keys,
                                  tiling.passes > 1 ? " in passes"
                                  : tiling.overlaps ? " overlapped"
                                                    : ""),
                      {shares.blocks(), tiling.warpgroups * warpgroup_threads, tiling.occupancy, tiling.shared_bytes}));
  }
  return kernels;
}

}  // namespace

const Family family{"attention", decline, attention_wish, candidates};

}  // namespace inferfuse::cuda::attention
