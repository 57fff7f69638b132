#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/codegen/prologue.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::packed_rows {
namespace {

constexpr std::int64_t max_rows = 8;
constexpr std::int64_t threads = 256;

Size rows_of(const Node& product) { return element_count(product.output().sizes()) / product.output().sizes().back(); }

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match_with_prologue<PackedMatMul>(body).product;
  if (!nodes || !has_packed_weights(*nodes.anchor)) return std::string(other_operators);
  return rows_of(*nodes.anchor) > max_rows ? fmt::format("more than {} rows", max_rows) : "";
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& /*target*/) {
  if (input != match_with_prologue<PackedMatMul>(body).product.anchor->input(0)) return std::nullopt;
  return Wish{all_axes(input.rank())};
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const WithPrologue nodes = match_with_prologue<PackedMatMul>(problem.body);
  const Node& product = *nodes.product.anchor;
  const Size rows = rows_of(product);
  const std::int64_t columns = product.output().sizes().back().pin();
  const MatrixAxes axes = MatrixAxes::last(product.output().rank());

  const Packing& packing = product.as<PackedMatMul>()->packing;
  const std::int64_t most_rows = !varies(rows, target) ? rows.pin() : rows == 1 ? 1 : max_rows;
  const std::int64_t units = ceil_div(packing.depth, unit_size(packing));

  std::vector<Kernel> kernels;
  // A lane's columns and its units of each. More share its loads of the left rows, but fill fewer multiprocessors.
  for (const auto& [share, most_loads] : {std::pair<std::int64_t, std::int64_t>{4, 2}, {2, 2}, {2, 1}}) {
    const auto wanted = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(units, most_loads)));
    const std::int64_t lanes = std::clamp<std::int64_t>(wanted, 8, threads / 2);
    const std::int64_t blocks = ceil_div(columns, threads / lanes * share);
    if ((most_loads > 1 && 4 * blocks < 3 * target.multiprocessors) || (share > 2 && most_rows > 2)) continue;
    KernelWriter writer("packed_rows", "PackedRowsKernel", target);
    writer.size("rows", rows);
    writer.constant("most_rows", most_rows);
    writer.constant("columns", columns);
    writer.constant("unit", unit_size(packing));
    writer.constant("lanes", lanes);
    writer.constant("lane_columns", share);
    writer.constant("loads", std::min(ceil_div(units, lanes), most_loads));
    write_packing(writer, problem, packing, std::span(product.inputs()).subspan(1));
    nodes.write_left(writer, problem, axes, target);
    writer.epilogue(Epilogue(problem, nodes.product), axes);
    kernels.push_back(
        writer.finish(fmt::format("columns {} loads {}", share, most_loads), {.blocks = blocks,
                                                                              .threads = threads,
                                                                              .shared_bytes = nodes.shared_bytes(),
                                                                              .carveout = Carveout::for_tokens}));
  }
  return kernels;
}

}  // namespace

const Family family{"packed_rows", decline, wish, candidates};

}  // namespace inferfuse::cuda::packed_rows
