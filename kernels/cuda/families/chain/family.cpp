#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/tensor_core/products.h"

namespace inferfuse::cuda::chain {
namespace {

using namespace tensor_core;

constexpr std::int64_t step_elements = step_bytes / 2;
/// A thread holds a whole row's share of the second product, and of the input while it takes the norm.
constexpr std::int64_t max_narrow = 128;
constexpr std::int64_t max_stages = 8;

struct Chain {
  /// Of the first product's input; may be null.
  const Node* norm = nullptr;
  Products first;
  Products second;

  const Node& last() const { return *second.nodes[0]; }
  Value hidden() const { return first.result.result(); }
  Size extent(Value value, Axes MatrixAxes::* side) const {
    return element_count(select_axes(value.sizes(), result_axes(last()).matrix.*side));
  }
  Size rows() const { return extent(hidden(), &MatrixAxes::rows); }
  std::int64_t width() const { return extent(hidden(), &MatrixAxes::columns).pin(); }
  std::int64_t columns() const { return extent(last().output(), &MatrixAxes::columns).pin(); }
};

struct Tiling {
  std::int64_t warpgroups;
  std::int64_t chunk;
  std::int64_t occupancy;
  std::int64_t input_stages;
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;

  std::int64_t threads() const { return warpgroups * warpgroup_threads + warp_threads; }
};

Chain match_chain(const Graph& body) {
  BodyReader reader(body);
  Chain chain{reader.take<Norm>(), Products::take(reader), Products::take(reader)};
  if (!chain.first || chain.second.nodes.size() != 1 || !reader.finished()) return {};
  const auto uses_within = [&](Value value) {
    return std::ranges::count_if(value.node->uses(), [&](const Use& use) { return !body.is_output(use); });
  };
  const bool chained = chain.last().input(0) == chain.hidden() && uses_within(chain.hidden()) == 1 &&
                       body.outputs().back() == chain.second.result.result() &&
                       (body.outputs().size() == 1 || body.outputs() == Values{chain.hidden(), body.outputs().back()});
  const bool norm_feeds = chain.norm == nullptr ||
                          (chain.norm->uses().size() == 1 && chain.first.nodes[0]->input(0) == chain.norm->output());
  return chained && norm_feeds ? chain : Chain{};
}

/// Whether each row of the result comes from one row of the input and constant weights.
bool maps_rows(const Node& product) {
  if (product.input(1).constant() == nullptr) return false;
  const auto* conv = product.as<Conv>();
  return conv != nullptr ? conv->groups == 1 && tap_count(conv->window) == 1 : product.input(1).rank() == 2;
}

std::string decline(const Graph& body, const Target& target) {
  const Chain chain = match_chain(body);
  if (!chain.first) return std::string(other_operators);

  for (const Products* products : {&chain.first, &chain.second}) {
    if (std::string reason = products->objection(target); !reason.empty()) return reason;
  }
  const Node& first = *chain.first.nodes[0];
  const auto element = tensor_core_element(first.output().element(), target);
  if (!element || !is_short_floating(*element) || chain.hidden().element() != first.output().element())
    return "needs 16-bit products";

  const auto* conv = chain.last().as<Conv>();
  if (first.op()->name() != chain.last().op()->name() || !maps_rows(chain.last()) ||
      (conv != nullptr && conv->window != Window(conv->window.size()))) {
    return "the second product mixes rows";
  }
  std::int64_t depth = 0;
  for (const Node* product : chain.first.nodes) {
    if (!maps_rows(*product)) return "the first product mixes rows";
    depth += element_count(product->input(1).shape()) / chain.width();
  }
  if (chain.norm != nullptr) {
    const Norm& norm = *chain.norm->as<Norm>();
    if (conv != nullptr || norm.axes != Axes{chain.hidden().rank() - 1} || depth % 16 != 0 ||
        !std::isfinite(norm.epsilon))
      return "another kind of norm";
  }
  const std::int64_t narrow = std::max(depth, chain.columns());
  if (narrow > max_narrow || chain.width() < 2 * narrow || chain.width() % step_elements != 0) return "the widths";
  // With fewer rows, separate products fill the GPU better, since they also divide their columns.
  return reaches(chain.rows(), 96 * target.multiprocessors, target) ? "" : "too few rows";
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Chain chain = match_chain(body);
  if (chain.norm != nullptr && input == chain.norm->input(0)) input = chain.norm->output();
  const std::optional<Wish> first = chain.first.wish(input, target);
  return first ? first : chain.second.wish(input, target);
}

std::vector<Tiling> tilings(const Chain& chain, std::int64_t steps, std::int64_t columns, bool stages_hidden,
                            bool stages_output, const Target& target) {
  std::vector<Tiling> list;
  for (const auto& [warpgroups, occupancy] : {std::pair{2, 1}, {3, 1}, {1, 2}, {4, 1}}) {
    // Wide chunks pay where the products are shallow. The first that fits is the favourite.
    for (const std::int64_t chunk : steps* step_elements + columns <= 192 ? Shape{128, 64} : Shape{64, 128}) {
      for (const std::int64_t input_stages : {2, 1}) {
        Tiling t{warpgroups, chunk, occupancy, input_stages};
        if (chain.width() % chunk != 0 || (columns + chunk) / 2 + 32 > register_limit(t.threads(), occupancy)) continue;
        const std::int64_t staged = (stages_hidden ? chunk : 0) + (stages_output ? columns : 0);
        const std::int64_t fixed = warpgroups * wgmma_rows * (input_stages * steps * step_bytes + 2 * staged) + 2048;
        const std::int64_t stage = chunk * (steps * step_bytes + 2 * columns);
        const std::int64_t chunks = chain.width() / chunk;
        t.stages = std::min({(target.shared_bytes_per_block(occupancy) - fixed) / stage, chunks, max_stages});
        t.shared_bytes = fixed + t.stages * stage;
        if (t.stages >= std::min<std::int64_t>(chunks, 2)) list.push_back(t);
      }
    }
  }
  return list;
}

std::vector<Kernel> candidates(const Problem& given, const Target& target) {
  const Chain chain = match_chain(given.body);
  Problem problem = given;
  if (chain.norm != nullptr) problem.operands.emplace(chain.norm->output(), problem.operand(chain.norm->input(0)));
  const std::vector<Source> sources = chain.first.sources(problem, target);
  const DataType element = sources[0].element();
  std::int64_t steps = 0;
  for (const Source& source : sources) steps += source.steps();

  const StackAxes axes = result_axes(chain.last());
  const Epilogue hidden = problem.outputs.size() > 1 ? Epilogue(problem, chain.first.result)
                                                     : Epilogue::inner(problem, chain.first.result, element);
  const Epilogue epilogue(problem, chain.second.result, problem.outputs.size() - 1);
  const std::int64_t columns = round_up(chain.columns(), wgmma_column_unit);
  const Norm* norm = chain.norm != nullptr ? chain.norm->as<Norm>() : nullptr;

  std::vector<Kernel> kernels;
  for (const Tiling& t : tilings(chain, steps, columns, can_stage(hidden, axes), can_stage(epilogue, axes), target)) {
    KernelWriter writer("chain", "ChainKernel", target);
    const Size tiles = ceil_div(chain.rows(), t.warpgroups * wgmma_rows);
    writer.size("rows", chain.rows());
    writer.size("tiles", tiles);
    writer.constant("hidden", chain.width());
    writer.constant("columns", chain.columns());
    writer.constant("inner_batches", 1);
    writer.constant("slices", (steps - sources.back().steps()) * (step_bytes / slice_bytes) + sources.back().slices());
    writer.constant("tile_columns", columns);
    writer.constant("chunk", t.chunk);
    writer.constant("warpgroups", t.warpgroups);
    writer.constant("input_stages", t.input_stages);
    writer.constant("stages", t.stages);
    writer.constant("normalises", norm != nullptr);
    writer.constant("centre", norm != nullptr && norm->centre);
    writer.real_constant("epsilon", norm != nullptr ? norm->epsilon : 0);
    writer.type("Element", device_type(element));
    writer.use_wgmma(element, t.chunk);
    writer.use_wgmma(element, columns);
    writer.map({weight_stack(problem, chain.last()), columns, step_elements});
    write_sources(writer, sources, {t.warpgroups * wgmma_rows, t.chunk});
    write_warp_epilogue(writer, "HiddenEpilogue", hidden, axes, t.chunk, can_stage(hidden, axes));
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, columns, can_stage(epilogue, axes));
    const Size blocks = smaller(tiles, target.multiprocessors * t.occupancy);
    kernels.push_back(writer.finish(fmt::format("{}x{} stages {} and {} occupancy {}", t.warpgroups * wgmma_rows,
                                                t.chunk, t.input_stages, t.stages, t.occupancy),
                                    {blocks, t.threads(), t.occupancy, t.shared_bytes}));
  }
  return kernels;
}

}  // namespace

const Family family{"chain", decline, wish, candidates};

}  // namespace inferfuse::cuda::chain
