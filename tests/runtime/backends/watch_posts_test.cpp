// Few kernels watch for overflows of float16, and those few miss none.

#include "graph/tensors/element.h"
#include "tests/runtime/backends/precision_support.h"

namespace inferfuse {
namespace {

using Name = Network::Name;

std::int64_t count_watchers(const Network& net, Precision precision = Precision::fp16) {
  return std::ranges::count_if(net.kernels(net.load(narrowed(precision))),
                               [](const KernelDetail& kernel) { return kernel.source.starts_with("#define WATCH "); });
}

TEST(Overflow, NeedsFewWatchersWhereInfinitiesTravel) {
  Network net;
  Name x = net.dense(net.take({16, 192}), 192, 192);
  for (int block = 0; block < 4; ++block)
    x = net.node("Add", {x, net.dense(net.then("HardSwish", net.dense(x, 192, 192)), 192, 192)});
  net.output(net.dense(x, 192, 8));
  EXPECT_EQ(count_watchers(net), 2) << "the first and the last";
  EXPECT_EQ(count_watchers(net, Precision::bf16), 0);
}

TEST(Overflow, TravelsThroughConvolutionsWithReLUs) {
  const auto network = [](double size) {
    Network net;
    Name x = net.take({1, 64, 8, 8}, size);
    for (const double gain : {1.0, up, down, down, 1.0}) x = net.then("Relu", net.conv(x, {64, 64, 3, 3}, gain));
    net.output(net.then("Tanh", net.conv(x, {8, 64, 1, 1})));
    return net;
  };
  EXPECT_EQ(count_watchers(network(1)), 2) << "the input's copy, and the last one before the Tanh";
  const Network net = network(4 * up);
  EXPECT_LT(net.error_on(net.load(narrowed())), tolerance);
}

TEST(Overflow, TravelsThroughAChoiceOnlyIfBothSidesPassItOn) {
  const auto network = [](const std::string& activation, double size) {
    Network net;
    Name x = net.take({1, 64, 8, 8}, size);
    for (const double gain : {1.0, up, down, down}) x = net.then(activation, net.conv(x, {64, 64, 3, 3}, gain));
    net.output(net.conv(x, {8, 64, 1, 1}));
    return net;
  };
  const std::int64_t fewest = count_watchers(network("Identity", 1));
  EXPECT_EQ(count_watchers(network("LeakyRelu", 1)), fewest);
  for (const char* activation : {"LeakyRelu", "ThresholdedRelu", "Elu"}) {
    const Network net = network(activation, 4 * up);
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << activation;
  }
  EXPECT_GT(count_watchers(network("ThresholdedRelu", 1)), fewest) << "it turns a NaN into zero";
}

TEST(Overflow, TravelsThroughAPoolOnlyIfNoWindowCanDropIt) {
  const auto network = [](const std::string& pool, const std::string& activation, std::int64_t stride, double gain) {
    Network net;
    const Name large = net.conv(net.conv(net.take({1, 64, 12, 12}), {64, 64, 3, 3}, gain), {64, 64, 3, 3}, gain);
    const Name x =
        net.node(pool, {net.then(activation, large)}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape(2, stride)}});
    net.output(net.conv(net.conv(x, {64, 64, 3, 3}, 1 / (gain * gain)), {8, 64, 3, 3}));
    return net;
  };
  const std::int64_t fewest = count_watchers(network("MaxPool", "Relu", 2, 1));
  EXPECT_EQ(count_watchers(network("AveragePool", "Identity", 2, 1)), fewest);
  EXPECT_EQ(count_watchers(network("MaxPool", "Identity", 2, 1)), fewest + 1) << "minus infinity never wins";
  EXPECT_EQ(count_watchers(network("MaxPool", "Relu", 3, 1)), fewest + 1) << "some pixels lie in no window";
  for (const char* pool : {"MaxPool", "AveragePool"}) {
    const Network net = network(pool, "Relu", 2, up);
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << pool;
  }
}

