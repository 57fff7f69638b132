#include <algorithm>
#include <bit>
#include <optional>

#include "graph/operators/matmul.h"
#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/streamed_row/factors.h"
#include "kernels/cuda/families/streamed_row/pairing.h"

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
/// Shorter runs of adjacent columns would take the copy engine longer to start than to move.
constexpr std::int64_t least_run_bytes = 2 << 10;
/// What a block has the L2 cache fetch beyond its ring before its turn. More, or any for packed weights, holds up the
/// kernels before it.
constexpr std::int64_t cached_bytes = 48 << 10;

struct Plan {
  /// Without pieces, the product's epilogue stores the results.
  RowPieces work;
  std::optional<Pairing> pairing;
  /// Of both products of a pair.
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  std::int64_t column_bytes = 0;
  /// Whether it reads float32 scales and zero points as float16.
  bool narrows_factors = false;

  std::int64_t slices = 0;
  std::int64_t team_columns = 0;
  std::int64_t block_columns = 0;
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;

  std::int64_t distance() const { return pairing ? pairing->distance() : 0; }
};

std::optional<Plan> match_work(const Graph& body, const Target& target) {
  if (const std::optional<RowPieces> work = match_pieces(body, target)) {
    const std::optional<Pairing> pairing = Pairing::of(*work);
    return pairing ? std::optional(Plan{*work, pairing}) : std::nullopt;
  }
  if (const WithPrologue nodes = match_with_prologue<PackedMatMul>(body); nodes.product)
    return has_packed_weights(*nodes.product.anchor) ? std::optional(Plan{{nodes}}) : std::nullopt;
  const WithPrologue nodes = match_with_prologue<MatMul>(body);
  if (!nodes.product || !few_rows::family.decline(body, target).empty()) return std::nullopt;
  const Value weights = nodes.product.anchor->input(1);
  return weights.constant() != nullptr && weights.rank() == 2 ? std::optional(Plan{{nodes}}) : std::nullopt;
}

/// The copy engine moves whole columns, in multiples of 16 bytes.
bool can_stream(const Node& product, const Target& target) {
  const auto* packed = product.as<PackedMatMul>();
  if (packed == nullptr) return bytes_of_column(product, target) % 16 == 0;
  // The kernel rounds the row, though far less than float16 would.
  return target.narrow == DataType::float16 && packed->packing.depth % (8 * packed->packing.block) == 0;
}

std::optional<Plan> plan_for(const Graph& body, const Target& target) {
  std::optional<Plan> found = target.is_hopper() ? match_work(body, target) : std::nullopt;
  if (!found) return std::nullopt;
  Plan& plan = *found;
  const WithPrologue& nodes = plan.work.nodes;
  const Node& product = *nodes.product.anchor;
  const Shape weights = product.input(1).shape();
  const auto* packed = product.as<PackedMatMul>();
  const std::int64_t width = weights[packed != nullptr ? 0 : 1];
  plan.columns = nodes.product.partner != nullptr ? 2 * width : width;
  plan.depth = packed != nullptr ? packed->packing.depth : weights[0];
  plan.column_bytes = bytes_of_column(product, target);
  if (!can_stream(product, target) || !element_count(nodes.product.result().sizes()).is(width) ||
      plan.columns * plan.depth < least_weights * target.multiprocessors || plan.depth > 2 * warps * slice_depth ||
      (plan.distance() > 0 && plan.distance() * plan.column_bytes < least_run_bytes))
    return std::nullopt;
  plan.narrows_factors = fit_float16(factors_of(nodes.product));
  if (plan.narrows_factors) plan.column_bytes -= (plan.column_bytes - packed->packing.row_bytes()) / 2;
  plan.slices = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(plan.depth, slice_depth)), warps);
  const std::int64_t least_stage = warps / plan.slices * plan.column_bytes;
  plan.team_columns = std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(largest_stage / least_stage), 1,
                                               packed != nullptr ? 2 : 4);
  plan.block_columns = round_up(ceil_div(plan.columns, target.multiprocessors), plan.distance() > 0 ? 2 : 1);
  const std::int64_t stage = plan.team_columns * least_stage;
  const std::int64_t fixed = plan.slices * plan.block_columns * 4 + 256;
  const std::int64_t useful =
      ceil_div(plan.block_columns * plan.column_bytes, stage) + ceil_div(nodes.shared_bytes(), stage);
  plan.stages = std::min({(most_shared_bytes - fixed) / stage, useful, std::int64_t{12}});
  plan.shared_bytes = plan.stages * stage + fixed;
  return plan.stages >= std::min<std::int64_t>(useful, 2) && plan.stages * stage >= nodes.shared_bytes() ? found
                                                                                                         : std::nullopt;
}

