// A caller's own streams and device memory, for the tests of embedding on a GPU.
#pragma once

#include "kernels/cuda/gpu.h"
#include "tests/fixtures/gpu/foreign_library.h"
#include "tests/fixtures/gpu/gpu_harness.h"
#include "tests/runtime/api/embed_support.h"

namespace inferfuse {

class EmbedOnGpu : public testing::Test {
 protected:
  /// Device memory between two guards.
  struct Array {
    TensorType type;
    std::int64_t offset = 0;
    cuda::DeviceMemory memory;

    TensorView<const void> in() const { return {type.element, type.shape, memory.get() + offset, Location::device}; }
    TensorView<void> out() const { return {type.element, type.shape, memory.get() + offset, Location::device}; }
  };

  static constexpr std::int64_t guard = 256;
  static constexpr std::byte poison{0xff};

  void SetUp() override {
    if (const std::string reason = cuda::why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
    gpu = cuda::Gpu::open(0);
    cu("cuDevicePrimaryCtxRetain", &driver_context, 0);
    cu("cuCtxSetCurrent", driver_context);
    for (void*& stream : streams) cu("cuStreamCreate", &stream, 1U);
  }

  void TearDown() override {
    if (!gpu) return;
    for (void* stream : streams) cu("cuStreamDestroy_v2", stream);
    cu("cuCtxSetCurrent", nullptr);
    cu("cuDevicePrimaryCtxRelease_v2", 0);
  }

  static std::string model_file() {
    const char* chosen = std::getenv("INFERFUSE_TEST_MODEL");
    return chosen != nullptr ? chosen : "models/digits.onnx";
  }

  Array poisoned(const TensorType& type, std::int64_t shift = 0) const {
    const std::vector bytes(guard + shift + byte_count(type) + guard, poison);
    const Array array{type, guard + shift, gpu->allocate(std::ssize(bytes))};
    gpu->open_stream()->upload(array.memory.get(), bytes);
    return array;
  }

  Array upload(const Tensor& tensor, std::int64_t shift = 0) const {
    const Array array = poisoned(type_of(tensor), shift);
    gpu->open_stream()->upload(array.memory.get() + array.offset, tensor.bytes());
    return array;
  }

  Tensor download(const Array& array) const {
    Tensor tensor(array.type.element, array.type.shape);
    std::vector<std::byte> bytes(array.offset + tensor.bytes().size() + guard);
    gpu->open_stream()->download(bytes, array.memory.get());
    std::copy_n(&bytes[array.offset], tensor.bytes().size(), tensor.bytes().data());
    EXPECT_EQ(std::count(bytes.begin(), bytes.begin() + array.offset, poison), array.offset);
    EXPECT_EQ(std::count(bytes.end() - guard, bytes.end(), poison), guard);
    return tensor;
  }

  /// An inference with the answer that it has from host memory.
  struct Job {
    Tensor expected;
    Array input;
    Array output;
  };

  std::vector<Job> make_jobs(const Model& model, int count, bool misalign = false) const {
    Context context(model);
    std::vector<Job> jobs;
    for (int seed = 0; seed < count; ++seed) {
      const NamedTensors inputs = sample_for(model, seed);
      const Tensor expected = only(context.run(inputs));
      jobs.push_back({expected, upload(only(inputs), misalign ? seed % 2 * 4 : 0),
                      poisoned(type_of(expected), misalign ? seed / 2 % 2 * 4 : 0)});
    }
    return jobs;
  }

  void expect_done(const std::vector<Job>& jobs) const {
    for (std::size_t i = 0; i < jobs.size(); ++i)
      EXPECT_TRUE(same_bits(download(jobs[i].output), jobs[i].expected)) << i;
  }

  void expect_joins_capture(const Model& model) const;

  const ForeignLibrary cu{"libcuda.so.1"};
  std::shared_ptr<cuda::Gpu> gpu;
  void* driver_context = nullptr;
  std::array<void*, 2> streams{};
};

inline void EmbedOnGpu::expect_joins_capture(const Model& model) const {
  // A warm-up may choose other kernels, which round differently.
  Context(model).warm_up({only(sample_for(model, 0)).shape()});
  Context context(model);
  const std::vector<Job> jobs = make_jobs(model, 4, true);
  const auto enqueue_all = [&] {
    for (const Job& job : jobs) context.enqueue({job.input.in()}, {job.output.out()}, streams[0]);
  };
  void* graph = nullptr;
  cu("cuStreamBeginCapture_v2", streams[0], 0);
  EXPECT_THAT(failure_of(enqueue_all), testing::HasSubstr("warmed up"));
  cu("cuStreamEndCapture", streams[0], &graph);
  cu("cuGraphDestroy", graph);

  context.warm_up({jobs[0].input.type.shape});
  cu("cuStreamBeginCapture_v2", streams[0], 0);
  EXPECT_EQ(failure_of(enqueue_all), "no error");
  cu("cuStreamEndCapture", streams[0], &graph);
  // A larger arena must not take the captured one's memory away.
  context.run(sample_for(model, 0, 64));
  void* executable = nullptr;
  cu("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  for (int replay = 0; replay < 2; ++replay) cu("cuGraphLaunch", executable, streams[1]);
  cu("cuStreamSynchronize", streams[1]);
  cu("cuGraphExecDestroy", executable);
  cu("cuGraphDestroy", graph);
  expect_done(jobs);
}

}  // namespace inferfuse
