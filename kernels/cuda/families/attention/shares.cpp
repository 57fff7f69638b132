#include "kernels/cuda/families/attention/shares.h"

#include "kernels/cuda/codegen/parts.h"

namespace inferfuse::cuda {
namespace {

/// Those of one warp.
constexpr std::int64_t most_split_queries = 16;
constexpr std::int64_t most_key_parts = 32;

}  // namespace

AttentionShares::AttentionShares(const Attention& nodes, std::int64_t queries, std::int64_t tile_keys,
                                 std::optional<std::int64_t> least_part_keys, const Target& target)
    : nodes_(nodes), tile_keys_(tile_keys), key_tiles_(ceil_div(nodes.keys().sizes().back(), tile_keys)) {
  const Sizes& result = nodes.output.anchor->output().sizes();
  const Size rows = result.rbegin()[1];
  heads_ = element_count(std::span(result).first(result.size() - 2));
  blocks_per_head_ = ceil_div(rows, queries);
  has_few_queries_ = least_part_keys && rows.is_constant() && rows <= most_split_queries;
  if (!has_few_queries_ || nodes.output.pointwise != nullptr || nodes.quantiser != nullptr) return;

  // The number of parts is a size like any other, so a growing cache needs no further plans.
  const std::int64_t most_blocks = std::min<std::int64_t>(2 * target.multiprocessors, max_counters);
  const Size most_parts = larger(smaller(most_blocks / heads_, most_key_parts), 1);
  tiles_per_part_ = larger(ceil_div(key_tiles_, most_parts), ceil_div(least_part_keys.value_or(1), tile_keys));
  blocks_per_head_ = ceil_div(key_tiles_, tiles_per_part_);
  splits_keys_ = varies(blocks_per_head_, target) || blocks_per_head_ > 1;
  // Each lane has four numbers of the softmax, and half a row's worth of sums.
  const std::int64_t part_bytes = 32 * (4 + round_up(result.back().pin(), 16) / 2) * 4;
  if (splits_keys_) workspace_bytes_ = most_blocks * part_bytes;
}

void AttentionShares::write(KernelWriter& writer, const Problem& problem) const {
  Sizes scores = nodes_.softmax->output().sizes();
  writer.size("rows", scores.rbegin()[1], has_few_queries_);
  writer.size("keys", scores.back());
  writer.size("key_tiles", key_tiles_);
  writer.constant("tile_keys", tile_keys_);
  writer.size("blocks_per_head", blocks_per_head_);
  writer.constant("splits_keys", splits_keys_);
  if (splits_keys_) {
    writer.size("tiles_per_part", tiles_per_part_);
    define_workspace(writer, problem);
  }
  writer.constant("has_spans", nodes_.has_spans());
  if (!nodes_.has_spans()) return;
  const Operand& spans = problem.operand(nodes_.softmax->input(1));
  scores.back() = spans.layout.shape.back();
  writer.type("Spans", writer.access(spans.with(spans.layout.broadcast(scores)), MatrixAxes::last(std::ssize(scores))));
}

}  // namespace inferfuse::cuda