TEST(Overflow, InAnImageTravelsThroughItsStemAndPool) {
  const auto network = [](double size) {
    Network net;
    Tensor image = net.draw(DataType::float32, {2, 3, 64, 64}, -1, 1);
    image.elements<float>()[777] = static_cast<float>(size);
    const Name stem = net.then("Relu", net.conv(net.take(image), {64, 3, 7, 7}, 1, 2));
    const Name x =
        net.node("MaxPool", {stem}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}});
    net.output(net.conv(net.then("Relu", net.conv(x, {64, 64, 3, 3})), {8, 64, 3, 3}));
    return net;
  };
  EXPECT_EQ(count_watchers(network(1)), 1) << "the last to round anything";
  for (const double size : {1e5, -1e5}) {
    const Network net = network(size);
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << size;
  }
}

TEST(Overflow, IsNotWatchedForInTheMeanOfClippedValues) {
  const auto watches_mean = [](const std::string& activation) {
    Network net;
    const Name x = net.then(activation, net.conv(net.take({8, 64, 12, 12}), {64, 64, 3, 3}));
    net.output(net.dense(net.then("Flatten", net.then("GlobalAveragePool", x)), 64, 8));
    return std::ranges::any_of(net.kernels(net.load(narrowed())), [](const KernelDetail& kernel) {
      return kernel.operation == "reduce" && kernel.source.starts_with("#define WATCH ");
    });
  };
  EXPECT_FALSE(watches_mean("HardSigmoid"));
  EXPECT_TRUE(watches_mean("Relu"));
}

TEST(Overflow, OnChipIsSeenAlthoughThatValueIsStoredAsFloat32) {
  Network net;
  const Name hidden = net.then("Relu", net.dense(net.take({20000, 32}, up), 32, 128, up));
  const Name small = net.dense(hidden, 128, 32, down * down);
  net.output(hidden);
  net.output(small);
  const auto small_on = [&](const Options& options) { return Context(net.load(options)).run(net.inputs).at(small); };
  EXPECT_LT(difference(small_on(narrowed()), small_on({.device = Device::cpu})).relative, tolerance);
}

Name normed(Network& net, const Name& x, std::int64_t width) {
  return net.node("LayerNormalization", {x, net.initializer(net.draw(DataType::float32, {width}, 1, 2))});
}

TEST(Overflow, IsWatchedForAfterANormOnlyIfTheWeightsAllowOne) {
  const auto network = [](double gain) {
    Network net;
    const Name x = normed(net, net.take({64, 64}), 64);
    // The second product reads it, so its result is stored.
    const Name y = net.dense(x, 64, 64, gain);
    net.output(net.then("Tanh", net.node("MatMul", {y, net.then("Tanh", net.dense(x, 64, 64))})));
    return net;
  };
  EXPECT_LT(count_watchers(network(1)), count_watchers(network(up)));
}

TEST(Overflow, AfterANormIsRepaired) {
  Network net;
  const Name large = net.dense(normed(net, net.take({16, 64}), 64), 64, 64, up * 60);
  net.output(net.then("Tanh", net.dense(net.then("Abs", large), 64, 8, down / 60)));
  EXPECT_LT(net.error_on(net.load(narrowed())), tolerance);
}

TEST(Overflow, IsNotWatchedForInGatedStatesThatStartSmall) {
  const auto watches_states = [](bool is_given_a_state) {
    Network net;
    OnnxBuilder::Names inputs{net.take({20, 2, 16}), net.weights({1, 64, 16}, 16, 1), net.weights({1, 64, 16}, 16, 1)};
    if (is_given_a_state) inputs.insert(inputs.end(), {"", "", "", net.take({1, 2, 16})});
    const Name states = net.node("LSTM", inputs, {{"hidden_size", std::int64_t{16}}});
    net.output(net.then("Tanh", net.dense(states, 16, 8)));
    return std::ranges::any_of(net.kernels(net.load(narrowed())), [](const KernelDetail& kernel) {
      return kernel.operation == "recurrence" && kernel.source.starts_with("#define WATCH ");
    });
  };
  EXPECT_FALSE(watches_states(false));
  EXPECT_TRUE(watches_states(true));
}

