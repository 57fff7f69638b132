#include <algorithm>
#include <bit>

#include "graph/operators/sort.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::sort {
namespace {

constexpr std::int64_t list_bytes = std::int64_t{32} * 1024;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Sort>(problem.body).anchor;
  const Sort& op = *node.as<Sort>();
  const Operand& keys = problem.operand(node.input(0));
  const std::int64_t rank = keys.layout.rank();
  const Size letters = keys.layout.shape.back();
  const Size length = keys.layout.shape[rank - 2];
  const Size rows = element_count(std::span(keys.layout.shape).first(rank - 2));
  // Only whole keys can be selected, and the list of a longer word holds its first letter.
  const Size room = letters.is(1) ? smaller(length, larger(2 * op.count, 64)) : length;
  const std::int64_t entry_bytes = size_of(keys.layout.element) == 8 ? 16 : 8;
  const bool fits = !varies(room, target) && room * entry_bytes <= list_bytes;
  const std::int64_t threads =
      varies(length, target) ? 512 : std::clamp<std::int64_t>(std::bit_ceil<std::uint32_t>(length.pin()) / 4, 32, 1024);

  KernelWriter writer("sort", "SortKernel", target);
  writer.limit_runs(1);
  writer.size("length", length);
  writer.size("letters", letters, letters.is(1));
  writer.size("count", op.count);
  writer.size("room", room);
  writer.constant("room_on_chip", fits ? room : list_bytes / entry_bytes);
  writer.constant("descending", op.descending);
  writer.type("Keys", writer.access(keys, {all_axes(rank - 2), {rank - 2, rank - 1}}));
  writer.type("Output", writer.access(problem.outputs[0], MatrixAxes::last(rank - 1)));
  define_workspace(writer, problem);
  Kernel kernel = writer.finish("", {rows, threads});
  kernel.workspace_bytes = fits ? 0 : rows * room * entry_bytes;
  return {kernel};
}

}  // namespace

const Family family{"sort", unless_one_of<Sort>, nullptr, candidates};

}  // namespace inferfuse::cuda::sort
