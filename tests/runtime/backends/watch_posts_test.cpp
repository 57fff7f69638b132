// Few kernels watch for overflows of float16, and those few miss none.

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
