#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/operators/conv.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::tiled {
namespace {

struct Tiling {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t step;
  /// A thread's share, in quads of 4 x 4.
  std::int64_t quads_down;
  std::int64_t quads_across;
  std::int64_t threads;
};

constexpr auto tilings = std::to_array<Tiling>({
    {128, 128, 8, 2, 2, 256},
    {128, 64, 16, 2, 2, 128},
    {64, 64, 16, 2, 1, 128},
    {64, 64, 32, 2, 2, 256},
    {128, 32, 16, 2, 1, 128},
    {128, 16, 16, 1, 1, 128},
    {256, 4, 16, 1, 1, 128},
    {32, 32, 64, 1, 1, 256},
    {16, 32, 64, 1, 1, 256},
    {16, 16, 128, 1, 1, 256},
    {4, 16, 128, 1, 1, 128},
});

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match_product(body);
  if (!nodes) return std::string(other_operators);
  const DataType type = nodes.anchor->output().element();
  if (!is_floating(type) || type == DataType::float64) return std::string(to_string(type));
  const auto* conv = nodes.anchor->as<Conv>();
  return conv != nullptr && conv->window.size() > 3 ? "more than three spatial axes" : "";
}

/// On many GPUs, three tf32 products are no faster than one of float32.
bool competes(const Graph& body, const Target& target) {
  const Node& product = *match_product(body).anchor;
  return !tensor_core_element(product.output().element(), target) && target.split.kind == Split::Kind::any &&
         !tensor_core::family.decline(body, target).empty();
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& /*target*/) {
  const Node& node = *match_product(body).anchor;
  if (node.as<Conv>() == nullptr) return std::nullopt;
  if (input == node.input(0)) return Wish{channels_last(input.rank())};
  if (input != node.input(1)) return std::nullopt;
  Axes taps_channels_filters = channels_last(input.rank());
  std::ranges::rotate(taps_channels_filters, taps_channels_filters.begin() + 1);
  return Wish{taps_channels_filters};
}

/// Defines Left and Right, and how many elements of each a thread loads at once.
void write_operands(KernelWriter& writer, const Problem& problem, const Node& node, const ProductSizes& sizes,
                    const Target& target) {
  const auto define_vector = [&](std::string_view name, const Size& count) {
    const std::int64_t width = sizes.has_weights ? vector_width(count, 4) : planned_width(count, 4, target);
    writer.constant(name, width);
    writer.limit_runs(width);
  };
  const Operand& left = problem.operand(node.input(0));
  const Operand& right = problem.operand(node.input(1));
  const std::int64_t rank = node.output().rank();
  if (const auto* conv = node.as<Conv>()) {
    const std::int64_t channels = right.layout.shape[1].pin();
    define_vector("left_vector", channels);
    writer.type("Left", instantiate("ConvolutionRows",
                                    {writer.access(left, MatrixAxes::pixels(rank)),
                                     writer.geometry(conv->window, left.layout.shape), std::to_string(channels)}));
    // [group, filter, channel, taps...], whose rows run over groups, taps and channels.
    SizedLayout grouped = right.layout;
    grouped.shape[0] = sizes.columns;
    grouped.shape.insert(grouped.shape.begin(), conv->groups);
    grouped.strides.insert(grouped.strides.begin(), grouped.strides[0] * sizes.columns);
    MatrixAxes axes = MatrixAxes::along({1}, rank + 1);
    std::rotate(axes.rows.begin() + 1, axes.rows.begin() + 2, axes.rows.end());
    define_vector("right_vector", sizes.columns);
    writer.type("Right", writer.access(right.with(grouped), axes));
    return;
  }
  const auto stacked = [&](const Operand& operand) {
    Sizes shape = node.output().sizes();
    std::copy(operand.layout.shape.end() - 2, operand.layout.shape.end(), shape.end() - 2);
    return writer.access(operand.with(operand.layout.broadcast(shape)), MatrixAxes::last(rank));
  };
  define_vector("left_vector", sizes.depth);
  writer.type("Left", instantiate("MatrixRows", {stacked(left), writer.number(sizes.rows)}));
  define_vector("right_vector", sizes.columns);
  writer.type("Right", stacked(right));
}

template <class Number>
Number block_count(const BasicProductSizes<Number>& sizes, const Tiling& tiling) {
  return sizes.batches * ceil_div(sizes.rows, tiling.rows) * ceil_div(sizes.columns, tiling.columns);
}

/// Roughly the cycles that the busiest multiprocessor takes.
double estimate(const PlannedProduct& sizes, const Tiling& tiling, const Target& target) {
  const auto blocks = static_cast<double>(ceil_div(block_count(sizes, tiling), target.multiprocessors));
  const auto steps = static_cast<double>(ceil_div(sizes.depth, tiling.step));
  const double reuse_penalty = 1 + 1.0 / static_cast<double>(tiling.quads_down * tiling.quads_across);
  const double work = static_cast<double>(tiling.step * tiling.rows * tiling.columns) / 128 * reuse_penalty +
                      static_cast<double>(tiling.step * (tiling.rows + tiling.columns)) / 12;
  constexpr double load_latency = 700;
  return steps * std::max(blocks * work, work + load_latency);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Anchored nodes = match_product(problem.body);
  const Node& node = *nodes.anchor;
  const bool is_conv = node.as<Conv>() != nullptr;
  const ProductSizes sizes = ProductSizes::of(node);
  const PlannedProduct planned = sizes.planned(target);
  auto ranked = tilings;
  std::ranges::stable_sort(ranked, {}, [&](const Tiling& tiling) { return estimate(planned, tiling, target); });

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : std::span(ranked).first(std::min(target.breadth, 5))) {
    KernelWriter writer("tiled", "TiledKernel", target);
    writer.size("rows", sizes.rows);
    writer.size("columns", sizes.columns, sizes.has_weights);
    writer.size("depth", sizes.depth, sizes.has_weights);
    writer.size("tiles_down", ceil_div(sizes.rows, tiling.rows));
    writer.size("tiles_across", ceil_div(sizes.columns, tiling.columns), sizes.has_weights);
    writer.constant("grouped", is_conv);
    writer.constant("tile_rows", tiling.rows);
    writer.constant("tile_columns", tiling.columns);
    writer.constant("step", tiling.step);
    writer.constant("quads_down", tiling.quads_down);
    writer.constant("quads_across", tiling.quads_across);
    write_operands(writer, problem, node, sizes, target);
    const std::int64_t rank = node.output().rank();
    writer.epilogue(Epilogue(problem, nodes), is_conv ? MatrixAxes::pixels(rank) : MatrixAxes::last(rank));
    kernels.push_back(writer.finish(fmt::format("{}x{}x{}", tiling.rows, tiling.columns, tiling.step),
                                    {block_count(sizes, tiling), tiling.threads, 2}));
  }
  return kernels;
}

}  // namespace

const Family family{"tiled", decline, wish, candidates, false, competes};

}  // namespace inferfuse::cuda::tiled