/// It gives no reasons, since the families for a few rows take all products that it does.
std::string decline(const Graph& body, const Target& target) {
  return std::string(plan_for(body, target) ? "" : other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Plan plan = plan_for(body, target).value();
  const Anchored& products = plan.work.nodes.product;
  if (plan.narrows_factors && std::ranges::count(factors_of(products), input) > 0)
    return Wish{all_axes(input.rank()), Wish::Need::packed, DataType::float16};
  return row_wish(products, input, target);
}

void write_pieces(KernelWriter& writer, const Problem& problem, const RowPieces& work, const Pairing& pairing) {
  const Anchored& products = work.nodes.product;
  writer.constant("has_partner", products.partner != nullptr);
  writer.type("LastWeights",
              weights_type(writer, problem, *(products.partner != nullptr ? products.partner : products.anchor)));
  work.write(
      writer, problem,
      [&](const Piece& piece, const ResultView& view) {
        return instantiate("BlockResult", {pairing.is_own(piece, view) ? "true" : "false"});
      },
      [&](const Piece& piece, const std::string& epilogue, const std::string& place) {
        return instantiate("ColumnPiece", {epilogue, place, std::to_string(pairing.first_column(piece).value()),
                                           std::to_string(piece.count())});
      });
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Plan plan = plan_for(problem.body, target).value();
  const WithPrologue& nodes = plan.work.nodes;
  const Node& product = *nodes.product.anchor;
  const MatrixAxes axes = MatrixAxes::last(product.output().rank());
  KernelWriter writer("streamed_row", "StreamedRowKernel", target);
  writer.constant("columns", plan.columns);
  writer.constant("distance", plan.distance());
  writer.constant("slices", plan.slices);
  writer.constant("team_columns", plan.team_columns);
  writer.constant("block_columns", plan.block_columns);
  writer.constant("stages", plan.stages);
  writer.constant("cached_columns", product.as<PackedMatMul>() != nullptr ? 0 : cached_bytes / plan.column_bytes);
  writer.constant("prologue_bytes", nodes.shared_bytes());
  writer.constant("is_packed", product.as<PackedMatMul>() != nullptr);
  if (const auto* packed = product.as<PackedMatMul>()) {
    writer.constant("unit", unit_size(packed->packing));
    write_packing(writer, problem, packed->packing, std::span(product.inputs()).subspan(1));
  } else {
    writer.constant("unit", 16 * plan.depth / plan.column_bytes);
    writer.constant("depth", plan.depth);
    writer.type("Right", weights_type(writer, problem, product));
  }
  nodes.write_left(writer, problem, axes, target);
  if (plan.pairing) {
    write_pieces(writer, problem, plan.work, *plan.pairing);
  } else {
    writer.epilogue(Epilogue(problem, nodes.product), axes);
    writer.type("Pieces", "List<>");
  }
  // Packed weights take much arithmetic, and blocks that start early often end up two to a multiprocessor.
  const bool is_long_stream = product.as<PackedMatMul>() == nullptr && plan.columns * plan.column_bytes > 4 << 20;
  return {writer.finish("", {.blocks = ceil_div(plan.columns, plan.block_columns),
                             .threads = 32 * (warps + 1),
                             .occupancy = 2,
                             .shared_bytes = plan.shared_bytes,
                             .carveout = Carveout::for_tokens,
                             .release = is_long_stream ? Release::at_once : Release::after_wait})};
}

}  // namespace

const Family family{"streamed_row", decline, wish, candidates};

}  // namespace inferfuse::cuda::streamed_row
