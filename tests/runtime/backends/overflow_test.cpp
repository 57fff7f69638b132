// Overflows of float16 are noticed and repaired: on a GPU if there is one, and otherwise in its play on the host.

#include <limits>

#include "kernels/cuda/codegen/compiler.h"
#include "kernels/cuda/gpu.h"
#include "tests/runtime/backends/precision_support.h"

namespace inferfuse {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Name = Network::Name;

Name pooled(Network& net, const Name& x) {
  return net.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}});
}

/// Each overflows in one place, when `size` is `up`. A Tanh then hides the infinity from all that follows.
struct OverflowSite {
  const char* name;
  /// The family of a kernel that watches.
  const char* family;
  Name (*build)(Network& net, double size);
};

const auto sites = std::to_array<OverflowSite>({
    {"input", "pointwise",
     [](Network& net, double size) { return net.dense(net.take({40, 64}, size * up), 64, 24, down * down); }},
    {"product", "tensor_core",
     [](Network& net, double size) {
       return net.dense(net.dense(net.take({200, 192}, size), 192, 136, up), 136, 24, down * down);
     }},
    {"hidden_on_chip", "chain",
     [](Network& net, double size) {
       return net.dense(net.then("Relu", net.dense(net.take({20000, 32}, size), 32, 128, up)), 128, 32, down * down);
     }},
    {"stem_input", "stem",
     [](Network& net, double size) {
       return net.conv(net.take({1, 3, 20, 20}, size * up), {16, 3, 3, 3}, down * down);
     }},
    {"stem_result", "stem",
     [](Network& net, double size) {
       const Name features = net.then("Relu", net.conv(net.take({2, 3, 64, 64}, size), {64, 3, 7, 7}, up, 2));
       return net.conv(pooled(net, features), {16, 64, 1, 1}, down * down);
     }},
    {"expansion_on_chip", "depthwise",
     [](Network& net, double size) {
       const Name wide = net.then("Relu", net.conv(net.take({8, 16, 57, 57}, size), {96, 16, 1, 1}, up));
       return net.conv(wide, {96, 1, 3, 3}, down * down, 2, 96);
     }},
    {"before_a_folded_norm", "tensor_core",
     [](Network& net, double size) {
       const Name sum = net.dense(net.take({48, 192}, size), 192, 192, up);
       return net.dense(net.node("LayerNormalization", {sum, net.weights({192}, 3, 1)}), 192, 192);
     }},
    {"queries", "tensor_core",
     [](Network& net, double size) {
       const Name queries = net.dense(net.take({2, 48, 64}, size), 64, 64, up);
       const Name scores = net.node("MatMul", {queries, net.take({2, 64, 48}, down * down / 4)});
       return net.node("MatMul", {net.then("Softmax", scores), net.take({2, 48, 64})});
     }},
});

Network network_of(const OverflowSite& site, double size) {
  Network net;
  net.output(net.then("Tanh", site.build(net, size)));
  return net;
}

class OverflowAt : public testing::TestWithParam<OverflowSite> {};

TEST_P(OverflowAt, IsRepairedInThatRunAndLoggedOnce) {
  const Network net = network_of(GetParam(), up);
  for (const KernelSet kernels : {KernelSet::own, KernelSet::portable, KernelSet::libraries}) {
    LogBook book;
    const Model model = net.load(book.with(narrowed(Precision::fp16, kernels)));
    EXPECT_LT(net.error_on(model), tolerance);
    EXPECT_LT(net.error_on(model), tolerance);
    EXPECT_THAT(book.lines, Contains(HasSubstr("now work in float32")).Times(1));
  }
}

TEST_P(OverflowAt, IsWatchedForWithoutFalseAlarms) {
  const OverflowSite& site = GetParam();
  const Network net = network_of(site, 1);
  LogBook book;
  const Model model = net.load(book.with(narrowed()));
  Context(model).run(net.inputs);
  EXPECT_THAT(book.lines, Not(Contains(HasSubstr("float32"))));
  std::vector<std::string> watchers;
  for (const KernelDetail& kernel : net.kernels(model)) {
    if (!kernel.source.starts_with("#define WATCH ")) continue;
    watchers.push_back(kernel.implementation);
    EXPECT_THAT(kernel.source, HasSubstr("WATCH infinity_or_nan\n")) << "there was an alarm";
    if (!cuda::why_no_compiler().empty() || kernel.implementation.find(site.family) == std::string::npos) continue;
    const cuda::Compiler compiler(90, cuda::DiskCache::standard());
    // It is also the form for a model with NaNs of its own.
    for (const std::string& source :
         {kernel.source, "#define WATCH infinity" + kernel.source.substr(kernel.source.find('\n'))})
      EXPECT_THAT(compiler.compile({.source = source}), Not(IsEmpty()));
  }
  const bool is_hopper = !cuda::why_no_gpu().empty() || cuda::Gpu::open(0)->target().is_hopper();
  EXPECT_THAT(watchers, Contains(HasSubstr(is_hopper ? site.family : "")));
}

