#include "graph/tensors/host_blocks.h"

#include <gtest/gtest.h>

namespace inferfuse {
namespace {

TEST(HostBlocks, AreUsedAgainOnlyOnceTheirTensorsHaveGone) {
  const TensorType type{DataType::float32, {1 << 19}};
  Tensor survivor;
  {
    HostBlocks blocks;
    Tensor first = blocks.make_tensor(type);
    first.elements<float>().back() = 7;
    survivor = blocks.make_tensor(type);
    EXPECT_NE(survivor.bytes().data(), first.bytes().data());
    first = {};
    EXPECT_EQ(blocks.make_tensor(type).elements<float>().back(), 7);
    survivor.elements<float>().back() = 3;
  }
  EXPECT_EQ(survivor.elements<float>().back(), 3);
}

TEST(HostBlocks, ServeASlightlyLargerTensor) {
  HostBlocks blocks;
  blocks.make_tensor({DataType::float32, {1 << 23}}).elements<float>()[1000] = 7;
  EXPECT_EQ(blocks.make_tensor({DataType::float32, {9 << 20}}).elements<float>()[1000], 7);
}

}  // namespace
}  // namespace inferfuse
