#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/families/depthwise/tiling.h"
#include "kernels/cuda/families/families.h"
#include "kernels/cuda/families/tensor_core/sources.h"

namespace inferfuse::cuda::depthwise {
namespace {

/// Each chunk of channels loads the expansion's whole input again, which pays only while that is shallow.
constexpr std::int64_t max_depth = 256;
constexpr std::int64_t max_window = 7;

struct Layers {
  /// The 1x1 convolution that may come first.
  Anchored expansion;
  Anchored filter;

  Value input() const { return (expansion ? expansion : filter).anchor->input(0); }
};

Layers match_layers(const Graph& body) {
  BodyReader reader(body);
  const Anchored first = with_epilogue(reader, reader.take<Conv>());
  const Anchored second = with_epilogue(reader, reader.take<Conv>());
  if (!first || !reader.finished() || body.outputs().size() > 1) return {};
  if (!second) return {{}, first};
  const bool chained = second.anchor->input(0) == first.result() && first.result().node->uses().size() == 1;
  return chained ? Layers{first, second} : Layers{};
}

bool is_depthwise(const Node& node) {
  const std::int64_t groups = node.as<Conv>()->groups;
  return groups > 1 && groups == node.input(0).sizes()[1] && groups == node.output().sizes()[1];
}

std::string decline(const Graph& body, const Target& target) {
  const Layers layers = match_layers(body);
  if (!layers.filter || !is_depthwise(*layers.filter.anchor)) return std::string(other_operators);

  const auto element = tensor_core_element(layers.input().element(), target);
  if (!target.is_hopper() || !element || !is_short_floating(*element)) return "needs Hopper and 16-bit activations";
  const Node& filter = *layers.filter.anchor;
  const Window& window = filter.as<Conv>()->window;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= 2 && axis.size <= max_window;
  };
  if (window.size() != 2 || !std::ranges::all_of(window, is_plain)) return "the window";
  if (filter.input(1).constant() == nullptr) return "the weights are no constant";
  if (filter.output().sizes()[1] % 8 != 0) return "the number of channels";
  if (!layers.expansion) return {};