INSTANTIATE_TEST_SUITE_P(Sites, OverflowAt, testing::ValuesIn(sites), [](const auto& site) { return site.param.name; });

/// Its first product overflows, for inputs of size `up`.
Network perceptron(double size, bool has_free_sizes = false) {
  Network net;
  net.has_free_sizes = has_free_sizes;
  const Name large = net.dense(net.take({8, 32}, size), 32, 32, up);
  const Name small = net.dense(net.dense(large, 32, 32, down), 32, 32, down);
  net.output(net.dense(net.then("Relu", small), 32, 8));
  return net;
}

std::int64_t narrow_results(const Network& net, const Model& model) {
  return std::ranges::count_if(net.kernels(model),
                               [](const KernelDetail& kernel) { return kernel.layout.starts_with("float16"); });
}

void enqueue_into(Tensor& output, Context& context, const Network& net) {
  const Tensor input = only(net.inputs);
  context.enqueue({{input.type(), input.shape(), input.bytes().data()}},
                  {{output.type(), output.shape(), output.bytes().data()}}, nullptr);
}

Tensor enqueue(Context& context, const Network& net) {
  Tensor output(DataType::float32, {8, 8});
  enqueue_into(output, context, net);
  context.wait();
  return output;
}

TEST(Overflow, WidensOnlyTheReadersOfLargeTensors) {
  const Network net = perceptron(up, true);
  LogBook book;
  const Model model = net.load(book.with(narrowed()));
  EXPECT_LT(net.error_on(model), tolerance);
  const std::string reader = net.kernels(model).at(2).onnx_nodes.at(0);
  EXPECT_THAT(book.lines, Contains(testing::EndsWith("float32: " + reader)));
  EXPECT_GE(narrow_results(net, model), 2);
}

TEST(Overflow, OfOneRowsOperandWidensOnlyItsProduct) {
  Network net;
  const Name both = net.dense(net.take({1, 32}, up), 32, 128);
  const auto number = [&](std::int64_t value) { return net.initializer(make_integers({1}, {value})); };
  const auto half = [&](std::int64_t start) {
    return net.node("Slice", {both, number(start), number(start + 64), number(1)});
  };
  // This product's kernel also sums the norm's moments, and so has no prologue.
  const Name sum = net.dense(net.node("Mul", {half(0), half(64)}), 64, 64, down * down);
  net.output(net.dense(net.node("LayerNormalization", {sum, net.weights({64}, 3, 1)}), 64, 64));
  LogBook book;
  EXPECT_LT(net.error_on(net.load(book.with(narrowed()))), tolerance);
  EXPECT_THAT(book.lines, ElementsAre(HasSubstr("values reach")));
}

TEST(Overflow, OfWeightsIsRepairedBeforeAnyRun) {
  // The second has modest weights, until its scale is folded into them.
  for (const auto& [gain, scale] : {std::pair{1e6, 1.0}, {1e3, 1e3}}) {
    Network net;
    const Name product = net.conv(net.take({1, 16, 4, 4}, 1e-6), {16, 16, 1, 1}, gain);
    const Name scaled = net.node("Mul", {product, net.initializer(net.draw(DataType::float32, {16, 1, 1}, 0, scale))});
    net.output(net.then("Tanh", scaled));
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance);
  }
}

TEST(Overflow, InEnqueuedWorkIsReportedAndTheNextRunIsRepaired) {
  const Network net = perceptron(up);
  const Model model = net.load(narrowed());
  Context context(model);
  EXPECT_THAT(failure_of([&] { enqueue(context, net); }), HasSubstr("overflowed float16"));
  for (int run = 0; run < 2; ++run) EXPECT_LT(net.error_of(enqueue(context, net)), tolerance);
}

TEST(Overflow, InEnqueuedWorkIsReportedOnceEvenAfterAnotherRun) {
  const Network net = perceptron(up);
  Context context(net.load(narrowed()));
  Tensor output(DataType::float32, {8, 8});
  enqueue_into(output, context, net);
  context.run(perceptron(1).inputs);
  EXPECT_THAT(failure_of([&] { context.wait(); }), HasSubstr("overflowed float16"));
  EXPECT_EQ(failure_of([&] { context.wait(); }), "no error");
}

