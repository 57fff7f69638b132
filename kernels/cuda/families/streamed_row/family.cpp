#include <algorithm>
#include <bit>
#include <optional>

#include "graph/operators/matmul.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/codegen/prologue.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::streamed_row {
namespace {

/// Those that multiply. One more streams the weights.
constexpr std::int64_t warps = 8;
/// A warp's registers hold so much of the row with ease, and twice that at most.
constexpr std::int64_t slice_depth = 1024;
constexpr std::int64_t largest_stage = 20 << 10;
/// Two blocks fit Carveout::for_tokens, so the next product's ring fills while this one's empties.
constexpr std::int64_t most_shared_bytes = 77 << 10;
/// For each multiprocessor. Fewer are all loaded before a kernel's turn comes, and then plain loads finish sooner.
constexpr std::int64_t least_weights = 24 << 10;

struct Plan {
  WithPrologue nodes;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t unit;
  std::int64_t column_bytes;

  std::int64_t slices = 0;
  std::int64_t team_columns = 0;
  std::int64_t block_columns = 0;
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;
};

/// The copy engine moves whole columns, in multiples of 16 bytes.
std::optional<Plan> match_weights(const Graph& body, const Target& target) {
  if (const WithPrologue nodes = match_with_prologue<PackedMatMul>(body); nodes.product) {
    const Node& product = *nodes.product.anchor;
    const Packing& packing = product.as<PackedMatMul>()->packing;
    // The way in which the kernel widens codes narrows the row's range, though far less than float16 does.
    if (!has_packed_weights(product) || target.narrow != DataType::float16 || packing.depth % (8 * packing.block) != 0)
      return std::nullopt;
    const std::int64_t factors = (std::ssize(product.inputs()) - 2) * packing.blocks();
    return Plan{nodes, product.input(1).shape()[0], packing.depth, unit_size(packing),
                packing.row_bytes() + factors * size_of(product.input(2).element())};
  }
  const WithPrologue nodes = match_with_prologue<MatMul>(body);
  if (!nodes.product || !few_rows::family.decline(body, target).empty()) return std::nullopt;
  const Node& product = *nodes.product.anchor;
  const Value weights = product.input(1);
  if (weights.constant() == nullptr || weights.rank() != 2) return std::nullopt;
  const std::int64_t size = size_of(operand_element(weights, product, target).value_or(weights.element()));
  const std::int64_t depth = weights.shape()[0];
  return depth * size % 16 == 0 ? std::optional(Plan{nodes, weights.shape()[1], depth, 16 / size, depth * size})
                                : std::nullopt;
}

std::optional<Plan> plan_for(const Graph& body, const Target& target) {
  std::optional<Plan> found = target.is_hopper() ? match_weights(body, target) : std::nullopt;
  if (!found) return std::nullopt;
  Plan& plan = *found;
  if (!element_count(plan.nodes.product.result().sizes()).is(plan.columns) ||
      plan.columns * plan.depth < least_weights * target.multiprocessors || plan.depth > 2 * warps * slice_depth)
    return std::nullopt;
  plan.slices = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(plan.depth, slice_depth)), warps);
  const std::int64_t least_stage = warps / plan.slices * plan.column_bytes;
  plan.team_columns = std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(largest_stage / least_stage), 1, 4);
  plan.block_columns = ceil_div(plan.columns, target.multiprocessors);
  const std::int64_t stage = plan.team_columns * least_stage;
  const std::int64_t fixed = plan.slices * plan.block_columns * 4 + 256;
  const std::int64_t useful =
      ceil_div(plan.block_columns * plan.column_bytes, stage) + ceil_div(plan.nodes.shared_bytes(), stage);
  plan.stages = std::min({(most_shared_bytes - fixed) / stage, useful, std::int64_t{12}});
  plan.shared_bytes = plan.stages * stage + fixed;
  return plan.stages >= std::min<std::int64_t>(useful, 2) && plan.stages * stage >= plan.nodes.shared_bytes()
             ? found
             : std::nullopt;
}

/// It gives no reasons, since the families for a few rows take all that it does.
std::string decline(const Graph& body, const Target& target) {
  return std::string(plan_for(body, target) ? "" : other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const bool is_packed = static_cast<bool>(match_with_prologue<PackedMatMul>(body).product);
  return (is_packed ? packed_rows::family : few_rows::family).wish(body, input, target);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Plan plan = plan_for(problem.body, target).value();
  const Node& product = *plan.nodes.product.anchor;
  const MatrixAxes axes = MatrixAxes::last(product.output().rank());
  KernelWriter writer("streamed_row", "StreamedRowKernel", target);
  writer.constant("columns", plan.columns);
  writer.constant("unit", plan.unit);
  writer.constant("slices", plan.slices);
  writer.constant("team_columns", plan.team_columns);
  writer.constant("block_columns", plan.block_columns);
  writer.constant("stages", plan.stages);
  writer.constant("prologue_bytes", plan.nodes.shared_bytes());
  writer.constant("is_packed", product.as<PackedMatMul>() != nullptr);
  if (const auto* packed = product.as<PackedMatMul>()) {
    write_packing(writer, problem, packed->packing, std::span(product.inputs()).subspan(1));
  } else {
    writer.constant("depth", plan.depth);
    writer.type("Right", writer.access(problem.operand(product.input(1)), MatrixAxes{{1}, {0}}));
  }
  plan.nodes.write_left(writer, problem, axes, target);
  writer.epilogue(Epilogue(problem, plan.nodes.product), axes);
  return {writer.finish("", {.blocks = ceil_div(plan.columns, plan.block_columns),
                             .threads = 32 * (warps + 1),
                             .occupancy = 2,
                             .shared_bytes = plan.shared_bytes,
                             .carveout = Carveout::for_tokens})};
}

}  // namespace

const Family family{"streamed_row", decline, wish, candidates};

}  // namespace inferfuse::cuda::streamed_row
