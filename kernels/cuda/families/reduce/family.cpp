#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::reduce {
namespace {

constexpr std::int64_t threads = 256;

struct Reduction {
  /// Its anchor is the body's input, and its pointwise node, if there is one, works on each element as it is loaded.
  Anchored loaded;
  Anchored reduced;
};

Reduction match_reduction(const Graph& body) {
  BodyReader reader(body);
  const Node* before = reader.take<Pointwise>();
  const Anchored reduced = with_epilogue(reader, reader.take<Reduce>());
  if (!reduced || !reader.finished() || body.outputs().size() != 1) return {};
  if (before == nullptr) return {{reduced.anchor->input(0).node}, reduced};
  const bool is_private = before->uses().size() == 1 && reduced.anchor->input(0).node == before;
  return is_private && before->inputs().size() == 1 ? Reduction{{before->input(0).node, before}, reduced} : Reduction{};
}

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match_reduction(body).reduced;
  if (!nodes) return std::string(other_operators);
  const bool mean = nodes.anchor->as<Reduce>()->kind == Reduce::Kind::mean;
  return mean && !is_floating(nodes.anchor->output().element()) ? "a mean of integers" : "";
}

std::string_view combiner(Reduce::Kind kind) {
  using enum Reduce::Kind;
  return kind == product ? "Product" : kind == min ? "Minimum" : kind == max ? "Maximum" : "Sum";
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const auto [loaded, nodes] = match_reduction(problem.body);
  const Reduce& reduce = *nodes.anchor->as<Reduce>();
  const Operand& input = problem.operand(loaded.anchor->output());
  const Axes order = input.layout.order();
  MatrixAxes axes;
  for (const std::int64_t axis : order)
    (std::ranges::count(reduce.axes, axis) > 0 ? axes.rows : axes.columns).push_back(axis);
  const Size rows = element_count(select_axes(input.layout.shape, axes.rows));
  const Size columns = element_count(select_axes(input.layout.shape, axes.columns));
  const bool rows_are_contiguous = !axes.rows.empty() && axes.rows.back() == order.back();
  const std::int64_t vector =
      rows_are_contiguous
          ? 1
          : planned_width(columns, 16 / std::max<std::int64_t>(size_of(input.layout.element), 2), target);

  // The first choice has just enough slices to fill the GPU.
  const auto power_of_two = [](std::int64_t n) { return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(n)); };
  const std::int64_t most = rows.is_constant() ? std::min(power_of_two(rows.pin()), threads) : threads;
  const std::int64_t resident_threads = target.multiprocessors * 4 * threads;
  const std::int64_t planned_columns = planned_size(columns, target, vector * resident_threads / threads / 2);
  const std::int64_t filling = power_of_two(ceil_div(resident_threads, planned_columns / vector));
  // Where columns are contiguous, a block should read at least a whole sector of each row.
  const bool has_several_vectors = !columns.is_constant() || columns > vector;
  const std::int64_t first = rows_are_contiguous
                                 ? std::min(most, std::max<std::int64_t>(filling, 32))
                                 : std::min({most, filling, has_several_vectors ? threads / 2 : threads});
  // Little work gains more from starting beside the products before it than from the L1 cache.
  const bool is_small = (rows * columns).is_constant() && rows * columns <= resident_threads;
  std::vector<Kernel> kernels;
  for (const std::int64_t slices : {first, first / 2, first * 2, first / 4, first / 8}) {
    if (slices < 1 || slices > most || std::ssize(kernels) == target.breadth) continue;
    KernelWriter writer("reduce", "ReduceKernel", target);
    writer.size("rows", rows);
    writer.size("columns", columns);
    writer.constant("vector", vector);
    writer.constant("slices", slices);
    writer.constant("lanes", threads / slices);
    writer.constant("rows_are_contiguous", rows_are_contiguous);
    writer.constant("mean", reduce.kind == Reduce::Kind::mean);
    writer.type("How", combiner(reduce.kind));
    writer.limit_runs(vector);
    writer.type("Input", writer.access(input, axes));
    writer.epilogue(Epilogue::inner(problem, loaded, loaded.result().element()), axes, "OnLoad");
    writer.epilogue(Epilogue(problem, nodes), axes);
    kernels.push_back(
        writer.finish(fmt::format("slices {}", slices), {.blocks = ceil_div(columns / vector, threads / slices),
                                                         .threads = threads,
                                                         .carveout = is_small ? Carveout::most : Carveout::any}));
  }
  return kernels;
}

}  // namespace

const Family family{"reduce", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::reduce
