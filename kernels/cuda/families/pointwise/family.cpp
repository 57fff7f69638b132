#include <algorithm>
#include <utility>

#include "graph/operators/pointwise.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::pointwise {
namespace {

constexpr std::int64_t threads = 256;

/// It takes pointwise nodes that only give outputs.
std::string decline(const Graph& body, const Target& /*target*/) {
  const auto fits = [&](const Node& node) {
    return !node.op() || (node.as<Pointwise>() != nullptr && node.uses().size() == 1 && body.is_output(node.uses()[0]));
  };
  return std::string(std::ranges::all_of(body.nodes(), fits) ? "" : other_operators);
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

/// Brings the rows together that read the same row of a table, as all heads of a token do in a rotary embedding. The
/// table then comes from the L1 cache.
void group_repeats(std::vector<SizedLayout>& layouts) {
  constexpr std::int64_t least_row = 64;
  const Sizes shape = layouts[0].shape;
  std::int64_t row_axis = std::ssize(shape);
  for (std::int64_t row = 1; row < least_row; row *= shape[--row_axis].pin()) {
    if (row_axis == 0 || !shape[row_axis - 1].is_constant()) return;
  }
  const auto keeps_place = [&](std::int64_t axis) {
    return std::ranges::none_of(layouts, [&](const SizedLayout& layout) {
      return layout.strides[axis].is(0) && !layout.strides[row_axis - 1].is(0) && !layout.strides.back().is(0);
    });
  };
  Axes order = all_axes(std::ssize(shape));
  std::stable_partition(order.begin(), order.begin() + row_axis, keeps_place);
  for (SizedLayout& layout : layouts) layout = layout.transposed(order);
}

/// One of a body's results, and its layouts. Their axes are as few as all tensors allow, and in the order of the
/// output's memory, but for group_repeats().
struct Piece {
  Epilogue epilogue;
  std::vector<SizedLayout> layouts;

  Piece(const Problem& problem, std::size_t output)
      : epilogue(problem, {nullptr, problem.body.outputs()[output].node}, output), layouts{epilogue.output.layout} {
    for (const Operand& operand : epilogue.operands) layouts.push_back(operand.layout);
    for (SizedLayout& layout : layouts) layout = layout.transposed(epilogue.output.layout.order());
    coalesce(layouts);
    group_repeats(layouts);
  }
};

/// Returns the device's Piece, and counts its blocks.
std::string write_piece(KernelWriter& writer, const std::string& name, Epilogue epilogue, const Deal& deal,
                        Size& blocks) {
  epilogue.output.layout = deal.layouts[0];
  for (std::size_t i = 1; i < deal.layouts.size(); ++i) epilogue.operands[i - 1].layout = deal.layouts[i];
  const Sizes& shape = deal.layouts[0].shape;
  const std::int64_t rank = std::ssize(shape);
  const Size elements = element_count(shape);
  const std::int64_t share = deal.turns * deal.vector;
  writer.limit_runs(deal.vector);
  writer.epilogue(epilogue, deal.turns > 1 ? MatrixAxes::along({rank - 2, rank - 1}, rank) : MatrixAxes::last(rank),
                  name);
  const Size first = std::exchange(blocks, blocks + ceil_div(elements / share, threads));
  return instantiate(
      "Piece", {name, first.is(0) ? "0" : writer.number(first), writer.number(elements / (deal.turns * shape.back())),
                writer.number(shape.back() / deal.vector), std::to_string(share)});
}

Kernel write(const std::vector<Piece>& pieces, const std::vector<Deal>& deals, const Target& target) {
  KernelWriter writer("pointwise", "PointwiseKernel", target);
  Size blocks = 0;
  std::vector<std::string> types;
  types.reserve(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i)
    types.push_back(write_piece(writer, "Epilogue" + std::to_string(i), pieces[i].epilogue, deals[i], blocks));
  writer.type("Pieces", instantiate("List", types));
  // A launch that fits the GPU at once needs no L1 cache, and had better overlap with the products around it.
  const bool is_brief = blocks.is_constant() && blocks <= 4 * target.multiprocessors;
  const Carveout carveout = pieces.size() > 1 ? Carveout::for_tokens : is_brief ? Carveout::most : Carveout::any;
  return writer.finish(deals[0].name, {.blocks = blocks, .threads = threads, .carveout = carveout});
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  std::vector<Piece> pieces;
  pieces.reserve(problem.outputs.size());
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) pieces.emplace_back(problem, i);
  std::vector<Kernel> kernels;
  if (const auto deal = pieces.size() == 1 ? across_a_transposition(pieces[0].layouts, target) : std::nullopt)
    kernels.push_back(write(pieces, {*deal}, target));
  if (std::ssize(kernels) >= target.breadth) return kernels;
  std::vector<Deal> deals;
  deals.reserve(pieces.size());
  for (const Piece& piece : pieces) deals.push_back(along_the_output(piece.layouts, target));
  kernels.push_back(write(pieces, deals, target));
  return kernels;
}

}  // namespace

const Family family{"pointwise", decline, nullptr, candidates};

}  // namespace inferfuse::cuda::pointwise
