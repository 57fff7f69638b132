#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/moments.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/zero_point.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/tensor_core/folded_norm.h"
#include "kernels/cuda/families/tensor_core/products.h"
#include "kernels/cuda/families/tensor_core/tiling.h"

namespace inferfuse::cuda::tensor_core {
namespace {

struct Match {
  /// The halves of the norms before and after; either may be null.
  const Node* standardise = nullptr;
  Products products;
  const Node* moments = nullptr;
  /// A convolution's quantised copy; it may be null.
  const Node* copy = nullptr;

  std::int64_t moments_group() const { return moments != nullptr ? moments->as<Moments>()->group : 1; }
};

Match match_body(const Graph& body) {
  BodyReader reader(body);
  Match layer{reader.take<Standardise>(), Products::take(reader), reader.take<Moments>()};
  if (!layer.products) return {};
  if (layer.moments == nullptr && layer.products.nodes[0]->as<Conv>() != nullptr)
    layer.copy = take_quantised_copy(reader, layer.products.result);
  if (!reader.finished() || body.outputs()[0] != layer.products.result.result()) return {};
  if (layer.copy != nullptr)
    return body.outputs().size() == 2 && body.outputs()[1] == layer.copy->output() ? layer : Match{};
  if (body.outputs().size() == 1) layer.moments = nullptr;
  return body.outputs().size() == (layer.moments != nullptr ? 2 : 1) ? layer : Match{};
}

std::string decline(const Graph& body, const Target& target) {
  const Match layer = match_body(body);
  if (!layer.products) return std::string(other_operators);
  if (std::string reason = layer.products.objection(target); !reason.empty()) return reason;
  if (layer.standardise == nullptr && layer.moments == nullptr) return {};

  const Node& product = *layer.products.nodes[0];
  const DataType type = product.output().element();
  if (product.as<MatMul>() == nullptr || product.as<MatMul>()->quantised || product.input(1).constant() == nullptr ||
      product.input(1).rank() != 2 || !is_short_floating(tensor_core_element(type, target).value_or(type)) ||
      layer.products.result.result().element() != type) {
    return "only 16-bit inner products share a norm's work";
  }
  if (layer.moments != nullptr && layer.moments_group() % wgmma_column_unit != 0) return "the moments' groups";
  return layer.standardise != nullptr ? FoldedNorm{*layer.standardise, layer.products}.objection() : "";
}

bool competes(const Graph& body, const Target& target) {
  return halo::family.decline(body, target).empty() || few_rows::family.decline(body, target).empty();
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Match layer = match_body(body);
  if (std::optional<Wish> direct = layer.products.wish(input, target)) return direct;
  const bool is_normed = layer.standardise != nullptr && input == layer.standardise->input(0);
  return is_normed ? layer.products.wish(layer.standardise->output(), target) : std::nullopt;
}

std::string moment_writer(KernelWriter& writer, const Problem& problem, const Match& layer) {
  if (layer.moments == nullptr) return "NoMomentWriter";
  const Operand& moments = problem.outputs[1];
  return instantiate("MomentWriter", {writer.access(moments, MatrixAxes::last(moments.layout.rank())),
                                      std::to_string(layer.moments_group())});
}

std::vector<Kernel> candidates(const Problem& given, const Target& target) {
  const Match layer = match_body(given.body);
  const Products& products = layer.products;
  const auto norm =
      layer.standardise != nullptr ? std::optional(FoldedNorm{*layer.standardise, products}) : std::nullopt;
  const Problem problem = norm ? norm->restate(given, target) : given;
  Epilogue epilogue(problem, products.result);
  if (norm) norm->correct(epilogue);
  const auto copy =
      layer.copy != nullptr ? std::optional(Epilogue::of_copy(problem, products.result, *layer.copy)) : std::nullopt;
  const StackAxes axes = result_axes(*products.nodes[0]);
  const auto sizes_of = [&](const Axes& part) { return select_axes(epilogue.output.layout.shape, part); };
  const auto extent = [&](const Axes& part) { return element_count(sizes_of(part)); };
  const std::vector<Source> sources = products.sources(problem, target);

  const Size batches = extent(axes.outer_batch) * extent(axes.inner_batch);
  const Size rows = extent(axes.matrix.rows);
  const bool is_matmul = products.nodes[0]->as<MatMul>() != nullptr;
  Workload work{planned_size(batches, target, 1),
                is_matmul ? planned_rows(sizes_of(axes.matrix.rows), target) : planned_size(rows, target),
                extent(axes.matrix.columns).pin()};
  const std::int64_t columns = work.columns;
  work.products = products.result.partner != nullptr ? 2 : 1;
  work.columns *= work.products;
  work.is_bucket = varies(batches * rows, target);
  work.is_matmul = is_matmul;
  for (const Source& source : sources) {
    work.steps += source.steps();
    work.step_bytes = std::max(work.step_bytes, source.shortest_step_bytes());
  }
  const bool constant_weights = std::ranges::all_of(sources, &Source::has_constant_weights);
  work.shared_weights = constant_weights && work.batches == 1;
  work.staged_bytes = staged_bytes(epilogue, axes);
  work.three_products = sources[0].takes_three_products();
  work.span = sources[0].span();
  work.cost_per_result = epilogue.instructions() + (copy ? copy->instructions() : 0);
  work.column_group = layer.moments_group();
  work.residuals = std::ranges::count(epilogue.operands, nullptr, &Operand::constant) - (work.products - 1);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : promising_tilings(work, target)) {
    KernelWriter writer("tensor_core", "TensorCoreKernel", target);
    writer.size("outer_batches", extent(axes.outer_batch), axes.outer_batch.empty());
    writer.size("inner_batches", extent(axes.inner_batch), axes.inner_batch.empty());
    const Size clusters = cluster_count(work, tiling, batches, rows, target);
    writer.size("rows", rows);
    writer.size("tiles_down", ceil_div(rows, tiling.rows));
    writer.size("clusters", clusters);
    writer.constant("columns", columns);
    writer.constant("products", work.products);
    writer.constant("constant_weights", constant_weights);
    writer.constant("step_bytes", work.step_bytes);
    writer.constant("tile_rows", tiling.rows);
    writer.constant("tile_columns", tiling.columns);
    writer.constant("warpgroups", tiling.warpgroups);
    writer.constant("teams", tiling.teams);
    writer.constant("stages", tiling.stages);
    writer.constant("split", tiling.split);
    writer.constant("multicast", tiling.multicast);
    writer.constant("resident", tiling.resident);
    writer.constant("three_products", work.three_products);
    writer.use_wgmma(products.multiplied_type(sources[0].element()), tiling.columns);
    writer.type("Element", products.multiplied_type(sources[0].element()));
    write_sources(writer, sources, {tiling.rows / tiling.multicast, tiling.columns / work.products, work.step_bytes});
    write_zero_point(writer, *products.nodes[0]);
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, tiling.finished_columns(), tiling.staged,
                        norm ? norm->write(writer, problem) : std::vector<std::string>{});
    if (copy) writer.epilogue(*copy, axes.flattened(), "CopyEpilogue");
    writer.type("MomentWriter", moment_writer(writer, problem, layer));
    kernels.push_back(writer.finish(tiling.name(), {.blocks = clusters * tiling.cluster_blocks(),
                                                    .threads = tiling.threads(),
                                                    .occupancy = tiling.occupancy,
                                                    .shared_bytes = tiling.shared_bytes,
                                                    .cluster_blocks = tiling.cluster_blocks(),
                                                    .release = Release::after_wait}));
    if (is_matmul && shares_first_bucket(sizes_of(axes.matrix.rows), target)) kernels.back().deciding_rows = rows;
  }
  return kernels;
}

}  // namespace

const Family family{.name = "tensor_core",
                    .decline = decline,
                    .wish = wish,
                    .candidates = candidates,
                    .takes_quantised = true,
                    .competes = competes,
                    .takes_zero_point = true};

}  // namespace inferfuse::cuda::tensor_core
