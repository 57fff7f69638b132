#include <algorithm>

#include "graph/operators/pointwise.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda {
namespace {

constexpr std::int64_t threads = 256;

std::string decline(const Graph& body, const Target& /*target*/) {
  BodyReader reader(body);
  return std::string(reader.take<Pointwise>() != nullptr && reader.finished() ? "" : other_operators);
}

/// Gives each thread the same `vector` columns of `turns` rows, as the two innermost axes. An operand that is the same
/// in those rows is then loaded once.
SizedLayout in_turns(const SizedLayout& layout, std::int64_t turns, std::int64_t vector) {
  Sizes shape(layout.shape.begin(), layout.shape.end() - 2);
  Axes order = all_axes(layout.rank() + 2);
  shape.insert(shape.end(), {turns, layout.shape.rbegin()[1] / turns, layout.shape.back() / vector, vector});
  std::rotate(order.end() - 4, order.end() - 3, order.end() - 1);
  return layout.reshaped(shape).value().transposed(order);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  Epilogue epilogue(problem, {nullptr, BodyReader(problem.body).take<Pointwise>()});

  // Threads follow the output's memory, through as few axes as all tensors allow.
  std::vector layouts{epilogue.output.layout};
  for (const Operand& operand : epilogue.operands) layouts.push_back(operand.layout);
  for (SizedLayout& layout : layouts) layout = layout.transposed(epilogue.output.layout.order());
  coalesce(layouts);

  const Size elements = element_count(layouts[0].shape);
  const Size columns = layouts[0].shape.back();
  const bool fills_the_gpu = !elements.is_constant() || reaches(elements, target.multiprocessors * threads * 4, target);
  const std::int64_t vector = planned_width(columns, fills_the_gpu ? 8 : target.hides_sizes ? 1 : 2, target);
  const auto repeats_in_rows = [](const SizedLayout& layout) {
    return layout.rank() > 1 && layout.strides.rbegin()[1].is(0) && !layout.strides.back().is(0);
  };
  const bool takes_turns = !varies(elements, target) && elements >= target.multiprocessors * threads * 64 &&
                           std::ranges::any_of(layouts, repeats_in_rows);
  const std::int64_t turns = takes_turns ? vector_width(layouts[0].shape.rbegin()[1], 4) : 1;
  for (SizedLayout& layout : layouts) layout = turns > 1 ? in_turns(layout, turns, vector) : layout;
  epilogue.output.layout = layouts[0];
  for (std::size_t i = 1; i < layouts.size(); ++i) epilogue.operands[i - 1].layout = layouts[i];

  const std::int64_t rank = layouts[0].rank();
  const Size row_length = turns > 1 ? turns * vector : columns;
  KernelWriter writer("pointwise", "PointwiseKernel", target);
  writer.size("rows", elements / row_length);
  writer.size("vectors_per_row", row_length / (turns * vector));
  writer.constant("vector", turns * vector);
  writer.limit_runs(vector);
  writer.epilogue(epilogue, turns > 1 ? MatrixAxes::along({rank - 2, rank - 1}, rank) : MatrixAxes::last(rank));
  return {writer.finish("", {ceil_div(elements / (turns * vector), threads), threads})};
}

}  // namespace

const Family pointwise_family{"pointwise", decline, nullptr, candidates};

}  // namespace inferfuse::cuda
