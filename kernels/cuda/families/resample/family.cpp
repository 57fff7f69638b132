#include <algorithm>
#include <ranges>

#include "graph/operators/resample.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::resample {
namespace {

constexpr std::int64_t threads = 256;

std::string decline(const Graph& body, const Target& /*target*/) {
  return std::string(match<Resample>(body) ? "" : other_operators);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Anchored nodes = match<Resample>(problem.body);
  const Node& node = *nodes.anchor;
  const std::vector<TapTable> tables = tap_tables(node);
  const Sizes& shape = node.output().sizes();
  const Axes order = problem.outputs[0].layout.order();
  const MatrixAxes axes{{order.begin(), order.end() - 1}, {order.back()}};
  const bool keeps_columns = std::ranges::count(tables, order.back(), &TapTable::axis) == 0;
  const Size columns = shape[order.back()];
  const std::int64_t vector = keeps_columns ? planned_width(columns, 8, target) : 4;
  const Size rows = element_count(shape) / columns;
  const Size vectors_per_row = ceil_div(columns, vector);

  KernelWriter writer("resample", "ResampleKernel", target);
  const auto axis_type = [&](std::int64_t axis) {
    const auto table = std::ranges::find(tables, axis, &TapTable::axis);
    if (table == tables.end()) return instantiate("PlainAxis", {writer.number(shape[axis])});
    const auto access = [&](Value value) { return writer.access(problem.operand(value), MatrixAxes::last(2)); };
    return instantiate("TabledAxis", {writer.number(node.input(0).sizes()[axis]), writer.number(shape[axis]),
                                      std::to_string(table->taps()), access(table->indices),
                                      table->weights ? access(*table->weights) : "void"});
  };
  writer.limit_runs(1);
  std::vector<std::string> outer_axes;
  for (const std::int64_t axis : axes.rows | std::views::reverse) outer_axes.push_back(axis_type(axis));
  writer.type("OuterAxes", instantiate("List", outer_axes));
  writer.type("Columns", axis_type(order.back()));
  writer.size("rows", rows);
  writer.size("vectors_per_row", vectors_per_row);
  writer.constant("vector", vector);
  writer.constant("keeps_columns", keeps_columns);
  writer.limit_runs(keeps_columns ? vector : 1);
  writer.type("Input", writer.access(problem.operand(node.input(0)), axes));
  writer.epilogue(Epilogue(problem, nodes), axes);
  return {writer.finish("", {ceil_div(rows * vectors_per_row, threads), threads})};
}

}  // namespace

const Family family{"resample", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::resample
