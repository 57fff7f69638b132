#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/pad.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/limits.h"
#include "kernels/cuda/codegen/hopper/tf32_parts.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::stem {
namespace {

constexpr std::int64_t pixel_channels = 4;
constexpr std::int64_t taps_per_product = 4;
constexpr std::int64_t max_filters = 128;
/// Float32 takes three sets of sums.
constexpr std::int64_t max_wide_filters = 96;

struct Stem {
  /// Works on each element of the image as it is loaded. May be null.
  const Node* on_load = nullptr;
  Anchored conv;
  const Node* pool = nullptr;

  Value stored_image() const { return (on_load != nullptr ? on_load : conv.anchor)->input(0); }
  const Window& window() const { return conv.anchor->as<Conv>()->window; }
  /// Without a pool, the window of one pixel.
  Window pool_window() const { return pool != nullptr ? pool->as<Pool>()->window : Window(2); }
  std::int64_t filters() const { return conv.anchor->output().sizes()[1].pin(); }
  /// What the tensor cores multiply.
  DataType element(const Target& target) const {
    const DataType logical = conv.anchor->input(0).element();
    return tensor_core_element(logical, target).value_or(logical);
  }
};

/// A tile of the output, and the block that computes it.
struct Tiling {
  std::int64_t height;
  std::int64_t width;
  std::int64_t warpgroups;
  std::int64_t occupancy;
  std::int64_t shared_bytes;
  double estimate;
};

Stem match_stem(const Graph& body) {
  BodyReader reader(body);
  const Stem stem{reader.take<Pointwise>(), with_epilogue(reader, reader.take<Conv>()), reader.take<Pool>()};
  if (!stem.conv || !reader.finished() || body.outputs().size() != 1) return {};
  return stem.on_load == nullptr || stem.conv.anchor->input(0).node == stem.on_load ? stem : Stem{};
}

/// The padding is loaded as zeros, and goes through that work too.
bool fits_load(const Node& work) {
  const DataType stored = work.input(0).element();
  return work.inputs().size() == 1 && work.uses().size() == 1 && size_of(stored) <= 4 &&
         to_doubles(work.op()->evaluate(std::array{Tensor(stored, {})})[0])[0] == 0;
}

std::string decline(const Graph& body, const Target& target) {
  const Stem stem = match_stem(body);
  if (!stem.conv) return std::string(other_operators);

  const Value input = stem.conv.anchor->input(0);
  const bool is_wide = stem.element(target) == DataType::float32;
  if (!target.is_hopper() || !(is_wide || is_short_floating(stem.element(target)))) return "needs Hopper and floats";
  if (input.rank() != 4 || input.sizes()[1] > pixel_channels || stem.conv.anchor->as<Conv>()->groups > 1)
    return "not an image";
  if (stem.on_load != nullptr && !fits_load(*stem.on_load)) return "the work on the image";
  if (stem.conv.anchor->input(1).constant() == nullptr) return "the weights are not constant";
  if (stem.filters() % (size_of(stem.conv.result().element()) == 1 ? 16 : 8) != 0 ||
      stem.filters() > (is_wide ? max_wide_filters : max_filters))
    return "the number of filters";
  const auto is_small = [](std::int64_t limit) {
    return [limit](const WindowAxis& axis) { return axis.span() <= limit && axis.stride <= limit / 2 + 1; };
  };
  if (!std::ranges::all_of(stem.window(), is_small(7)) || !std::ranges::all_of(stem.pool_window(), is_small(3)))
    return "a large window";
  if (stem.pool != nullptr && stem.pool->as<Pool>()->kind != Pool::Kind::max) return "an average pool";
  return stem.conv.has_per_channel_epilogue() ? "" : "an operand that varies over the pixels";
}

/// Its smaller tiles can beat the sliding stem on a single image.
bool competes(const Graph& body, const Target& /*target*/) { return body.outputs()[0].shape()[0] == 1; }

/// The weights as [1, 1, filter, depth], in the order in which threads hold their pixels: a product's first half has
/// channels 0 and 1 of its four taps, and its second half channels 2 and 3. A register holds two 16-bit channels, or
/// one of float32.
Operand pack_weights(const Constant& weights, DataType element) {
  Graph graph;
  const Shape& shape = weights.type().shape;
  const std::int64_t taps = shape[2] * shape[3];
  Value packed = reshape(cast(graph.add_constant(weights), element), {shape[0], shape[1], taps});
  const Pad pad({0, 0, 0}, {0, pixel_channels - shape[1], round_up(taps, taps_per_product) - taps});
  packed = apply(pad, {packed, scalar_like(packed, 0)});
  const std::int64_t per_register = 4 / size_of(element);
  packed = transpose(reshape(packed, {shape[0], pixel_channels / per_register, per_register,
                                      ceil_div(taps, taps_per_product), taps_per_product}),
                     {0, 3, 1, 4, 2});
  return pack(*reshape(packed, {1, 1, shape[0], element_count(packed.shape()) / shape[0]}).constant(), std::nullopt);
}

std::optional<Tiling> plan(const Stem& stem, const ImageSizes& output, DataType stored, Tiling tiling,
                           const Target& target) {
  const auto covered = [](const WindowAxis& axis, std::int64_t count) {
    return (count - 1) * axis.stride + axis.span();
  };
  const std::int64_t conv_height = covered(stem.pool_window()[0], tiling.height);
  const std::int64_t conv_width = covered(stem.pool_window()[1], tiling.width);
  const std::int64_t conv_pixels = conv_height * conv_width;
  const std::int64_t input_pixels = covered(stem.window()[0], conv_height) * covered(stem.window()[1], conv_width);
  const std::int64_t products = ceil_div(tap_count(stem.window()), taps_per_product);
  const std::int64_t filters = round_up(stem.filters(), wgmma_column_unit);
  const std::int64_t rounds = ceil_div(conv_pixels, tiling.warpgroups * wgmma_rows);
  const std::int64_t pixels_per_thread = ceil_div(input_pixels, tiling.warpgroups * warpgroup_threads);

  const bool is_wide = stem.element(target) == DataType::float32;
  const std::int64_t pixel_bytes = pixel_channels * size_of(stem.element(target));
  const std::int64_t weight_bytes =
      round_up(products * taps_per_product * pixel_bytes, step_bytes) * filters * (is_wide ? 2 : 1);
  tiling.shared_bytes =
      round_up(weight_bytes + conv_pixels * (filters * size_of(stored) + 16) + input_pixels * pixel_bytes + 16, 1024);
  const std::int64_t registers =
      (is_wide ? filters / 2 * 3 + 40 : filters / 2 + products * 4) + pixels_per_thread * 3 + 24;
  if (tiling.shared_bytes > target.shared_bytes_per_block(tiling.occupancy) ||
      registers > register_limit(tiling.warpgroups * warpgroup_threads, tiling.occupancy)) {
    return std::nullopt;
  }
  const std::int64_t tiles =
      output.images * ceil_div(output.height, tiling.height) * ceil_div(output.width, tiling.width);
  const std::int64_t blocks = std::min(tiles, target.multiprocessors * tiling.occupancy);
  const std::int64_t round_cycles = products * (16 + filters / 2) * (is_wide ? 5 : 1) + 2 * filters;
  const std::int64_t work =
      ceil_div(tiles, target.multiprocessors) * (rounds * tiling.warpgroups * round_cycles + input_pixels / 2);
  const std::int64_t latency = ceil_div(tiles, blocks) * (rounds * (round_cycles + 300) + pixels_per_thread * 60 + 400);
  tiling.estimate = static_cast<double>(work + latency);
  return tiling;
}

/// The most promising tile for each size of block and occupancy.
std::vector<Tiling> rank_tilings(const Stem& stem, const SizedLayout& layout, const Target& target) {
  const ImageSizes output = planned_images(layout.shape, target);
  std::vector<Tiling> ranked;
  for (const std::int64_t warpgroups : {1, 2, 4}) {
    for (std::int64_t occupancy = 1; occupancy * warpgroups <= 8; ++occupancy) {
      std::vector<Tiling> tilings;
      for (std::int64_t height = 1; height <= std::min<std::int64_t>(output.height, 16); ++height) {
        for (std::int64_t width = 1; width <= std::min<std::int64_t>(output.width, 64); ++width) {
          if (const auto tiling = plan(stem, output, layout.element, {height, width, warpgroups, occupancy}, target))
            tilings.push_back(*tiling);
        }
      }
      if (!tilings.empty()) ranked.push_back(std::ranges::min(tilings, {}, &Tiling::estimate));
    }
  }
  std::ranges::stable_sort(ranked, {}, &Tiling::estimate);
  ranked.resize(std::min<std::size_t>(ranked.size(), target.breadth > 1 ? 8 : 1));
  return ranked;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Stem stem = match_stem(problem.body);
  const Node& conv = *stem.conv.anchor;
  const DataType element = stem.element(target);
  const Operand weights = pack_weights(*problem.operand(conv.input(1)).constant(), element);
  std::vector terms{weights};
  if (element == DataType::float32) {
    const auto [high, low] = tf32_parts(weights);
    terms = {high, low};
  }
  const std::int64_t tile_filters = round_up(stem.filters(), wgmma_column_unit);
  Epilogue on_load = Epilogue::inner(problem, {stem.stored_image().node, stem.on_load}, element);
  on_load.requantises = is_quantised_product(conv);

  std::vector<Kernel> kernels;
  for (const Tiling& tiling : rank_tilings(stem, problem.outputs[0].layout, target)) {
    KernelWriter writer("stem", "StemKernel", target);
    const Sizes& output = problem.outputs[0].layout.shape;
    const Size down = ceil_div(output[2], tiling.height);
    const Size across = ceil_div(output[3], tiling.width);
    const Size tiles = output[0] * down * across;
    writer.size("tiles_down", down);
    writer.size("tiles_across", across);
    writer.size("tiles", tiles);
    writer.constant("channels", conv.input(0).sizes()[1]);
    writer.constant("filters", stem.filters());
    writer.constant("tile_filters", tile_filters);
    writer.constant("tile_height", tiling.height);
    writer.constant("tile_width", tiling.width);
    writer.use_wgmma(element, tile_filters);
    writer.type("Element", device_type(element));
    writer.type("Conv", writer.geometry(stem.window(), conv.input(0).sizes()));
    writer.type("Pool", writer.geometry(stem.pool_window(), conv.output().sizes()));
    writer.type("Input", writer.access(problem.operand(stem.stored_image()), MatrixAxes::pixels(4)));
    writer.epilogue(on_load, MatrixAxes::pixels(4), "OnLoad");
    for (const Operand& term : terms) writer.map({term, tile_filters, step_bytes / size_of(element)});
    writer.epilogue(Epilogue(problem, stem.conv), MatrixAxes::pixels(4));
    kernels.push_back(writer.finish(fmt::format("{}x{} warpgroups {} occupancy {}", tiling.height, tiling.width,
                                                tiling.warpgroups, tiling.occupancy),
                                    {smaller(tiles, target.multiprocessors * tiling.occupancy),
                                     tiling.warpgroups * warpgroup_threads, tiling.occupancy, tiling.shared_bytes}));
  }
  return kernels;
}

}  // namespace

const Family family{"stem", decline, nullptr, candidates, true, competes};

}  // namespace inferfuse::cuda::stem
