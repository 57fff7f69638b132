#include <fmt/core.h>

#include <algorithm>

#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/attention/shares.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::mma_attention {
namespace {

constexpr std::int64_t patch_size = 16;
constexpr std::int64_t warp_threads = 32;
/// A thread keeps half as many sums in its registers.
constexpr std::int64_t max_head_width = 256;
constexpr std::int64_t max_tilings = 4;
/// Joining the parts of split keys takes about as long as this many do.
constexpr std::int64_t least_part_keys = 256;

struct Tiling {
  std::int64_t warps;
  std::int64_t keys;
  std::int64_t shared_bytes;
};

/// Those that fit in shared memory, the most promising first.
std::vector<Tiling> tilings(const Attention& nodes, const Target& target) {
  const std::int64_t size = size_of(tensor_core_element(nodes.queries().element(), target).value_or(DataType::float32));
  const auto line_bytes = [&](Value x) { return round_up(x.sizes().back().pin(), patch_size) * size + 16; };
  // Where a length varies, one kernel serves any.
  const auto length = [&](const Size& count) { return varies(count, target) ? std::int64_t{1024} : count.pin(); };
  const std::int64_t queries = length(nodes.queries().sizes().rbegin()[1]);
  const std::int64_t all_keys = round_up(length(nodes.keys().sizes().back()), patch_size);
  // Scores and sums share the registers.
  const std::int64_t usual_keys = (nodes.head_width() > 128 ? 64 : 128) / size;
  std::vector<Tiling> list;
  for (const std::int64_t warps : {4, 8, 2, 1}) {
    if (warps < 4 ? !list.empty() : warps > 4 && queries <= 4 * patch_size) continue;
    for (const std::int64_t most_keys : {usual_keys, usual_keys * 2, patch_size}) {
      const std::int64_t keys = std::min(most_keys, all_keys);
      const std::int64_t bytes =
          (warps * patch_size + 2 * keys) * line_bytes(nodes.queries()) + 2 * keys * line_bytes(nodes.values());
      const bool is_needless = std::ranges::any_of(
          list, [&](const Tiling& t) { return t.warps == warps && (t.keys == keys || most_keys == patch_size); });
      if (!is_needless && bytes <= target.shared_bytes_per_block(1)) list.push_back({warps, keys, bytes});
    }
  }
  list.resize(std::min<std::int64_t>({std::ssize(list), max_tilings, target.breadth}));
  return list;
}

std::string decline(const Graph& body, const Target& target) {
  const Attention nodes = match_attention(body);
  if (!nodes.scores) return std::string(other_operators);
  const DataType element = nodes.queries().element();
  if (element != DataType::float32 && !is_short_floating(element)) return std::string(to_string(element));
  const DataType stored = tensor_core_element(element, target).value_or(DataType::float32);
  if (!target.multiplies(stored)) return fmt::format("no tensor cores for {}", to_string(stored));
  if (std::string reason = nodes.objection(); !reason.empty()) return reason;
  return nodes.head_width() > max_head_width || tilings(nodes, target).empty() ? "a wide head" : "";
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Attention nodes = match_attention(problem.body);
  const Sizes& shape = nodes.output.anchor->output().sizes();
  const MatrixAxes axes = MatrixAxes::last(std::ssize(shape));
  const DataType element = problem.operand(nodes.queries()).layout.element;

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : tilings(nodes, target)) {
    KernelWriter writer("mma_attention", "MmaAttentionKernel", target);
    const AttentionShares shares(nodes, tiling.warps * patch_size, tiling.keys, least_part_keys, target);
    writer.constant("guarded", nodes.is_guarded());
    writer.constant("key_width", nodes.queries().sizes().back());
    writer.constant("columns", shape.back());
    writer.constant("three_products", element == DataType::float32 && !target.tf32);
    writer.limit_runs(1);
    shares.write(writer, problem);
    write_heads(writer, problem, nodes);
    write_scores(writer, problem, nodes, axes);
    writer.limit_runs(2);
    writer.epilogue(output_epilogue(problem, nodes), axes);
    kernels.push_back(writer.finish(fmt::format("{}x{}", tiling.warps * patch_size, tiling.keys),
                                    {shares.blocks(), tiling.warps * warp_threads, 0, tiling.shared_bytes}));
    kernels.back().workspace_bytes = shares.workspace_bytes();
  }
  return kernels;
}

}  // namespace

const Family family{"mma_attention", decline, attention_wish, candidates};

}  // namespace inferfuse::cuda::mma_attention
