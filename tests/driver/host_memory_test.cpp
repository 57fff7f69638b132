#include <cuda.h>
#include <gmock/gmock.h>

#include <random>

#include "kernels/cuda/gpu.h"
#include "tests/driver/fake_driver.h"

namespace inferfuse::cuda {
namespace {

TEST(HostMemory, LargeCopiesArriveWholeInBothDirections) {
  fake_driver() = {};
  const std::shared_ptr<Gpu> gpu = Gpu::open(0);
  const std::unique_ptr<Stream> stream = gpu->open_stream();
  std::minstd_rand random(1);
  for (const std::size_t bytes : {(3 << 20) - 1, 3 << 20, (5 << 20) + 1, (19 << 20) - 7}) {
    std::vector<std::byte> sent(bytes);
    for (std::size_t i = 0; i < bytes; i += 1021) sent[i] = sent.back() = static_cast<std::byte>(random() | 1);
    const DeviceMemory memory = gpu->allocate(static_cast<std::int64_t>(bytes));
    stream->upload(memory.get(), sent);
    EXPECT_EQ(std::memcmp(memory.get(), sent.data(), bytes), 0) << bytes;
    std::vector<std::byte> received(bytes + 1, std::byte{2});
    stream->download(std::span(received).first(bytes), memory.get());
    EXPECT_EQ(std::memcmp(received.data(), sent.data(), bytes), 0) << bytes;
    EXPECT_EQ(received.back(), std::byte{2});
  }
}

TEST(HostMemory, ACopyOnAThreadsOwnStreamIsNotDealtOutToOtherThreads) {
  fake_driver() = {};
  const std::shared_ptr<Gpu> gpu = Gpu::open(0);
  const std::vector<std::byte> sent(4 << 20);
  const DeviceMemory memory = gpu->allocate(std::ssize(sent));
  gpu->borrow_stream(CU_STREAM_PER_THREAD)->copy(memory.get(), sent.data(), sent.size());
  EXPECT_EQ(std::exchange(fake_driver().copies, 0), 1);
  gpu->borrow_stream(CU_STREAM_LEGACY)->copy(memory.get(), sent.data(), sent.size());
  EXPECT_EQ(fake_driver().copies, 4);
}

}  // namespace
}  // namespace inferfuse::cuda
