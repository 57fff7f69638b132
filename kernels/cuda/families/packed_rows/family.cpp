#include <fmt/core.h>

#include "kernels/cuda/codegen/packed.h"
#include "kernels/cuda/codegen/prologue.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::packed_rows {
namespace {

constexpr std::int64_t max_rows = 8;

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

  // Each block repeats the prologue.
  const std::int64_t warps = nodes.has_prologue() ? 8 : 4;
  // Columns that share a warp share its loads of the left rows, but leave fewer warps to hide the memory's latency.
  const std::int64_t likely = columns >= 8192 ? 4 : 2;
  std::vector<Kernel> kernels;
  for (const std::int64_t share : {likely, 8 / likely, std::int64_t{1}}) {
    KernelWriter writer("packed_rows", "PackedRowsKernel", target);
    writer.size("rows", rows);
    writer.constant("most_rows", !varies(rows, target) ? rows.pin() : rows == 1 ? 1 : max_rows);
    writer.constant("columns", columns);
    writer.constant("warp_columns", share);
    write_packing(writer, problem, product.as<PackedMatMul>()->packing, std::span(product.inputs()).subspan(1));
    nodes.write_left(writer, problem, axes, target);
    writer.epilogue(Epilogue(problem, nodes.product), axes);
    kernels.push_back(writer.finish(fmt::format("columns {}", share),
                                    {ceil_div(columns, share * warps), 32 * warps, 0, nodes.shared_bytes()}));
  }
  return kernels;
}

}  // namespace

const Family family{"packed_rows", decline, wish, candidates};

}  // namespace inferfuse::cuda::packed_rows
