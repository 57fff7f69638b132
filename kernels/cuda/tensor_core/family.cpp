#include <algorithm>

#include "kernels/cuda/families.h"
#include "kernels/cuda/tensor_core/products.h"
#include "kernels/cuda/tensor_core/tiling.h"

namespace inferfuse::cuda {
namespace {

using namespace tensor_core;

Products match_products(const Graph& body) {
  BodyReader reader(body);
  const Products products = Products::take(reader);
  return reader.finished() && body.outputs().size() == 1 ? products : Products{};
}

std::string decline(const Graph& body, const Target& target) {
  const Products products = match_products(body);
  return products ? products.objection(target) : std::string(other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  return match_products(body).wish(input, target);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Products products = match_products(problem.body);
  const Epilogue epilogue(problem, products.result);
  const StackAxes axes = result_axes(*products.nodes[0]);
  const auto extent = [&](const Axes& part) { return element_count(select_axes(epilogue.output.layout.shape, part)); };
  const std::vector<Source> sources = products.sources(problem);

  Workload work{extent(axes.outer_batch) * extent(axes.inner_batch), extent(axes.matrix.rows),
                extent(axes.matrix.columns)};
  for (const Source& source : sources) work.steps += source.steps();
  const bool constant_weights = std::ranges::all_of(sources, &Source::has_constant_weights);
  work.shared_weights = constant_weights && work.batches == 1;
  work.can_stage = can_stage(epilogue, axes);
  work.cost_per_result = epilogue.instructions();
  work.residuals = std::ranges::count(epilogue.operands, nullptr, &Operand::constant);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : promising_tilings(work, target)) {
    KernelWriter writer("tensor_core", "TensorCoreKernel");
    writer.constant("outer_batches", extent(axes.outer_batch));
    writer.constant("inner_batches", extent(axes.inner_batch));
    writer.constant("rows", work.rows);
    writer.constant("columns", work.columns);
    writer.constant("constant_weights", constant_weights);
    writer.constant("tile_rows", tiling.rows);
    writer.constant("tile_columns", tiling.columns);
    writer.constant("warpgroups", tiling.warpgroups);
    writer.constant("teams", tiling.teams);
    writer.constant("stages", tiling.stages);
    writer.constant("split", tiling.split);
    writer.constant("multicast", tiling.multicast);
    writer.constant("resident", tiling.resident);
    writer.use_wgmma(sources[0].element(), tiling.columns);
    writer.type("Element", device_type(sources[0].element()));
    write_sources(writer, sources, tiling.rows / tiling.multicast, tiling.columns);
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, tiling.finished_columns(), tiling.staged);
    kernels.push_back(writer.finish(tiling.name(), {tiling.blocks, tiling.threads(), tiling.occupancy,
                                                    tiling.shared_bytes, tiling.cluster_blocks()}));
  }
  return kernels;
}

}  // namespace

const Family tensor_core_family{"tensor_core", decline, wish, candidates};

}  // namespace inferfuse::cuda
