#include <fmt/core.h>

#include <algorithm>

#include "graph/tensors/element.h"
#include "kernels/cuda/families/attention/shares.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::few_queries {
namespace {

constexpr std::int64_t most_queries = 16;
constexpr std::int64_t max_head_width = 128;
/// Lanes load so many elements at once.
constexpr std::int64_t piece = 8;

/// It gives no reasons, since the families that come next take all that it does.
std::string decline(const Graph& body, const Target& target) {
  const Attention nodes = match_attention(body);
  if (!nodes.scores || nodes.quantiser != nullptr || nodes.has_spans() || !nodes.objection().empty())
    return std::string(other_operators);
  const DataType element = tensor_core_element(nodes.queries().element(), target).value_or(DataType::float32);
  const Size queries = nodes.queries().sizes().rbegin()[1];
  const bool fits = is_short_floating(element) && target.multiplies(element) && queries.is_constant() &&
                    queries <= most_queries && nodes.head_width() <= max_head_width &&
                    nodes.queries().sizes().back() % piece == 0 && nodes.values().sizes().back() % piece == 0;
  return fits ? "" : std::string(other_operators);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Attention nodes = match_attention(problem.body);
  const Sizes& shape = nodes.output.anchor->output().sizes();
  const MatrixAxes axes = MatrixAxes::last(std::ssize(shape));
  const Size keys = nodes.keys().sizes().back();
  // A warp has a tile of keys and values in its registers.
  const std::int64_t tile_keys = nodes.head_width() > 64 ? 16 : 32;
  const std::int64_t part_bytes = shape.rbegin()[1].pin() * (shape.back().pin() + 2) * 4;
  const std::int64_t useful_warps = varies(keys, target) ? 8 : ceil_div(keys.pin(), tile_keys);
  const std::int64_t warps = std::min({useful_warps, std::int64_t{8}, target.shared_bytes_per_block(2) / part_bytes});

  KernelWriter writer("few_queries", "FewQueriesKernel", target);
  // Joining the blocks' parts takes longer than a second turn.
  const AttentionShares shares(nodes, most_queries, tile_keys, 2 * warps * tile_keys, target);
  writer.constant("guarded", nodes.is_guarded());
  writer.constant("key_width", nodes.queries().sizes().back());
  writer.constant("columns", shape.back());
  writer.limit_runs(1);
  shares.write(writer, problem);
  write_heads(writer, problem, nodes);
  write_scores(writer, problem, nodes, axes);
  writer.epilogue(Epilogue(problem, nodes.output), axes);
  Kernel kernel = writer.finish(fmt::format("{}x{}", warps, tile_keys),
                                {shares.blocks(), warps * 32, 1, warps * part_bytes, 1, Carveout::for_tokens});
  kernel.workspace_bytes = shares.workspace_bytes();
  return {kernel};
}

}  // namespace

const Family family{"few_queries", decline, attention_wish, candidates};

}  // namespace inferfuse::cuda::few_queries
