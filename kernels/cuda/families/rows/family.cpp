#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/numerics/quantised.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/softmax.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::rows {
namespace {

constexpr std::int64_t warp_size = 32;

/// What one thread takes: about so many vectors of each of so many rows.
struct Share {
  std::int64_t pieces;
  std::int64_t turns;
};

struct Rows {
  Anchored nodes;
  /// Pointwise work on their result that gives a second output, such as its quantisation. May be null.
  const Node* second = nullptr;
  /// The dequantisation of their input. May be null.
  const Node* widening = nullptr;

  Value input() const { return (widening != nullptr ? widening : nodes.anchor)->input(0); }
};

Rows match_rows(const Graph& body) {
  BodyReader reader(body);
  const Node* widening = reader.take<Pointwise>();
  const Node* softmax = reader.take<Softmax>();
  Rows rows{.nodes = {softmax != nullptr ? softmax : reader.take<Norm>()}, .widening = widening};
  if (!rows.nodes) return {};
  if (widening != nullptr && (widening->inputs().size() > 1 || !is_8_bit(widening->input(0).element()) ||
                              !computes_in_float32(widening->output()) || widening->uses().size() > 1 ||
                              rows.nodes.anchor->input(0).node != widening))
    return {};
  if (body.outputs()[0] != rows.nodes.result()) rows.nodes = with_epilogue(reader, rows.nodes.anchor);
  rows.second = reader.take<Pointwise>();
  const Value first = rows.nodes.result();
  if (!reader.finished()) return {};
  if (rows.second == nullptr) return body.outputs() == Values{first} ? rows : Rows{};
  const auto is_at_hand = [&](Value x) { return x == first || !x.node->op(); };
  const bool follows = body.outputs() == Values{first, rows.second->output()} &&
                       rows.second->output().sizes() == first.sizes() &&
                       std::ranges::all_of(rows.second->inputs(), is_at_hand);
  return follows ? rows : Rows{};
}

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match_rows(body).nodes;
  if (!nodes) return std::string(other_operators);
  const auto* norm = nodes.anchor->as<Norm>();
  return norm != nullptr && !std::isfinite(norm->epsilon) ? "epsilon is not finite" : "";
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Rows matched = match_rows(problem.body);
  const auto [nodes, second, widening] = matched;
  const auto* softmax = nodes.anchor->as<Softmax>();
  const auto* norm = nodes.anchor->as<Norm>();
  const Operand& input = problem.operand(matched.input());
  // Both sets of axes follow the input's memory.
  MatrixAxes axes;
  for (const std::int64_t axis : input.layout.order()) {
    (std::ranges::count(softmax != nullptr ? softmax->axes : norm->axes, axis) > 0 ? axes.columns : axes.rows)
        .push_back(axis);
  }
  const Size rows = element_count(select_axes(input.layout.shape, axes.rows));
  const Size columns = element_count(select_axes(input.layout.shape, axes.columns));
  const std::int64_t vector =
      planned_width(columns, 16 / std::max<std::int64_t>(size_of(input.layout.element), 2), target);
  const std::int64_t most_columns = planned_size(columns, target);

  std::vector<Kernel> kernels;
  // In a bucket, that must hold at its bottom too.
  const std::int64_t enough = target.multiprocessors * (varies(rows, target) ? 32768 : 16384);
  const bool many_rows = reaches(rows, ceil_div(enough, most_columns), target);
  using Shares = std::vector<Share>;
  for (const auto [pieces, turns] :
       many_rows ? Shares{{4, 2}, {4, 4}, {4, 1}, {2, 4}, {1, 4}, {1, 8}} : Shares{{1, 1}, {2, 1}, {4, 1}}) {
    const auto wanted =
        static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(most_columns / vector, pieces)));
    const std::int64_t team = std::min<std::int64_t>(wanted, 512);
    const std::string variant = fmt::format("team {} turns {}", team, turns);
    if (std::ranges::count(kernels, variant, &Kernel::variant) > 0 || std::ssize(kernels) == target.breadth) continue;

    KernelWriter writer("rows", "RowsKernel", target);
    writer.type_template("Transform", softmax != nullptr ? "Softmax" : "Norm");
    writer.size("rows", rows);
    writer.size("columns", columns);
    writer.constant("vector", vector);
    writer.constant("team", team);
    writer.constant("pieces", ceil_div(most_columns, team * vector));
    writer.constant("turns", turns);
    if (softmax != nullptr) {
      writer.constant("logarithm", softmax->logarithm);
      writer.constant("guarded", softmax->guarded);
    } else {
      writer.constant("centre", norm->centre);
      writer.real_constant("epsilon", norm->epsilon);
    }
    writer.limit_runs(vector);
    writer.type("Input", writer.access(input, axes));
    if (widening != nullptr)
      writer.epilogue(Epilogue::inner(problem, {matched.input().node, widening}, widening->output().element()), axes,
                      "OnLoad");
    writer.epilogue(Epilogue(problem, nodes), axes);
    if (second != nullptr) writer.epilogue(Epilogue::of_copy(problem, nodes, *second), axes, "SecondEpilogue");
    const std::int64_t threads = team > warp_size ? team : 4 * warp_size;
    // Few rows need no L1 cache, and had better overlap with the products around them.
    kernels.push_back(writer.finish(variant, {.blocks = ceil_div(rows, threads / team * turns),
                                              .threads = threads,
                                              .carveout = many_rows ? Carveout::any : Carveout::most}));
  }
  return kernels;
}

}  // namespace

const Family family{"rows", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::rows