/// Two parts of a result's channels meet again in a sum, where an infinity shows. The `others` reach it only through a
/// function that hides one.
TEST(Overflow, TravelsThroughSlicesOnlyIfTheyTakeEveryChannel) {
  const auto network = [](std::int64_t first_count, double gain) {
    Network net;
    const Name whole = net.conv(net.conv(net.take({1, 32, 8, 8}), {32, 32, 3, 3}, gain), {32, 32, 3, 3}, gain);
    const auto part = [&](std::int64_t first, std::int64_t count) {
      const auto list = [&](std::int64_t number) { return net.initializer(make_integers({1}, {number})); };
      const Name channels = net.node("Slice", {whole, list(first), list(first + count), list(1)});
      return net.conv(channels, {8, count, 3, 3}, 1 / (gain * gain));
    };
    const Name others =
        net.conv(net.then("Tanh", net.node("Mul", {whole, net.number(1 / (gain * gain))})), {8, 32, 3, 3});
    net.output(net.conv(net.node("Sum", {part(0, first_count), part(16, 16), others}), {8, 8, 3, 3}));
    return net;
  };
  EXPECT_LT(count_watchers(network(16, 1)), count_watchers(network(8, 1)));
  for (const std::int64_t first_count : {8, 16}) {
    const Network net = network(first_count, up);
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << first_count;
  }
}

/// The channel's infinity becomes a negative one in every sum, and the ReLU then gives 0 for a positive number.
TEST(Overflow, IsWatchedForWhereAllWeightsOfAChannelAreNegative) {
  for (const std::int64_t groups : {1, 2}) {
    Network net;
    constexpr std::int64_t overflowing = 37;
    Tensor first(DataType::float32, {64, 64, 1, 1});
    for (std::int64_t i = 0; i < 64; ++i) first.elements<float>()[i * 65] = i == overflowing ? up : 1;
    const std::int64_t depth = 64 / groups;
    Tensor second = net.draw(DataType::float32, {64, depth, 1, 1}, -1e-3, 1e-3);
    for (std::int64_t filter = 64 - depth; filter < 64; ++filter)
      second.elements<float>()[filter * depth + overflowing % depth] = -1e-4F;
    const Name input = net.take(net.draw(DataType::float32, {1, 64, 4, 4}, 200, 300));
    Name x = net.then("Relu", net.node("Conv", {input, net.initializer(first)}));
    const Name bias = net.initializer(net.draw(DataType::float32, {64}, 20, 21));
    x = net.then("Relu", net.node("Conv", {x, net.initializer(second), bias}, {{"group", groups}}));
    net.output(net.conv(net.then("Relu", net.conv(x, {64, 64, 3, 3})), {8, 64, 3, 3}));
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << groups;
  }
}

/// Values grow and shrink at random, through work that scales with them and may drop either infinity.
TEST(Overflow, InRandomNetworksNeverShows) {
  const std::size_t count = cuda::why_no_gpu().empty() ? 4 : 100;
  for (std::uint32_t seed = 0; seed < count; ++seed) {
    std::mt19937 dice(seed);
    Network net;
    Name x = net.take({4, 16});
    int level = 0;
    for (int layer = 0; layer < 6 || level > 0; ++layer) {
      const int step = layer >= 6 ? -1 : level == 0 ? 1 : static_cast<int>(dice() % 3) - 1;
      level += step;
      const Name product = net.dense(x, 16, 16, std::pow(up, step));
      x = step == 0 && dice() % 2 == 0 ? net.node(dice() % 2 == 0 ? "Add" : "Sub", {product, x}) : product;
      x = net.then(std::array{"Relu", "Identity", "Neg", "Abs", "LeakyRelu"}[dice() % 5], x);
      if (dice() % 4 == 0) x = net.node("Min", {x, net.number(std::pow(up, level))});
    }
    net.output(net.then(std::array{"Tanh", "Sigmoid", "Identity"}[dice() % 3], x));
    EXPECT_LT(net.error_on(net.load(narrowed())), tolerance) << "seed " << seed;
  }
}

}  // namespace
}  // namespace inferfuse
