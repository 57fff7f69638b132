#include <algorithm>
#include <limits>

#include "graph/operators/fourier.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::fourier {
namespace {

/// Fewer blocks run where all that the GPU holds would need more workspace than this.
constexpr std::int64_t usual_workspace = std::int64_t{64} << 20;

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match<Fourier>(problem.body).anchor;
  const Fourier& op = *node.as<Fourier>();
  const Sizes& signal = node.input(0).sizes();
  const Sizes& shape = node.output().sizes();
  const Size transforms = shape[0] * shape[1];
  const std::int64_t point_bytes = node.output().element() == DataType::float64 ? 16 : 8;

  // A block has three buffers, or four of under four times the length for Bluestein's algorithm.
  const bool is_known = !varies(op.length, target);
  const std::int64_t room = is_known ? working_length(op.length.pin()) : 0;
  const Size points = !is_known ? 16 * op.length : op.length == room ? 3 * room : 4 * room;
  const bool fits = is_known && points * point_bytes <= target.shared_bytes_per_block(1);
  const std::int64_t shared_bytes = fits ? points.pin() * point_bytes : is_known ? 0 : target.shared_bytes_per_block(2);
  const std::int64_t threads = is_known ? std::clamp<std::int64_t>(round_up(room / 2, 32), 32, 1024) : 512;
  Size blocks = smaller(transforms, target.multiprocessors * std::min<std::int64_t>(2048 / threads, 32));
  if (!fits)
    blocks = smaller(blocks, larger(std::min(usual_workspace, target.workspace_limit) / (points * point_bytes), 1));

  KernelWriter writer("fourier", "FourierKernel", target);
  writer.limit_runs(1);
  writer.size("length", op.length);
  writer.size("samples", signal[1]);
  writer.size("frames", shape[1]);
  writer.size("transforms", transforms);
  writer.size("bins", shape[2]);
  writer.size("points_per_block", points);
  // A hop beyond the signal leaves one frame, so it need not fit an int.
  writer.constant("hop", std::min<std::int64_t>(op.hop, std::numeric_limits<std::int32_t>::max()));
  writer.constant("parts", signal[2]);
  writer.constant("inverse", op.inverse);
  writer.constant("gives_real", op.gives_real());
  writer.constant("has_window", node.inputs().size() > 1);
  writer.constant("largest_radix", largest_radix);
  writer.type("Signal", writer.access(problem.operand(node.input(0)), MatrixAxes::last(3)));
  writer.type("Window", writer.access(problem.operand(node.inputs().back()), {{0}, {}}));
  writer.type("Output", writer.access(problem.outputs[0], MatrixAxes::last(4)));
  define_workspace(writer, problem);
  Kernel kernel = writer.finish("", {.blocks = blocks, .threads = threads, .shared_bytes = shared_bytes});
  kernel.workspace_bytes = fits ? 0 : blocks * points * point_bytes;
  return {kernel};
}

}  // namespace

const Family family{"fourier", unless_one_of<Fourier>, nullptr, candidates};

}  // namespace inferfuse::cuda::fourier
