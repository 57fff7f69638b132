#include <fmt/core.h>

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/operators/conv.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "kernels/cuda/codegen/writer.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::gate {
namespace {

constexpr std::int64_t max_threads = 512;
constexpr std::int64_t max_parts = 8;

struct Gate {
  /// Converts an image of 8 bits, if it is one.
  const Node* widening = nullptr;
  Anchored mean;
  Anchored squeeze;
  Anchored excite;
  /// The excitation's result is its anchor.
  Anchored scale;

  Value image() const { return mean.anchor->input(0); }
  Value stored_image() const { return widening != nullptr ? widening->input(0) : image(); }
  std::int64_t channels() const { return image().sizes()[1].pin(); }
  std::int64_t squeezed() const { return squeeze.result().sizes()[1].pin(); }
  std::int64_t share(std::int64_t parts) const { return round_up(ceil_div(channels(), parts), 8); }
};

Gate match_gate(const Graph& body) {
  BodyReader reader(body);
  Gate gate{reader.take<Pointwise>(), with_epilogue(reader, reader.take<Reduce>()),
            with_epilogue(reader, reader.take<Conv>()), with_epilogue(reader, reader.take<Conv>())};
  if (!gate.mean || !gate.excite) return {};
  if (gate.widening != nullptr && (gate.image().node != gate.widening || !is_unary(*gate.widening, Primitive::cast) ||
                                   !is_8_bit(gate.stored_image().element()) || gate.widening->uses().size() > 1))
    return {};
  gate.scale = {gate.excite.result().node, reader.take<Pointwise>()};
  const bool chained =
      gate.squeeze.anchor->input(0) == gate.mean.result() && gate.excite.anchor->input(0) == gate.squeeze.result();
  return chained && gate.scale.pointwise != nullptr && reader.finished() && body.outputs().size() == 1 ? gate : Gate{};
}

DataType weight_element(const Gate& gate, const Target& target) {
  return tensor_core_element(gate.image().element(), target).value_or(DataType::float32);
}

/// What the kernel's Shared struct takes, or a little more.
std::int64_t shared_bytes(const Gate& gate, std::int64_t parts, std::int64_t threads, const Target& target) {
  const std::int64_t floats = threads * 8 + (2 * parts + 1) * gate.share(parts) + (parts + 1) * gate.squeezed();
  return round_up(2 * gate.squeezed() * gate.share(parts) * size_of(weight_element(gate, target)) + floats * 4 + 64,
                  1024);
}

bool fits(const Gate& gate, std::int64_t parts, std::int64_t threads, const Target& target) {
  return std::max({gate.channels() / 8, gate.share(parts), gate.squeezed()}) <= threads &&
         shared_bytes(gate, parts, threads, target) <= target.shared_bytes_per_block(2);
}

std::string decline(const Graph& body, const Target& target) {
  const Gate gate = match_gate(body);
  if (!gate.mean) return std::string(other_operators);

  if (!target.is_hopper()) return "needs Hopper";
  const Reduce& mean = *gate.mean.anchor->as<Reduce>();
  if (mean.kind != Reduce::Kind::mean || gate.image().rank() != 4 || mean.axes != Axes{2, 3})
    return "another reduction";
  if (gate.mean.pointwise != nullptr && gate.mean.pointwise->inputs().size() > 1) return "the means have an operand";
  for (const Anchored& layer : {gate.squeeze, gate.excite}) {
    const Conv& conv = *layer.anchor->as<Conv>();
    const bool is_dense = conv.groups == 1 && conv.window == Window(2) && layer.anchor->input(1).constant() != nullptr;
    // Whole numbers of 8 bits lose nothing in the weights' type, nor on their way between the layers.
    const bool keeps_type = conv.quantised || layer.anchor->output().element() == gate.image().element();
    if (!is_dense || !keeps_type || !layer.has_per_channel_epilogue()) return "not a plain dense layer";
  }
  const Sizes& means = gate.mean.result().sizes();
  const Sizes& scaled = gate.scale.result().sizes();
  if (gate.excite.result().sizes() != means || scaled.size() != 4 || scaled[0] != means[0] || scaled[1] != means[1])
    return "the shapes differ";
  // The product that follows would lose the tensor cores, which take float32 only with constant weights.
  if (scaled != gate.image().sizes() && weight_element(gate, target) == DataType::float32)
    return "scaled weights of float32";
  return gate.channels() % 8 == 0 && fits(gate, max_parts, max_threads, target) ? "" : "the number of channels";
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& target) {
  const Gate gate = match_gate(body);
  if (input == gate.squeeze.anchor->input(1))
    return Wish{{0, 2, 3, 1}, Wish::Need::aligned, weight_element(gate, target)};
  if (input == gate.excite.anchor->input(1))
    return Wish{{1, 2, 3, 0}, Wish::Need::aligned, weight_element(gate, target)};
  return input.rank() == 4 ? std::optional(Wish{channels_last(4)}) : std::nullopt;
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Gate gate = match_gate(problem.body);
  const Sizes& shape = gate.image().sizes();
  const Size image_pixels = shape[2] * shape[3];
  const Size scaled_pixels = element_count(gate.scale.result().sizes()) / (shape[0] * shape[1]);
  const MatrixAxes pixels = MatrixAxes::pixels(4);
  std::vector<Kernel> kernels;
  for (std::int64_t parts = max_parts; parts >= 1; parts /= 2) {
    for (const std::int64_t threads : {max_threads, max_threads / 2}) {
      if (!fits(gate, parts, threads, target)) continue;
      KernelWriter writer("gate", "GateKernel", target);
      const std::int64_t most_lanes = threads / (gate.channels() / 8);
      const std::int64_t lanes =
          varies(image_pixels, target) ? most_lanes : std::min(most_lanes, ceil_div(image_pixels.pin(), parts));
      writer.size("pixels", image_pixels);
      writer.size("scaled_pixels", scaled_pixels);
      writer.size("pixel_steps", ceil_div(image_pixels, parts * lanes));
      writer.size("scaled_steps", ceil_div(scaled_pixels, parts * lanes));
      writer.constant("pixel_lanes", lanes);
      writer.constant("channels", gate.channels());
      writer.constant("squeezed", gate.squeezed());
      writer.constant("parts", parts);
      writer.type("Input", writer.access(problem.operand(gate.stored_image()), pixels));
      writer.type("SqueezeWeights", writer.access(problem.operand(gate.squeeze.anchor->input(1)), pixels));
      writer.type("ExciteWeights",
                  writer.access(problem.operand(gate.excite.anchor->input(1)), MatrixAxes::along({0}, 4)));
      writer.epilogue(Epilogue::inner(problem, gate.mean, DataType::float32), pixels, "MeanEpilogue");
      writer.epilogue(Epilogue::inner(problem, gate.squeeze, DataType::float32), pixels, "SqueezeEpilogue");
      writer.epilogue(Epilogue::inner(problem, gate.excite, DataType::float32), pixels, "ExciteEpilogue");
      writer.epilogue(Epilogue(problem, gate.scale), pixels);
      kernels.push_back(
          writer.finish(fmt::format("parts {} threads {}", parts, threads),
                        {shape[0] * parts, threads, 2, shared_bytes(gate, parts, threads, target), parts}));
    }
  }
  return kernels;
}

}  // namespace

const Family family{"gate", decline, wish, candidates, true};

}  // namespace inferfuse::cuda::gate