  if (tensor_core_element(filter.input(0).element(), target) != element) return "the 1x1 convolution's result is wider";
  const Node& expansion = *layers.expansion.anchor;
  if (expansion.as<Conv>()->groups > 1 || expansion.as<Conv>()->window != Window(2) ||
      expansion.input(1).constant() == nullptr || !layers.expansion.has_per_channel_epilogue() ||
      layers.expansion.result().sizes() != expansion.output().sizes()) {
    return "not a plain 1x1 convolution";
  }
  const std::int64_t depth = layers.input().sizes()[1].pin();
  return depth > max_depth || depth > filter.output().sizes()[1] ? "the 1x1 convolution is too deep" : "";
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Layers layers = match_layers(body);
  if (!layers.expansion) return window::family.wish(body, input, target);
  if (input == layers.filter.anchor->input(1)) return Wish{{1, 2, 3, 0}};
  if (std::ranges::count(layers.expansion.anchor->inputs(), input) == 0) return std::nullopt;
  return Wish{channels_last(4), Wish::Need::aligned,
              tensor_core_element(input.element(), target).value_or(DataType::float16)};
}

void write_expansion(KernelWriter& writer, const Problem& problem, const Layers& layers, const Operand& image,
                     const Workload& work, const Tiling& tiling) {
  const auto [down, across] = tiling.cuts;
  const DataType element = image.layout.element;
  const std::int64_t step = work.step_bytes() / size_of(element);
  writer.map({.tensor = image, .box_rows = across.box, .box_columns = step, .box_planes = down.box});
  writer.map({tensor_core::weight_stack(problem, *layers.expansion.anchor), tiling.chunk, step});
  writer.constant("depth", work.depth);
  writer.constant("step_bytes", work.step_bytes());
  writer.constant("box_top", down.box_start);
  writer.constant("box_left", across.box_start);
  writer.constant("box_height", down.box);
  writer.constant("box_width", across.box);
  writer.use_wgmma(element, tiling.chunk);
  writer.epilogue(Epilogue::inner(problem, layers.expansion, element), MatrixAxes::pixels(4), "Expansion");
  writer.type_template("Source", "ExpandedPatches");
}

Kernel write(const Problem& problem, const Layers& layers, const Operand& image, const Workload& work,
             const Tiling& tiling, const Target& target) {
  const Node& filter = *layers.filter.anchor;
  const auto [down, across] = tiling.cuts;
  KernelWriter writer("depthwise", "DepthwiseKernel", target);
  const Sizes& output = filter.output().sizes();
  const std::int64_t chunks = ceil_div(work.channels, tiling.chunk);
  const Size tiles = output[0] * ceil_div(output[2], down.tile) * ceil_div(output[3], across.tile);
  const Size blocks_per_chunk = smaller(tiles, tiling.blocks / chunks);
  writer.size("tiles_down", ceil_div(output[2], down.tile));
  writer.size("tiles_across", ceil_div(output[3], across.tile));
  writer.size("tiles", tiles);
  writer.size("blocks_per_chunk", blocks_per_chunk);
  writer.constant("channels", work.channels);
  writer.constant("chunk", tiling.chunk);
  writer.constant("vector", tiling.vector);
  writer.constant("tile_height", down.tile);
  writer.constant("tile_width", across.tile);
  writer.constant("piece_height", down.piece);
  writer.constant("piece_width", across.piece);
  writer.constant("stages", tiling.stages);
  writer.type("Element", device_type(image.layout.element));
  writer.type("Geometry", writer.geometry(filter.as<Conv>()->window, filter.input(0).sizes()));
  writer.type("Weights", writer.access(problem.operand(filter.input(1)), MatrixAxes::along({0}, 4)));
  writer.epilogue(Epilogue(problem, layers.filter), MatrixAxes::pixels(4));
  if (layers.expansion) {
    write_expansion(writer, problem, layers, image, work, tiling);
  } else {
    writer.map({image, across.patch, tiling.chunk, std::nullopt, down.patch, false});
    writer.type_template("Source", "LoadedPatches");
  }
  return writer.finish(tiling.name(),
                       {blocks_per_chunk * chunks, tiling.threads, tiling.occupancy, tiling.shared_bytes});
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Layers layers = match_layers(problem.body);
  const Window& window = layers.filter.anchor->as<Conv>()->window;
  const Sizes& shape = layers.filter.anchor->input(0).sizes();
  const ImageSizes planned = planned_images(shape, target);
  const bool image_varies = varies(shape[2] * shape[3], target);
  Workload work{planned.images,
                shape[1].pin(),
                {{{window[0], planned.height, image_varies}, {window[1], planned.width, image_varies}}},
                Epilogue(problem, layers.filter).instructions()};
  if (layers.expansion) {
    work.depth = layers.input().sizes()[1].pin();
    work.cost_per_expansion = Epilogue(problem, layers.expansion).instructions();
  }

  std::vector<Kernel> kernels;
  const Operand& input = problem.operand(layers.input());
  if (is_short_floating(input.layout.element) &&
      Wish{channels_last(4), Wish::Need::aligned, input.layout.element}.allows(input.layout)) {
    const Operand image = input.with(input.layout.transposed(channels_last(4)));
    for (const Tiling& tiling : promising_tilings(work, target))
      kernels.push_back(write(problem, layers, image, work, tiling, target));
  }
  if (layers.expansion) return kernels;
  // Loading straight into registers takes any layout, and has less latency on small problems.
  std::vector<Kernel> direct = window::family.candidates(problem, target);
  if (!kernels.empty()) direct.resize(std::min<std::size_t>(direct.size(), 4));
  kernels.insert(kernels.end(), direct.begin(), direct.end());
  return kernels;
}

}  // namespace

const Family family{"depthwise", decline, wish, candidates, true};

}  // namespace inferfuse::cuda::depthwise
