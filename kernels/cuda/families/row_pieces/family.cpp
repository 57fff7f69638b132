#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/codegen/pieces.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::row_pieces {
namespace {

/// Smaller blocks would repeat the prologue more often, and larger ones would leave most multiprocessors idle.
constexpr std::int64_t threads = 256;
constexpr std::int64_t most_results = 2;
/// For each multiprocessor. More would not all be loaded before the kernel's turn comes.
constexpr std::int64_t most_weight_bytes = 64 << 10;

/// How the lanes share a column's weights, for each of the results that an element needs.
struct Shares {
  std::int64_t lanes;
  std::int64_t loads;
};

/// A lane holds eight vectors of plain weights. Packed ones take more arithmetic, so it has two units where it can.
std::optional<Shares> shares_of(const Node& product, const Target& target) {
  const auto* packed = product.as<PackedMatMul>();
  const std::int64_t loads = packed != nullptr ? ceil_div(packed->packing.depth, unit_size(packed->packing))
                                               : ceil_div(bytes_of_column(product, target), 16);
  const std::int64_t lanes =
      std::clamp<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(loads, packed != nullptr ? 2 : 8)), 8, 32);
  const Shares shares{lanes, ceil_div(loads, lanes)};
  return shares.loads <= (packed != nullptr ? 4 : 8) ? std::optional(shares) : std::nullopt;
}

bool is_small(const RowPieces& match, const Target& target) {
  const Node& product = *match.nodes.product.anchor;
  std::int64_t results = 0;
  for (const Piece& piece : match.pieces) {
    if (std::ssize(piece.results) > most_results) return false;
    results += std::ssize(piece.results) * piece.count();
  }
  return shares_of(product, target) &&
         results * bytes_of_column(product, target) <= most_weight_bytes * target.multiprocessors;
}

std::string decline(const Graph& body, const Target& target) {
  const std::optional<RowPieces> match = match_pieces(body, target);
  return std::string(match && is_small(*match, target) ? "" : other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  return row_wish(match_pieces(body, target).value().nodes.product, input, target);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const RowPieces match = match_pieces(problem.body, target).value();
  const Node& product = *match.nodes.product.anchor;
  const Shares shares = shares_of(product, target).value();

  KernelWriter writer("row_pieces", "RowPiecesKernel", target);
  writer.constant("rows", 1);
  writer.constant("lanes", shares.lanes);
  writer.constant("loads", shares.loads);
  writer.constant("is_packed", product.as<PackedMatMul>() != nullptr);
  if (const auto* packed = product.as<PackedMatMul>()) {
    writer.constant("most_rows", 1);
    writer.constant("lane_columns", 1);
    writer.constant("columns", product.output().sizes().back());
    writer.constant("unit", unit_size(packed->packing));
    write_packing(writer, problem, packed->packing, std::span(product.inputs()).subspan(1));
  } else {
    writer.constant("depth", product.input(1).shape()[0]);
  }
  match.nodes.write_left(writer, problem, MatrixAxes::last(product.output().rank()), target);
  std::int64_t blocks = 0;
  match.write(
      writer, problem,
      [&](const Piece& /*piece*/, const ResultView& view) {
        return instantiate("ResultView",
                           {weights_type(writer, problem, *view.product), to_string(view.columns.offset),
                            writer.strided_type(sub_layout(view.columns, all_axes(view.columns.rank())))});
      },
      [&](const Piece& piece, const std::string& epilogue, const std::string& place) {
        const std::int64_t first = blocks;
        blocks += ceil_div(piece.count() * shares.lanes, threads);
        return instantiate("RowPiece", {epilogue, place, std::to_string(first), std::to_string(piece.count())});
      });
  return {writer.finish("", {.blocks = blocks,
                             .threads = threads,
                             .shared_bytes = match.nodes.shared_bytes(),
                             .carveout = Carveout::for_tokens,
                             .release = Release::after_wait})};
}

}  // namespace

const Family family{"row_pieces", decline, wish, candidates};

}  // namespace inferfuse::cuda::row_pieces
