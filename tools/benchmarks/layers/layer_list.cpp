#include "tools/benchmarks/layers/layer_list.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/product.h"
#include "graph/support/fail.h"
#include "importers/onnx/model.h"
#include "runtime/backends/cuda/lifetimes.h"
#include "runtime/backends/cuda/program.h"
#include "runtime/backends/passes.h"

namespace inferfuse::benchmark {
namespace {

using namespace cuda;

std::string with_crosses(const Shape& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += fmt::format("{}{}", text.empty() ? "" : "x", size);
  return text;
}

std::string describe_product(const Node& product) {
  const Shape& in = product.input(0).shape();
  const Shape& out = product.output().shape();
  const auto* conv = product.as<Conv>();
  if (conv == nullptr) return fmt::format("{} by {}", with_crosses(in), with_crosses(product.input(1).shape()));
  const Shape& weights = product.input(1).shape();
  const std::int64_t stride = conv->window[0].stride;
  return fmt::format("{}{}{} {}>{} at {}", conv->groups > 1 ? "grouped " : "",
                     with_crosses({weights.begin() + 2, weights.end()}), stride > 1 ? fmt::format("/{}", stride) : "",
                     in[1], out[1], with_crosses({out.begin() + 2, out.end()}));
}

/// Its operands, then the steps that are more than sums and products.
std::string describe_epilogue(const Node& pointwise) {
  std::string text;
  for (const Value input : pointwise.inputs()) {
    if (is_product(*input.node)) continue;
    text += input.constant() == nullptr && input.shape() == pointwise.output().shape() ? " residual" : " bias";
  }
  for (const Step& step : pointwise.as<Pointwise>()->expression.steps()) {
    if (step.primitive > Primitive::div) text += fmt::format(" {}", to_string(step.primitive));
  }
  return text;
}

/// Equal for tasks that differ in nothing but the values of their constants.
std::string signature_of(const Task& task) {
  std::string text;
  for (const Node& node : task.body->nodes())
    text += (node.op() ? node.op()->attributes() : "") + to_string(node.output().type());
  return text;
}

Side side_for(const Schedule& whole, const Values& results, const Target& target) {
  const auto computes_them = [&](const Task& task) { return task.results == results && task.operation != "copy"; };
  const Task& task = *std::ranges::find_if(whole.tasks, computes_them);
  Schedule alone{.tasks = {task}, .inputs = task.inputs, .outputs = task.outputs, .sizes = whole.sizes};
  alone.arena = place_buffers(alone, alone.sizes);
  return {target, alone};
}

std::vector<ListedLayer> list_layers(const Graph& graph, Precision precision, const Target& gpu) {
  const Target ours = with_options(gpu, {.precision = precision, .kernels = KernelSet::own});
  Target theirs = with_options(gpu, {.precision = precision, .kernels = KernelSet::libraries});
  theirs.breadth = std::max(theirs.breadth, Target{}.breadth);
  const Schedule our_schedule = make_schedule(graph, ours);
  const Schedule their_schedule = make_schedule(graph, theirs);

  std::vector<ListedLayer> layers;
  std::set<std::string> seen;
  for (const Task& task : our_schedule.tasks) {
    const auto product = std::ranges::find_if(task.body->nodes(), is_product);
    if (product == task.body->nodes().end() || task.runs_on_host() || !seen.insert(signature_of(task)).second) continue;
    ListedLayer& layer =
        layers.emplace_back(ListedLayer{.precision = precision,
                                        .description = describe_product(*product),
                                        .operations = product->op()->operations(product->input_types()),
                                        .ours = side_for(our_schedule, task.results, ours),
                                        .theirs = side_for(their_schedule, task.results, theirs)});
    if (const Node& last = task.body->nodes().back(); last.as<Pointwise>() != nullptr)
      layer.description += describe_epilogue(last);
    const auto count = [&](DataType element, const Shape& shape) {
      layer.bytes += static_cast<double>(byte_count({element, shape}));
    };
    for (const auto* operands : {&task.inputs, &task.outputs}) {
      for (const Operand& operand : *operands) count(operand.layout.element, operand.layout.shape.pin());
    }
    if (const Value weights = product->input(1); weights.constant() != nullptr)
      count(weights.element() == DataType::float32 ? ours.narrow : weights.element(), weights.shape());
  }
  return layers;
}

}  // namespace

std::vector<ListedLayer> layers_of(const std::filesystem::path& file, const std::vector<Precision>& precisions,
                                   const Target& gpu) {
  const OnnxModel model(file);
  std::vector<TensorType> types;
  for (const DeclaredTensor& input : model.inputs()) {
    const auto is_fixed = [](const DeclaredDimension& dimension) { return dimension.size.has_value(); };
    if (!input.shape || !std::ranges::all_of(*input.shape, is_fixed))
      invalid("{}: the shape of '{}' is not fixed", file.string(), input.name);
    types.push_back({input.type});
    for (const DeclaredDimension& dimension : *input.shape) types.back().shape.push_back(*dimension.size);
  }
  const Stage stage = model.lower(types);
  if (stage.next) unsupported("{}: its shapes depend on its inputs' values", file.string());
  // The CPU's passes put no two layers in one kernel, but they could still move one layer's work to another.
  const auto keeps_layers_apart = [&](std::string_view rule, const Origins& origins) {
    const auto is_convolution = [&](int origin) { return model.node_type(origin) == "Conv"; };
    return rule != "merge-sibling-matmuls" && rule != "affine-into-weights" &&
           std::ranges::count_if(origins, is_convolution) <= 1;
  };
  optimise(*stage.graph, cpu_passes(), {.allows = keeps_layers_apart});

  std::vector<ListedLayer> layers;
  for (const Precision precision : precisions)
    std::ranges::move(list_layers(*stage.graph, precision, gpu), std::back_inserter(layers));
  for (ListedLayer& layer : layers) {
    layer.model = file.stem() == "model" ? absolute(file).parent_path().filename() : file.stem();
    layer.batch = types.empty() || types[0].shape.empty() ? 1 : types[0].shape[0];
  }
  return layers;
}

ListedLayer square_product(std::int64_t side, Precision precision, const Target& gpu) {
  const TensorType type{at_precision(gpu, precision).narrow, {side, side}};
  Graph graph;
  graph.set_outputs({apply(MatMul(), {graph.add_input(type), constant(graph, noise(type, type.element))})});
  return list_layers(graph, precision, gpu).at(0);
}

Tensor noise(const TensorType& type, DataType narrowest) {
  // A prime number of them repeats in step with no axis.
  Tensor period(DataType::float32, {65537});
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& value : period.elements<float>()) value = uniform(random);
  period = period.cast(narrowest).cast(type.element);

  Tensor tensor(type.element, type.shape);
  for (std::span<std::byte> rest = tensor.bytes(); !rest.empty();) {
    const std::size_t size = std::min(rest.size(), period.bytes().size());
    std::memcpy(rest.data(), period.bytes().data(), size);
    rest = rest.subspan(size);
  }
  return tensor;
}

}  // namespace inferfuse::benchmark
