#include <gmock/gmock.h>

#include "inferfuse/kernels.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/toolkit/nvrtc.h"
#include "tests/driver/fake_driver.h"

namespace inferfuse {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;

TEST(LayerOnFakeDriver, CallsUseTheCallersMemoryAndAllocateNone) {
  try {
    cuda::nvrtc::version();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  FakeDriver& driver = fake_driver() = {};
  const cuda::DeviceMemory memory = cuda::Gpu::open(0)->allocate(8192);
  const auto at = [&](int offset) -> void* { return memory.get() + offset; };
  // Its input is too badly aligned for the product, and so is copied to the workspace.
  Layer layer({.product = LayerDescriptor::Product::gemm,
               .input = {DataType::float16, {16, 16}, {}, 2},
               .weights = {DataType::float16, {16, 16}, {1, 16}},
               .output = {DataType::float16}},
              {}, {.kernels = KernelSet::own, .tune = false, .threads = 1});
  ASSERT_EQ(layer.workspace_bytes(), 512);

  const auto allocations = driver.allocations;
  for (const int start : {0, 4096, 4096}) {
    driver.launches.clear();
    const LayerPointers pointers{
        .input = at(start + 6), .output = at(start + 1040), .weights = at(start + 2080), .workspace = at(start + 3072)};
    layer.enqueue(pointers, nullptr);
    EXPECT_THAT(driver.launches, ElementsAre(AllOf(Contains(pointers.input), Contains(pointers.workspace)),
                                             AllOf(Contains(pointers.workspace), Contains(pointers.weights),
                                                   Contains(pointers.output))));
  }
  EXPECT_EQ(driver.allocations, allocations);

  driver.launches.clear();
  const std::array<float, 128> on_host{};
  EXPECT_THROW(layer.enqueue({.input = &on_host, .output = at(0), .weights = at(512), .workspace = at(1024)}, nullptr),
               Error);
  EXPECT_TRUE(driver.launches.empty());
}

}  // namespace
}  // namespace inferfuse
