#include <fmt/core.h>

#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/operators/pool.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::window {
namespace {

constexpr std::int64_t threads = 128;
constexpr std::int64_t max_unrolled_taps = 64;

/// What one thread computes.
struct Tile {
  std::int64_t height;
  std::int64_t width;
  std::int64_t vector;
};

Anchored match_either(const Graph& body) { return match<Pool>(body) ? match<Pool>(body) : match<Conv>(body); }

const Window& window_of(const Node& node) {
  return node.as<Pool>() != nullptr ? node.as<Pool>()->window : node.as<Conv>()->window;
}

Size height_of(const Sizes& images) { return images.size() > 3 ? images.rbegin()[1] : 1; }

std::string decline(const Graph& body, const Target& /*target*/) {
  const Anchored nodes = match_either(body);
  if (!nodes) return std::string(other_operators);
  const Node& node = *nodes.anchor;
  if (window_of(node).size() > 3) return "more than three spatial axes";
  if (const auto* pool = node.as<Pool>()) {
    return pool->kind == Pool::Kind::average && !is_floating(node.output().element()) ? "a mean of integers" : "";
  }
  const Conv& conv = *node.as<Conv>();
  if (conv.groups != node.input(0).sizes()[1] || conv.groups != node.output().sizes()[1]) return "not depthwise";
  if (node.output().element() == DataType::float64) return "float64";
  std::int64_t covered = 1;
  for (const WindowAxis& axis : conv.window) covered *= axis.span();
  return tap_count(conv.window) > max_unrolled_taps || covered > 4096 ? "the window is too large" : "";
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& /*target*/) {
  const Node& node = *match_either(body).anchor;
  if (input == node.input(0)) return Wish{channels_last(input.rank())};
  if (node.as<Conv>() == nullptr || input != node.input(1)) return std::nullopt;
  Axes filters_last = all_axes(input.rank());
  std::ranges::rotate(filters_last, filters_last.begin() + 1);
  return Wish{filters_last};
}

Kernel write(const Problem& problem, Anchored nodes, Tile tile, const Target& target) {
  const Node& node = *nodes.anchor;
  const Sizes& output = node.output().sizes();
  const MatrixAxes pixels = MatrixAxes::pixels(std::ssize(output));
  const Size tiles_across = ceil_div(output.back(), tile.width);
  const Size tiles_down = ceil_div(height_of(output), tile.height);
  KernelWriter writer("window", "WindowKernel", target);
  writer.size("images", output[0]);
  writer.size("tiles_across", tiles_across);
  writer.size("tiles_down", tiles_down);
  writer.constant("channels", output[1]);
  writer.constant("tile_height", tile.height);
  writer.constant("tile_width", tile.width);
  writer.constant("vector", tile.vector);
  writer.limit_runs(tile.vector);
  writer.type("Geometry", writer.geometry(window_of(node), node.input(0).sizes()));
  writer.type("Input", writer.access(problem.operand(node.input(0)), pixels));
  if (const auto* pool = node.as<Pool>()) {
    writer.type_template("Operation", pool->kind == Pool::Kind::max ? "MaxPooling" : "AveragePooling");
    for (std::size_t from_end = 1; from_end <= 3; ++from_end) {
      const auto amount = [&](const Shape& pads) { return from_end <= pads.size() ? pads[pads.size() - from_end] : 0; };
      const char axis = std::string_view("xyz")[from_end - 1];
      writer.size(fmt::format("counted_before_{}", axis), amount(pool->counted_before));
      writer.size(fmt::format("counted_after_{}", axis), amount(pool->counted_after));
    }
  } else {
    writer.type_template("Operation", "DepthwiseFilter");
    writer.type("Weights", writer.access(problem.operand(node.input(1)), MatrixAxes::along({0}, std::ssize(output))));
  }
  writer.epilogue(Epilogue(problem, nodes), pixels);

  const Size planes = element_count(output) / (output.back() * height_of(output));
  return writer.finish(fmt::format("{}x{}x{}", tile.height, tile.width, tile.vector),
                       {ceil_div(planes / tile.vector * tiles_down * tiles_across, threads), threads});
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Anchored nodes = match_either(problem.body);
  const Window& window = window_of(*nodes.anchor);
  const Sizes& output = nodes.anchor->output().sizes();
  const std::int64_t taps = tap_count(window);
  const std::int64_t weights = nodes.anchor->as<Conv>() != nullptr ? taps : 0;
  const bool tileable = taps <= max_unrolled_taps && std::ranges::all_of(window, [](const WindowAxis& axis) {
                          return axis.dilation == 1 && axis.stride < axis.size;
                        });

  const auto has_room = [&](const Size& size, std::int64_t tile) {
    return !size.is_constant() || tile <= planned_size(size, target);
  };
  const std::int64_t channels = output[1].pin();
  // Larger tiles load less, so they come first, provided that they leave enough threads to fill the GPU.
  std::vector<Tile> filling;
  std::vector<Tile> sparse;
  for (const Tile tile : std::to_array<Tile>({{2, 4, 4},
                                              {4, 4, 4},
                                              {2, 7, 4},
                                              {4, 7, 2},
                                              {2, 7, 2},
                                              {4, 4, 2},
                                              {1, 7, 4},
                                              {2, 2, 8},
                                              {2, 2, 4},
                                              {1, 7, 2},
                                              {2, 2, 2},
                                              {1, 2, 4},
                                              {1, 1, 8},
                                              {1, 1, 4},
                                              {1, 1, 2},
                                              {1, 1, 1}})) {
    const std::int64_t pixels = tile.height * tile.width;
    const bool fits = has_room(output.back(), tile.width) && has_room(height_of(output), tile.height);
    if (channels % tile.vector != 0 || (pixels > 1 && !(tileable && fits)) || (weights + pixels) * tile.vector > 168)
      continue;
    // With free sizes a window's bounds cost so much that a thread should have four channels.
    if (!output.are_constant() && channels % 4 == 0 && pixels == 1 && tile.vector < 4 && weights == 0) continue;
    const std::int64_t blocks =
        planned_size(element_count(output) / output[1], target) * channels / (pixels * tile.vector * threads);
    (blocks >= 2 * target.multiprocessors ? filling : sparse).push_back(tile);
  }
  filling.insert(filling.end(), sparse.rbegin(), sparse.rend());
  filling.resize(std::min({static_cast<int>(filling.size()), target.breadth, weights > 0 ? 10 : 4}));

  std::vector<Kernel> kernels;
  kernels.reserve(filling.size());
  for (const Tile tile : filling) kernels.push_back(write(problem, nodes, tile, target));
  return kernels;
}

}  // namespace

const Family family{"window", decline, wish, candidates};

}  // namespace inferfuse::cuda::window
