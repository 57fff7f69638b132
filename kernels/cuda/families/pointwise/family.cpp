#include <algorithm>

#include "graph/operators/pointwise.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::pointwise {
namespace {

constexpr std::int64_t threads = 256;

std::string decline(const Graph& body, const Target& /*target*/) {
  BodyReader reader(body);
  return std::string(reader.take<Pointwise>() != nullptr && reader.finished() ? "" : other_operators);
}

/// How the elements are dealt out. A thread takes `vector` of them along the innermost axis, in `turns` rows.
struct Deal {
  std::string name;
  /// The output's, then the operands'.
  std::vector<SizedLayout> layouts;
  std::int64_t vector;
  std::int64_t turns = 1;
};

/// Cuts `axis` into parts of `size` elements, which become the innermost axis.
SizedLayout with_parts_innermost(const SizedLayout& layout, std::int64_t axis, std::int64_t size) {
  SizedLayout cut = layout.sliced(axis, 0, layout.shape[axis] / size, size);
  cut.shape.push_back(size);
  cut.strides.push_back(layout.strides[axis]);
  return cut;
}

/// Threads follow the output's memory. An operand that is the same in a thread's rows is loaded once for all.
Deal along_the_output(std::vector<SizedLayout> layouts, const Target& target) {
  const Sizes shape = layouts[0].shape;
  const std::int64_t last = std::ssize(shape) - 1;
  const Size elements = element_count(shape);
  const bool fills_the_gpu = !elements.is_constant() || reaches(elements, target.multiprocessors * threads * 4, target);
  const std::int64_t vector = planned_width(shape[last], fills_the_gpu ? 8 : target.hides_sizes ? 1 : 2, target);
  const auto repeats = [&](const SizedLayout& layout) {
    return layout.strides[last - 1].is(0) && !layout.strides[last].is(0);
  };
  const bool takes_turns = last > 0 && !varies(elements, target) && elements >= target.multiprocessors * threads * 64 &&
                           std::ranges::any_of(layouts, repeats);
  const std::int64_t turns = takes_turns ? vector_width(shape[last - 1], 4) : 1;
  for (SizedLayout& layout : std::span(layouts).first(turns > 1 ? layouts.size() : 0)) {
    // The rows of one turn lie together.
    layout.shape[last - 1] /= turns;
    layout.shape.push_back(turns);
    layout.strides.push_back(layout.strides[last - 1] * layout.shape[last - 1]);
    layout = with_parts_innermost(layout, last, vector);
  }
  return {"", std::move(layouts), vector, turns};
}

/// For an operand whose innermost axis is not the output's. Neighbouring threads follow the longer of the two, and each
/// takes a sector's worth of the other, so that neither side moves memory that it does not use.
std::optional<Deal> across_a_transposition(std::vector<SizedLayout> layouts, const Target& target) {
  const Sizes shape = layouts[0].shape;
  const std::int64_t last = std::ssize(shape) - 1;
  const auto is_unit = [](const Size& stride) { return stride.is(1); };
  const auto is_transposed = [&](const SizedLayout& layout) {
    return std::ranges::any_of(layout.strides, is_unit) && !is_unit(layout.strides[last]) &&
           std::ranges::none_of(layout.strides, [](const Size& stride) { return stride.is(0); });
  };
  const auto other = std::ranges::find_if(layouts, is_transposed);
  const Size elements = element_count(shape);
  if (other == layouts.end() || target.hides_sizes ||
      (elements.is_constant() && elements < target.multiprocessors * threads * 16))
    return std::nullopt;
  std::int64_t shorter = std::ranges::find_if(other->strides, is_unit) - other->strides.begin();
  std::int64_t longer = last;
  if (!shape[shorter].is_constant() || (shape[longer].is_constant() && shape[shorter] > shape[longer]))
    std::swap(shorter, longer);
  const std::int64_t vector = planned_width(shape[shorter], 16, target);
  if (vector < 4) return std::nullopt;
  Axes order = all_axes(last + 2);
  std::rotate(order.begin() + longer, order.begin() + longer + 1, order.end() - 1);
  for (SizedLayout& layout : layouts) layout = with_parts_innermost(layout, shorter, vector).transposed(order);
  return Deal{"across", std::move(layouts), vector};
}

Kernel write(Epilogue epilogue, const Deal& deal, const Target& target) {
  epilogue.output.layout = deal.layouts[0];
  for (std::size_t i = 1; i < deal.layouts.size(); ++i) epilogue.operands[i - 1].layout = deal.layouts[i];
  const Sizes& shape = deal.layouts[0].shape;
  const std::int64_t rank = std::ssize(shape);
  const Size elements = element_count(shape);
  const std::int64_t share = deal.turns * deal.vector;
  KernelWriter writer("pointwise", "PointwiseKernel", target);
  writer.size("rows", elements / (deal.turns * shape.back()));
  writer.size("vectors_per_row", shape.back() / deal.vector);
  writer.constant("vector", share);
  writer.limit_runs(deal.vector);
  writer.epilogue(epilogue, deal.turns > 1 ? MatrixAxes::along({rank - 2, rank - 1}, rank) : MatrixAxes::last(rank));
  return writer.finish(deal.name, {ceil_div(elements / share, threads), threads});
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Epilogue epilogue(problem, {nullptr, BodyReader(problem.body).take<Pointwise>()});
  // The axes are in the order of the output's memory, and as few as all tensors allow.
  std::vector layouts{epilogue.output.layout};
  for (const Operand& operand : epilogue.operands) layouts.push_back(operand.layout);
  for (SizedLayout& layout : layouts) layout = layout.transposed(epilogue.output.layout.order());
  coalesce(layouts);

  std::vector<Kernel> kernels;
  if (const std::optional<Deal> deal = across_a_transposition(layouts, target))
    kernels.push_back(write(epilogue, *deal, target));
  if (std::ssize(kernels) < target.breadth)
    kernels.push_back(write(epilogue, along_the_output(layouts, target), target));
  return kernels;
}

}  // namespace

const Family family{"pointwise", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::pointwise