TEST(Overflow, InEnqueuedWorkIsLoggedAndRepairedWithoutAWait) {
  const Network net = perceptron(up);
  LogBook book;
  Context context(net.load(book.with(narrowed())));
  // An output in pageable memory is there when enqueue returns.
  Tensor output(DataType::float32, {8, 8});
  enqueue_into(output, context, net);
  enqueue_into(output, context, perceptron(1));
  EXPECT_THAT(book.lines, ElementsAre(HasSubstr("enqueued work has overflowed")));
  for (int run = 0; run < 2; ++run) {
    enqueue_into(output, context, net);
    EXPECT_LT(net.error_of(output), tolerance);
  }
  EXPECT_THAT(book.lines, ElementsAre(testing::_, HasSubstr("now work in float32")));
  EXPECT_THAT(failure_of([&] { context.wait(); }), HasSubstr("overflowed float16"));
}

TEST(Overflow, IsRememberedInAnEngine) {
  const Network net = perceptron(up);
  const Model model = net.load(narrowed());
  Context(model).run(net.inputs);
  const TemporaryModel engine("");
  model.save_engine(engine.path());

  LogBook book;
  const Model reloaded(engine.path(), book.with(narrowed()));
  Context context(reloaded);
  EXPECT_LT(net.error_of(enqueue(context, net)), tolerance);
  EXPECT_THAT(book.lines, IsEmpty());
}

TEST(Overflow, IsRepairedOnceForAllThreads) {
  const Network net = perceptron(up);
  LogBook book;
  const Model model = net.load(book.with(narrowed()));
  std::array<double, 4> errors{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(errors.size());
    for (double& error : errors) threads.emplace_back([&] { error = net.error_on(model); });
  }
  EXPECT_THAT(errors, Each(testing::Lt(tolerance)));
  EXPECT_THAT(book.lines, ElementsAre(HasSubstr("now work in float32")));
}

TEST(Overflow, IsNotBlamedForWhatComesWithTheInput) {
  for (const float own : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    Network net = perceptron(1);
    const Model model = net.load(narrowed());
    const std::int64_t before = narrow_results(net, model);
    net.inputs.begin()->second.elements<float>()[3] = own;
    EXPECT_LT(net.error_on(model), tolerance);
    EXPECT_EQ(narrow_results(net, model), before);

    // An overflow beside it is still found.
    for (float& value : net.inputs.begin()->second.elements<float>()) value *= up;
    EXPECT_LT(net.error_on(model), tolerance);
  }
}

TEST(Overflow, InEnqueuedWorkIsNotHiddenByWhatComesWithTheInput) {
  for (const float own : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    Network net = perceptron(up);
    net.inputs.begin()->second.elements<float>()[3] = own;
    Context context(net.load(narrowed()));
    EXPECT_THAT(failure_of([&] { enqueue(context, net); }), HasSubstr("overflowed float16"));
    EXPECT_LT(net.error_of(enqueue(context, net)), tolerance);
  }
}

TEST(Overflow, IsSuspectedOnlyOnceForNansInEnqueuedInputs) {
  Network net = perceptron(1);
  net.inputs.begin()->second.elements<float>()[3] = std::numeric_limits<float>::quiet_NaN();
  Context context(net.load(narrowed()));
  EXPECT_THAT(failure_of([&] { enqueue(context, net); }), HasSubstr("met a NaN"));
  for (int run = 0; run < 3; ++run) EXPECT_LT(net.error_of(enqueue(context, net)), tolerance);
}

TEST(Overflow, IsNotBlamedForAMask) {
  Network net;
  Tensor mask(DataType::float32, {16, 16});
  // The first row is hidden in full, which makes it NaN.
  std::ranges::fill(mask.elements<float>().first(20), -std::numeric_limits<float>::infinity());
  const Name scores = net.node("Add", {net.dense(net.take({16, 32}), 32, 16), net.take(mask)});
  net.output(net.dense(net.dense(net.then("Softmax", scores), 16, 32), 32, 8));
  LogBook book;
  const Model model = net.load(book.with(narrowed()));
  for (int run = 0; run < 2; ++run) EXPECT_LT(net.error_on(model), tolerance);
  EXPECT_THAT(book.lines, IsEmpty());
}

}  // namespace
}  // namespace inferfuse
