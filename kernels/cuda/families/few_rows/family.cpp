#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/codegen/prologue.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::few_rows {
namespace {

constexpr std::int64_t max_rows = 8;
constexpr std::int64_t max_loads = 8;
/// Of 16 bytes of weights, for each multiprocessor.
constexpr std::int64_t most_spread_vectors = 2048;

WithPrologue match_nodes(const Graph& body) {
  return match<Conv>(body) ? WithPrologue{{}, match<Conv>(body)} : match_with_prologue<MatMul>(body);
}

std::string decline(const Graph& body, const Target& target) {
  const WithPrologue nodes = match_nodes(body);
  if (!nodes.product || (!nodes.has_prologue() && varies(body, target))) return std::string(other_operators);
  const Node& product = *nodes.product.anchor;
  const ProductSizes sizes = ProductSizes::of(product);
  const bool is_inner_product = multiplies_matrices(product) && sizes.batches == 1 &&
                                (product.as<Conv>() != nullptr || shares_right_matrix(product));
  if (!is_inner_product || sizes.rows > max_rows || !operand_element(product.input(0), product, target) ||
      product.input(0) == product.input(1) || target.split.kind != Split::Kind::any)
    return std::string(other_operators);
  return {};
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  return operand_wish(input, *match_nodes(body).product.anchor, target);
}

bool competes(const Graph& body, const Target& target) { return streamed_row::family.decline(body, target).empty(); }

/// From two rows on, the tensor cores may be faster.
bool defers(const Graph& body, const Target& /*target*/) {
  return ProductSizes::of(*match_nodes(body).product.anchor).rows > 1;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const WithPrologue nodes = match_nodes(problem.body);
  const Node& product = *nodes.product.anchor;
  const ProductSizes sizes = ProductSizes::of(product);
  const Operand& right = problem.operand(product.input(1));
  const bool is_conv = product.as<Conv>() != nullptr;
  const std::int64_t rank = product.output().rank();
  const MatrixAxes axes = is_conv ? MatrixAxes::pixels(rank) : MatrixAxes::last(rank);
  const std::int64_t vectors = ceil_div(sizes.depth.pin() * size_of(right.layout.element), 16);
  // The others are the heads of networks of images.
  const Carveout carveout = nodes.has_prologue() || (!is_conv && rank > 2) ? Carveout::for_tokens : Carveout::most;
  // A token's small product ends soonest in many short threads. Each block repeats a prologue, so with one it should
  // have several columns.
  const bool is_spread = carveout == Carveout::for_tokens && !nodes.has_prologue() && sizes.rows == 1 &&
                         sizes.columns * vectors <= most_spread_vectors * target.multiprocessors;
  const std::int64_t threads = is_spread ? 128 : 256;
  const std::int64_t most_lanes = nodes.has_prologue() ? 32 : threads;

  std::vector<Kernel> kernels;
  for (const std::int64_t share : is_spread ? std::array{max_loads / 2, max_loads, max_loads / 4}
                                            : std::array{max_loads, max_loads / 2, max_loads / 4}) {
    const auto wanted = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(vectors, share)));
    const std::int64_t lanes = std::clamp(wanted, max_rows, most_lanes);
    const std::string variant = fmt::format("lanes {}", lanes);
    if (std::ranges::count(kernels, variant, &Kernel::variant) > 0) continue;
    KernelWriter writer("few_rows", "FewRowsKernel", target);
    writer.constant("rows", sizes.rows);
    writer.constant("columns", sizes.columns);
    writer.constant("depth", sizes.depth);
    writer.constant("lanes", lanes);
    writer.constant("loads", std::min(ceil_div(vectors, lanes), max_loads));
    nodes.write_left(writer, problem, axes, target);
    writer.type("Right", writer.access(right, is_conv ? MatrixAxes{{0}, {1}} : MatrixAxes{{1}, {0}}));
    writer.epilogue(Epilogue(problem, nodes.product), axes);
    kernels.push_back(writer.finish(variant, {.blocks = ceil_div(sizes.columns * lanes, threads),
                                              .threads = threads,
                                              .shared_bytes = nodes.shared_bytes(),
                                              .carveout = carveout}));
  }
  return kernels;
}

}  // namespace

const Family family{.name = "few_rows",
                    .decline = decline,
                    .wish = wish,
                    .candidates = candidates,
                    .competes = competes,
                    .defers = defers};

}  // namespace inferfuse::cuda::few_rows
