#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "graph/operators/channel_statistics.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::statistics {
namespace {

constexpr std::int64_t threads = 512;
constexpr std::int64_t moments_floats = 4;
/// With fewer pixels than this for each thread, merging the parts takes longer than reading them.
constexpr std::int64_t least_pixels = 8;

const Node* match_statistics(const Graph& body) {
  BodyReader reader(body);
  const Node* node = reader.take<ChannelStatistics>();
  return node != nullptr && reader.finished() && body.outputs() == node->outputs() ? node : nullptr;
}

std::int64_t vector_of(const Node& node) { return vector_width(node.input(0).sizes()[1], 8); }

std::string decline(const Graph& body, const Target& /*target*/) {
  const Node* node = match_statistics(body);
  if (node == nullptr) return std::string(other_operators);
  if (node->input(0).element() == DataType::float64) return "float64";
  if (!std::isfinite(node->as<ChannelStatistics>()->epsilon)) return "epsilon is not finite";
  return node->input(0).sizes()[1] / vector_of(*node) > threads ? "too many channels" : "";
}

std::optional<Wish> wish(const Graph& /*body*/, Value input, const Target& /*target*/) {
  return Wish{channels_last(input.rank())};
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Node& node = *match_statistics(problem.body);
  const ChannelStatistics& op = *node.as<ChannelStatistics>();
  const Sizes& shape = node.input(0).sizes();
  const MatrixAxes axes = MatrixAxes::pixels(std::ssize(shape));
  const Size pixels = element_count(std::span(shape).subspan(2));
  const std::int64_t vector = vector_of(node);
  const std::int64_t slices = threads / (shape[1].pin() / vector);
  const bool may_split = !reaches(shape[0], max_counters + 1, target);

  std::vector<Kernel> kernels;
  Size previous_parts = 0;
  for (const std::int64_t blocks : {2 * target.multiprocessors, target.multiprocessors}) {
    if (std::ssize(kernels) == target.breadth) break;
    const Size part_pixels =
        may_split ? round_up(larger(ceil_div(pixels, larger(blocks / shape[0], 1)), least_pixels * slices), slices)
                  : pixels;
    const Size parts = may_split ? ceil_div(pixels, part_pixels) : 1;
    if (std::exchange(previous_parts, parts).is(parts)) break;
    const SizedLayout merged = SizedLayout::dense({DataType::float32, {shape[0] * parts * op.groups * moments_floats}});

    KernelWriter writer("statistics", "StatisticsKernel", target);
    writer.size("pixels", pixels);
    writer.size("part_pixels", part_pixels);
    writer.size("parts", parts, !may_split);
    writer.constant("channels", shape[1]);
    writer.constant("groups", op.groups);
    writer.constant("vector", vector);
    writer.constant("team", std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(threads / op.groups), 1, 32));
    writer.real_constant("epsilon", op.epsilon);
    writer.limit_runs(vector);
    writer.type("Input", writer.access(problem.operand(node.input(0)), axes));
    writer.limit_runs(1);
    writer.type("Means", writer.access(problem.outputs[0], axes));
    writer.type("Factors", writer.access(problem.outputs[1], axes));
    writer.type("Workspace", writer.access({problem.workspace, merged}, MatrixAxes::last(1)));
    kernels.push_back(writer.finish(fmt::format("blocks {}", blocks), {shape[0] * parts, threads, 2}));
    kernels.back().workspace_bytes = merged.shape[0] * size_of(merged.element);
  }
  return kernels;
}

}  // namespace

const Family family{"statistics", decline, wish, candidates};

}  // namespace inferfuse::cuda::statistics
