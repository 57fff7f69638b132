#include "graph/operators/pool_regions.h"
#include "kernels/cuda/codegen/parts.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda::sample {
namespace {

constexpr std::int64_t threads = 256;

Anchored match_sampling(const Graph& body) {
  const Anchored sample = match<Sample>(body);
  return sample ? sample : match<PoolRegions>(body);
}

std::string decline(const Graph& body, const Target& /*target*/) {
  return std::string(match_sampling(body) ? "" : other_operators);
}

std::optional<Wish> wish(const Graph& body, Value input, const Target& /*target*/) {
  if (input != match_sampling(body).anchor->input(0)) return std::nullopt;
  return Wish{channels_last(input.rank())};
}

void define_sample(KernelWriter& writer, const Sample& op) {
  writer.constant("taps", op.taps());
  writer.constant("border", static_cast<int>(op.border));
  writer.constant("units", static_cast<int>(op.units));
}

void define_regions(KernelWriter& writer, const Problem& problem, const Node& node) {
  const PoolRegions::Settings& settings = node.as<PoolRegions>()->settings;
  writer.size("images", node.input(0).sizes()[0]);
  writer.constant("bins_down", settings.bins[0]);
  writer.constant("bins_across", settings.bins[1]);
  writer.constant("samples", settings.samples);
  writer.real_constant("scale", settings.scale);
  writer.constant("half_pixel", settings.half_pixel);
  writer.constant("maximum", settings.maximum);
  writer.type("Numbers", writer.access(problem.operand(node.input(2)), {{0}, {}}));
}

std::vector<Kernel> candidates(const Problem& problem, const Target& target) {
  const Anchored nodes = match_sampling(problem.body);
  const Node& node = *nodes.anchor;
  const auto* sample = node.as<Sample>();
  const Operand& image = problem.operand(node.input(0));
  const Sizes& shape = node.output().sizes();
  const Size places = element_count(std::span(shape).subspan(2));
  const bool follows_channels = image.layout.strides[1].is(1);
  const std::int64_t vector =
      follows_channels ? planned_width(shape[1], 16 / size_of(image.layout.element), target) : 1;

  KernelWriter writer("sample", sample != nullptr ? "SampleKernel" : "RegionsKernel", target);
  writer.limit_runs(vector);
  writer.size("points", shape[0] * places);
  writer.size("places", places);
  writer.size("vectors", shape[1] / vector);
  writer.constant("vector", vector);
  writer.constant("follows_channels", follows_channels);
  writer.type("Shape", extents_type(writer, std::span(image.layout.shape).subspan(2)));
  writer.type("Image", writer.access(image, MatrixAxes::pixels(image.layout.rank())));
  writer.type("Coordinates", writer.access(problem.operand(node.input(1)), MatrixAxes::last(node.input(1).rank())));
  sample != nullptr ? define_sample(writer, *sample) : define_regions(writer, problem, node);
  writer.epilogue(Epilogue(problem, nodes), MatrixAxes::pixels(std::ssize(shape)));
  return {writer.finish("", {ceil_div(element_count(shape) / vector, threads), threads})};
}

}  // namespace

const Family family{"sample", decline, wish, candidates};

}  // namespace inferfuse::cuda::sample
