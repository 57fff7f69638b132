#include "kernels/cuda/codegen/parts.h"

#include <algorithm>

#include "kernels/cuda/codegen/buckets.h"

namespace inferfuse::cuda {

void define_workspace(KernelWriter& writer, const Problem& problem) {
  writer.type("Workspace", writer.access({problem.workspace, SizedLayout::dense({DataType::uint8, {1}})}, {{0}, {}}));
}

std::string extents_type(KernelWriter& writer, std::span<const Size> sizes) {
  std::vector<std::string> numbers;
  for (const Size& size : sizes) numbers.push_back(writer.number(size));
  return instantiate("Extents", numbers);
}

std::vector<Kernel> line_kernels(std::string_view family, std::string_view skeleton, const Operand& input,
                                 const Operand& output, std::int64_t axis, const Target& target,
                                 const std::function<void(KernelWriter&)>& define) {
  constexpr std::int64_t warp = 32;
  constexpr std::int64_t block = 1024;
  MatrixAxes axes{input.layout.order(), {axis}};
  std::erase(axes.rows, axis);
  const Size length = input.layout.shape[axis];
  const Size lines = element_count(select_axes(input.layout.shape, axes.rows));

  // Every team is right at all sizes. A length that varies may become long.
  const std::int64_t longest = varies(length, target) ? block : length.pin();
  const Size& stride = input.layout.strides[axis];
  const bool is_strided = !stride.is_constant() || stride > 1;
  const auto each_gets = [&](std::int64_t count) { return reaches(lines, count * target.multiprocessors, target); };
  const std::int64_t first = longest <= 8 || ((is_strided || longest <= warp) && each_gets(4 * warp)) ? 1
                             : longest >= block && !each_gets(4)                                      ? block
                                                                                                      : warp;
  std::vector<std::int64_t> teams{first};
  if (first != warp) teams.push_back(warp);
  if (first != 1 && longest <= block) teams.push_back(1);
  if (first != block && longest >= block) teams.push_back(block);

  std::vector<Kernel> kernels;
  for (const std::int64_t team : teams) {
    const std::int64_t threads = std::max(team, 4 * warp);
    KernelWriter writer(family, skeleton, target);
    writer.limit_runs(1);
    writer.size("lines", lines);
    writer.size("length", length);
    writer.constant("team", team);
    writer.type("Input", writer.access(input, axes));
    writer.type("Output", writer.access(output, axes));
    define(writer);
    kernels.push_back(writer.finish(fmt::format("team {}", team), {ceil_div(lines, threads / team), threads}));
  }
  return kernels;
}

}  // namespace inferfuse::cuda
