#include <fmt/core.h>

#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/hopper/limits.h"
#include "kernels/cuda/hopper/staging.h"
#include "kernels/cuda/tensor_core/sources.h"
#include "kernels/cuda/tensor_core/tiling.h"

namespace inferfuse::cuda {
namespace {

using namespace tensor_core;

/// One product, or two convolutions whose sum takes its place, with the epilogue.
struct Products {
  std::vector<const Node*> nodes;
  Anchored result;
};

Products match_products(const Graph& body) {
  if (const Anchored single = match<Conv>(body) ? match<Conv>(body) : match<MatMul>(body))
    return {{single.anchor}, single};
  BodyReader reader(body);
  const Node* first = reader.take<Conv>();
  const Node* second = reader.take<Conv>();
  const Anchored result = with_epilogue(reader, reader.take<Pointwise>());
  if (first == nullptr || second == nullptr || !result || !reader.finished() || body.outputs().size() > 1) return {};
  const bool sums = result.anchor->inputs() == Values{first->output(), second->output()} &&
                    result.anchor->op()->attributes() == "add(x0, x1)";
  return sums ? Products{{first, second}, result} : Products{};
}

std::string decline(const Graph& body, const Target& target) {
  const Products products = match_products(body);
  if (!products.result) return std::string(other_operators);
  if (!target.is_hopper()) return "needs Hopper";
  if (!tensor_core_element(products.nodes[0]->output().element(), target))
    return "the precision rules out tensor cores";
  for (const Node* node : products.nodes) {
    if (std::string reason = objection_to_source(*node); !reason.empty()) return reason;
  }
  return {};
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  for (const Node* node : match_products(body).nodes) {
    for (const int side : {0, 1}) {
      if (node->input(side) == input)
        return source_wish(*node, side, tensor_core_element(input.element(), target).value());
    }
  }
  return std::nullopt;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Products products = match_products(problem.body);
  const Epilogue epilogue(problem, products.result);
  const StackAxes axes = result_axes(*products.nodes[0]);
  const auto extent = [&](const Axes& part) { return element_count(select_axes(epilogue.output.layout.shape, part)); };
  std::vector<Source> sources;
  for (const Node* node : products.nodes) sources.emplace_back(problem, *node);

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
    std::vector<std::string> parts;
    for (const Source& source : sources) {
      parts.push_back(source.write(writer, tiling.rows / tiling.multicast, tiling.columns));
    }
    writer.type("Sources", instantiate("Sources", parts));
    write_warp_epilogue(writer, "Epilogue", epilogue, axes, tiling.finished_columns(), tiling.staged);
    kernels.push_back(writer.finish(tiling.name(), {tiling.blocks, tiling.threads(), tiling.occupancy,
                                                    tiling.shared_bytes, tiling.cluster_blocks()}));
  }
  return kernels;
}

}  // namespace

const Family tensor_core_family{"tensor_core", decline, wish, candidates};

}  // namespace inferfuse::cuda
