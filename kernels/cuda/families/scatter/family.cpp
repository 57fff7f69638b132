#include <algorithm>
#include <array>

#include "graph/operators/scatter.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::scatter {
namespace {

constexpr std::int64_t threads = 128;
constexpr std::int64_t warps = threads / 32;
constexpr std::int64_t tile_columns = 128;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Scatter>(problem.body).anchor;
  const Scatter::Kind kind = node.as<Scatter>()->kind;
  const Sizes& shape = node.output().sizes();
  const MatrixAxes axes{{0}, MatrixAxes::along({0}, std::ssize(shape)).rows};
  const Size columns = element_count(shape) / shape[0];
  // Each warp reads all the indices, so there are no more warps than fill the GPU.
  const Size tiles_across = ceil_div(columns, tile_columns);
  const Size tile_rows = ceil_div(shape[0], ceil_div(std::int64_t{16} * target.multiprocessors, tiles_across));
  const Size tiles = ceil_div(shape[0], tile_rows) * tiles_across;
  // Sums and products of 16-bit floats are rounded once, at the end.
  const Size wide_bytes = element_count(shape) * size_of(DataType::float32);
  const bool widens = (kind == Scatter::Kind::add || kind == Scatter::Kind::multiply) &&
                      is_short_floating(problem.outputs[0].layout.element) && wide_bytes <= target.workspace_limit;
  constexpr std::array combiners{"Replacement", "Sum", "Product", "Minimum", "Maximum"};

  KernelWriter writer("scatter", "ScatterKernel", target);
  writer.limit_runs(1);
  writer.size("rows", shape[0]);
  writer.size("columns", columns);
  writer.size("updates", node.input(1).sizes()[0]);
  writer.size("tile_rows", tile_rows);
  writer.constant("tile_columns", tile_columns);
  writer.size("tiles_across", tiles_across);
  writer.size("tiles", tiles);
  writer.type("How", combiners.at(static_cast<std::size_t>(kind)));
  writer.type("Data", writer.access(problem.operand(node.input(0)), axes));
  writer.type("Indices", writer.access(problem.operand(node.input(1)), {{0}, {}}));
  writer.type("Updates", writer.access(problem.operand(node.input(2)), axes));
  const std::string output = writer.access(problem.outputs[0], axes);
  writer.type("Output", output);
  writer.type("Totals", widens
                            ? writer.access({problem.workspace, SizedLayout::dense({DataType::float32, shape})}, axes)
                            : output);
  Kernel kernel = writer.finish("", {ceil_div(tiles, warps), threads});
  kernel.workspace_bytes = widens ? wide_bytes : 0;
  return {kernel};
}

}  // namespace

const Family family{"scatter", unless_one_of<Scatter>, nullptr, candidates};

}  // namespace inferfuse::cuda::scatter
