#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "graph/numerics/quantised.h"
#include "graph/operators/channel_statistics.h"
#include "graph/operators/conv.h"
#include "graph/operators/conv_transpose.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/staging.h"
#include "kernels/cuda/codegen/hopper/zero_point.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/codegen/product.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/halo/tiling.h"

namespace inferfuse::cuda::halo {
namespace {

/// Each phase within a plane takes a tensor map for the output and one for a residual.
constexpr std::int64_t max_plane_phases = 12;

/// With more, whole multiprocessors would have no image.
constexpr std::int64_t most_normed_images = 4;

struct Layer : Anchored {
  /// These are of the result, and at most one is not null.
  const Node* statistics = nullptr;
  const Node* copy = nullptr;

  std::int64_t norm_channels() const {
    return statistics != nullptr ? result().sizes()[1].pin() / statistics->as<ChannelStatistics>()->groups : 0;
  }
};

Layer match_either(const Graph& body) {
  BodyReader reader(body);
  const Node* conv = reader.take<Conv>();
  Layer layer{with_epilogue(reader, conv != nullptr ? conv : reader.take<ConvTranspose>()),
              reader.take<ChannelStatistics>()};
  if (layer.statistics == nullptr) layer.copy = take_quantised_copy(reader, layer);
  if (!layer || !reader.finished()) return {};
  Values outputs{layer.result()};
  if (layer.copy != nullptr) outputs.push_back(layer.copy->output());
  if (layer.statistics != nullptr) {
    if (layer.statistics->input(0) != layer.result()) return {};
    outputs.insert(outputs.end(), {layer.statistics->output(0), layer.statistics->output(1)});
  }
  return body.outputs() == outputs ? layer : Layer{};
}

const Window& window_of(const Node& node) {
  return node.as<Conv>() != nullptr ? node.as<Conv>()->window : node.as<ConvTranspose>()->window;
}

/// [images, planes, height, width], whatever the number of spatial axes.
Sizes extents_of(Value value) {
  Sizes extents{value.sizes()[0], 1, 1, 1};
  std::copy_backward(value.sizes().begin() + 2, value.sizes().end(), extents.end());
  return extents;
}

Shape planned_extents(Value value, const Target& target) {
  const Sizes extents = extents_of(value);
  if (std::all_of(extents.begin() + 1, extents.end(), std::mem_fn(&Size::is_constant))) {
    Shape planned;
    for (const Size& extent : extents) planned.push_back(planned_size(extent, target, 1));
    return planned;
  }
  if (value.rank() == 3) return {1, 1, 1, planned_size(element_count(extents), target)};
  // A side that tiles divide, since the true ones are not known.
  const std::int64_t side =
      round_up(planned_images({extents[0] * extents[1], 1, extents[2], extents[3]}, target).width, 16);
  return {1, 1, side, side};
}

/// What the tensor cores multiply: the type of the input at `side` 0, and of the weights at 1.
DataType element_of(const Node& node, int side, const Target& target) {
  return operand_element(node.input(side), node, target).value_or(DataType::float32);
}

Workload workload_of(const Node& node, const Target& target) {
  const Shape output = planned_extents(node.output(), target);
  const Window& window = window_of(node);
  const bool transposed = node.as<Conv>() == nullptr;
  const std::int64_t groups = transposed ? node.as<ConvTranspose>()->groups : node.as<Conv>()->groups;
  const auto extent = [&](std::size_t from_end) {
    return from_end < window.size() ? Extent{output.rbegin()[from_end], window.rbegin()[from_end], transposed}
                                    : Extent{};
  };
  return {output[0],
          extent(2),
          extent(1),
          extent(0),
          groups,
          node.input(0).sizes()[1].pin() / groups,
          node.output().sizes()[1].pin() / groups,
          window.size() == 1,
          size_of(element_of(node, 0, target))};
}

/// Whether the `tensor_core` family, which gathers each tap's pixels anew, is likely to be faster.
bool suits_gathering(const Node& node, const Target& target) {
  const Workload work = workload_of(node, target);
  const std::int64_t strips =
      ceil_div(work.x.sites(), work.strip_width()) * ceil_div(work.y.sites(), work.strip_height());
  const bool is_plain = work.x.window.dilation <= 2 && !work.is_line;
  // Where all tiles run at once with their weights loaded early, the time is that of fetching one patch.
  const bool fills_chunks = work.pixel_bytes() % (work.element_bytes == 1 ? 16 : 64) == 0;
  const bool has_few_weights = work.groups == 1 && tap_count(window_of(node)) <= 9 && fills_chunks &&
                               work.pixel_bytes() * work.x.stride() * work.y.stride() <= 256;
  if (is_plain && has_few_weights && !work.x.transposed &&
      work.images * strips * ceil_div(work.filters, 32) <= 2 * target.multiprocessors)
    return false;
  const bool wastes_rows = 5 * work.x.sites() * work.y.sites() < 4 * strips * wgmma_rows;
  const bool leaves_gpu_idle = work.images * strips * ceil_div(work.groups * work.filters, 64) < target.multiprocessors;
  // The planned sides of an image that varies say nothing of what its tiles waste, which in a small one is most.
  const Sizes extents = extents_of(node.output());
  const Size pixels = extents[2] * extents[3];
  if (!pixels.is_constant() && work.channels >= 128 && !reaches(pixels, 128 * 128, target)) return true;
  return wastes_rows || leaves_gpu_idle || work.x.stride() > 1 || !is_plain;
}

std::string decline(const Graph& body, const Target& target) {
  const Layer nodes = match_either(body);
  if (!nodes) return std::string(other_operators);
  const Node& node = *nodes.anchor;
  const DataType element = element_of(node, 0, target);
  const bool has_bytes = is_quantised_product(node) && is_8_bit(element);
  if (!target.is_hopper() || !(is_short_floating(element) || has_bytes)) return "needs Hopper, and 16 or 8 bits";
  if (has_bytes && node.input(0).sizes()[1] <= 4) return "an image of 8-bit pixels";
  if (may_overflow(node)) return "too deep for 8 bits";
  if (node.input(1).constant() == nullptr) return "the weights are not constant";
  if (window_of(node).size() > 3) return "more than three spatial axes";
  if (std::string reason = objection_to_zero_point(node); !reason.empty()) return reason;
  if (target.split.kind == Split::Kind::cluster || target.split.kind == Split::Kind::workspace) return "does not split";
  if (tap_count(window_of(node)) == 1 && window_of(node).size() < 3) return "one tap has no halo";
  Workload work = workload_of(node, target);
  if (work.groups > 1 && (work.x.transposed || work.channels % 16 != 0 || work.filters % 16 != 0))
    return "groups of this size";
  const auto suits = [output = extents_of(node.output())](const Extent& axis, std::size_t at) {
    return axis.transposed
               ? axis.window.dilation == 1 && axis.window.size >= axis.phases() && output[at] >= axis.phases()
               : axis.stride() <= 4;
  };
  if (!suits(work.z, 1) || !suits(work.y, 2) || !suits(work.x, 3) ||
      work.y.phases() * work.x.phases() > max_plane_phases)
    return "the strides";
  if (nodes.statistics != nullptr) {
    const Size images = node.output().sizes()[0];
    if (!std::isfinite(nodes.statistics->as<ChannelStatistics>()->epsilon)) return "epsilon is not finite";
    if (varies(images, target) || images > most_normed_images) return "too many images for the statistics";
    // No other family takes them, and so none could be a rival.
    if (node.as<Conv>() != nullptr && window_of(node).size() < 3 && suits_gathering(node, target))
      return "the layer is faster without the statistics";
    work.images_apart = images.pin();
    work.norm_channels = nodes.norm_channels();
  }
  work.staged_bytes = sizeof(float);
  return can_tile(work, target) ? "" : "the halo is too large";
}

bool defers(const Graph& body, const Target& target) {
  return tensor_core::family.decline(body, target).empty() && suits_gathering(*match_either(body).anchor, target);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Node& node = *match_either(body).anchor;
  const DataType element = element_of(node, input == node.input(0) ? 0 : 1, target);
  Axes order = channels_last(input.rank());
  // The images and their planes share one axis of a tensor map.
  if (input == node.input(0)) return Wish{order, input.rank() > 4 ? Wish::Need::matrix : Wish::Need::aligned, element};
  if (input != node.input(1)) return std::nullopt;
  if (node.as<Conv>() == nullptr) std::swap(order.front(), order.back());
  return Wish{order, Wish::Need::matrix, element};
}

/// [plane, y, x, channel]
StackAxes image_axes(std::int64_t rank) {
  return {rank > 4 ? Axes{0, 2} : Axes{0}, rank > 3 ? Axes{rank - 2} : Axes{}, {{rank - 1}, {1}}};
}

/// [1, tap, filter, channel]
Operand weight_stack(const Problem& problem, const Node& node) {
  Axes taps = all_axes(node.output().rank());
  taps.erase(taps.begin(), taps.begin() + 2);
  const MatrixAxes matrix = node.as<Conv>() != nullptr ? MatrixAxes{{0}, {1}} : MatrixAxes{{1}, {0}};
  return StackAxes{{}, taps, matrix}.stack_of(problem.operand(node.input(1)));
}

/// The maps through which a warp moves its part of a strip, one for each phase within a plane.
Stager stager(const Workload& work, std::int64_t columns) {
  return [=](const Operand& operand) {
    std::vector<TensorMap> maps;
    const std::optional<Operand> stack = stageable(operand, image_axes(operand.layout.rank()));
    for (std::int64_t phase = 0; stack && phase < work.y.phases() * work.x.phases(); ++phase) {
      SizedLayout layout = stack->layout;
      for (const auto& [axis, first, step] : {std::tuple{1, phase / work.x.phases(), work.y.phases()},
                                              std::tuple{2, phase % work.x.phases(), work.x.phases()}})
        layout = layout.sliced(axis, first, ceil_div(layout.shape[axis] - first, step), step);
      maps.push_back({.tensor = stack->with(layout),
                      .box_rows = work.is_line ? 16 : 8,
                      .box_columns = staged_box_columns(columns, layout.element),
                      .box_planes = work.is_line ? 1 : 2});
    }
    return maps;
  };
}

void write_axis(KernelWriter& writer, std::string_view name, const Extent& axis, const Size& input, const Size& output,
                bool exists) {
  const WindowAxis& window = axis.window;
  const auto number = [&](const Size& size) { return exists ? writer.number(size) : to_string(size); };
  writer.type(name, instantiate("PhasedAxis", {number(input), number(output), std::to_string(window.size),
                                               std::to_string(window.stride), std::to_string(window.dilation),
                                               number(window.pad_before), axis.transposed ? "true" : "false"}));
}

void write_statistics(KernelWriter& writer, const Problem& problem, const Layer& layer, const Workload& work,
                      const Tiling& tiling) {
  const std::int64_t channels = layer.statistics != nullptr ? work.norm_channels : tiling.columns;
  const std::int64_t threads = tiling.teams * tiling.warpgroups * warpgroup_threads;
  writer.constant("takes_statistics", layer.statistics != nullptr);
  writer.constant("images_apart", work.images_apart);
  writer.constant("group_channels", channels);
  writer.constant(
      "statistics_team",
      std::clamp<std::int64_t>(std::bit_floor<std::uint64_t>(threads * channels / tiling.columns), 1, warp_threads));
  if (layer.statistics == nullptr) return;
  const MatrixAxes axes = MatrixAxes::pixels(layer.result().rank());
  writer.real_constant("epsilon", layer.statistics->as<ChannelStatistics>()->epsilon);
  writer.type("Means", writer.access(problem.outputs[1], axes));
  writer.type("Factors", writer.access(problem.outputs[2], axes));
  define_workspace(writer, problem);
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Layer nodes = match_either(problem.body);
  const Node& node = *nodes.anchor;
  const std::int64_t rank = node.output().rank();
  const Epilogue epilogue(problem, nodes);
  const auto copy =
      nodes.copy != nullptr ? std::optional(Epilogue::of_copy(problem, nodes, *nodes.copy)) : std::nullopt;
  const Operand images = image_axes(rank).stack_of(problem.operand(node.input(0)));
  const Operand weights = weight_stack(problem, node);
  const Sizes input = extents_of(node.input(0));
  const Sizes output = extents_of(node.output());
  Workload work = workload_of(node, target);
  work.staged_bytes = staged_bytes(epilogue, image_axes(rank));
  if (nodes.statistics != nullptr) work.images_apart = output[0].pin();
  work.norm_channels = nodes.norm_channels();
  work.is_bucket = varies(problem.body, target);
  work.cost_per_result = epilogue.instructions() + (nodes.statistics != nullptr ? 5 : copy ? copy->instructions() : 0);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling :
       promising_tilings(work, target, ceil_div(target.breadth, defers(problem.body, target) ? 4 : 2))) {
    KernelWriter writer("halo", "HaloKernel", target);
    writer.map({.tensor = images,
                .box_rows = tiling.comb_width(work),
                .box_columns = tiling.chunk_channels(work),
                .box_planes = tiling.patch_height(work),
                .row_step = work.x.stride()});
    writer.map({weights, tiling.columns, tiling.chunk_channels(work)});
    write_axis(writer, "Z", work.z, input[1], output[1], rank > 4);
    write_axis(writer, "Y", work.y, input[2], output[2], rank > 3);
    write_axis(writer, "X", work.x, input[3], output[3], true);
    const Size planes = ceil_div(output[1], work.z.phases());
    const Size tiles_down = ceil_div(output[2], work.y.phases() * tiling.height);
    const Size tiles_across = ceil_div(output[3], work.x.phases() * tiling.width);
    writer.size("images", output[0]);
    writer.size("planes", planes, rank <= 4);
    writer.size("tiles_down", tiles_down, rank <= 3);
    writer.size("tiles_across", tiles_across);
    writer.constant("channels", work.channels);
    writer.constant("columns", work.groups * work.filters);
    writer.constant("group_columns", work.filters);
    writer.constant("strip_width", work.strip_width());
    writer.constant("tile_width", tiling.width);
    writer.constant("tile_height", tiling.height);
    writer.constant("tile_columns", tiling.columns);
    writer.constant("chunk_bytes", tiling.chunk_bytes);
    writer.constant("chunks", tiling.chunks(work));
    writer.constant("warpgroups", tiling.warpgroups);
    writer.constant("teams", tiling.teams);
    writer.constant("patch_stages", tiling.patch_stages);
    writer.constant("weight_stages", tiling.weight_stages);
    writer.constant("resident", tiling.resident);
    writer.type("Element", device_type(images.layout.element));
    writer.use_wgmma(images.layout.element, tiling.columns);
    write_zero_point(writer, node);
    write_warp_epilogue(writer, "Epilogue", epilogue, MatrixAxes::pixels(rank),
                        tiling.staged ? stager(work, tiling.columns) : Stager{});
    if (copy) writer.epilogue(*copy, MatrixAxes::pixels(rank), "CopyEpilogue");
    write_statistics(writer, problem, nodes, work, tiling);
    const Size blocks = tiling.blocks(work, output[0] * planes * tiles_down * tiles_across, target);
    kernels.push_back(
        writer.finish(tiling.name(work), {blocks, tiling.threads(), tiling.occupancy, tiling.shared_bytes}));
    if (nodes.statistics != nullptr)
      kernels.back().workspace_bytes = blocks * (tiling.columns / work.norm_channels * 8);
  }
  return kernels;
}

}  // namespace

const Family family{.name = "halo",
                    .decline = decline,
                    .wish = wish,
                    .candidates = candidates,
                    .takes_quantised = true,
                    .defers = defers,
                    .takes_zero_point = true};

}  // namespace inferfuse::cuda::halo
