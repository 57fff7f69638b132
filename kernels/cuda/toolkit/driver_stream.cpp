#include <array>

#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {
namespace {

CUresult enqueue(const Launch& launch, CUstream stream) {
  const Kernel& kernel = *launch.kernel;
  std::vector<CUlaunchAttribute> attributes;
  if (kernel.cluster_blocks > 1) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
    attributes.back().value.clusterDim = {static_cast<unsigned>(kernel.cluster_blocks), 1, 1};
  }
  if (launch.dependent) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig configuration{static_cast<unsigned>(kernel.blocks),       1,      1,
                                     static_cast<unsigned>(kernel.threads),      1,      1,
                                     static_cast<unsigned>(kernel.shared_bytes), stream, attributes.data(),
                                     static_cast<unsigned>(attributes.size())};
  std::array<void*, 1> parameters{const_cast<std::byte*>(launch.arguments.data())};
  return driver().cuLaunchKernelEx(&configuration, static_cast<CUfunction>(launch.function.handle.get()),
                                   parameters.data(), nullptr);
}

/// The node that a capture has added last.
CUgraphNode latest_node(CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  const CUresult result = driver().cuStreamGetCaptureInfo_v3(stream, &status, nullptr, nullptr, &nodes, &edges, &count);
  return result == CUDA_SUCCESS && count == 1 ? nodes[0] : nullptr;
}

class DriverStream final : public Stream {
 public:
  DriverStream(SharedContext context, std::shared_ptr<CUstream_st> stream)
      : context_(std::move(context)), stream_(std::move(stream)) {}

  void upload(std::byte* device, std::span<const std::byte> host) override {
    const Current current(context_);
    check(driver().cuMemcpyHtoDAsync(device_pointer(device), host.data(), host.size(), stream_.get()),
          "copying to the GPU");
    synchronise();
  }

  void download(std::span<std::byte> host, const std::byte* device) override {
    const Current current(context_);
    synchronise();
    check(driver().cuMemcpyDtoHAsync(host.data(), device_pointer(device), host.size(), stream_.get()),
          "copying from the GPU");
    synchronise();
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const Current current(context_);
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream_.get()), "copying a tensor");
  }

  void launch(const Launch& launch) override {
    const Current current(context_);
    const CUresult result = enqueue(launch, stream_.get());
    if (result != CUDA_SUCCESS) check(result, "launching " + launch.kernel->name());
  }

  Recording record(std::span<const Launch> launches) override {
    const Current current(context_);
    const auto recorded = std::make_shared<RecordedGraph>();
    recorded->nodes.reserve(launches.size());
    check(driver().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "recording a graph");
    // The capture must end even if a launch is refused.
    CUresult launched = CUDA_SUCCESS;
    auto next = launches.begin();
    for (; next != launches.end() && (launched = enqueue(*next, stream_.get())) == CUDA_SUCCESS; ++next)
      recorded->nodes.push_back(latest_node(stream_.get()));
    CUgraph captured = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(stream_.get(), &captured);
    if (captured != nullptr) recorded->graph = own(captured, context_, driver().cuGraphDestroy);
    if (launched != CUDA_SUCCESS) check(launched, "launching " + next->kernel->name());
    check(ended, "recording a graph");

    CUgraphExec executable = nullptr;
    check(driver().cuGraphInstantiateWithFlags(&executable, captured, 0), "instantiating a graph");
    recorded->executable = own(executable, context_, driver().cuGraphExecDestroy);
    return {recorded};
  }

  void replay(const Recording& recording) override {
    const Current current(context_);
    const auto* recorded = static_cast<const RecordedGraph*>(recording.handle.get());
    check(driver().cuGraphLaunch(recorded->executable.get(), stream_.get()), "launching a graph");
  }

  std::vector<double> time(int count, const std::function<void(int)>& enqueue_work) override {
    const Current current(context_);
    while (std::ssize(events_) <= count) {
      CUevent event = nullptr;
      check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
      events_.push_back(own(event, context_, driver().cuEventDestroy));
    }
    for (int i = 0; i <= count; ++i) {
      check(driver().cuEventRecord(events_[i].get(), stream_.get()), "recording an event");
      if (i < count) enqueue_work(i);
    }
    synchronise();
    std::vector<double> milliseconds;
    for (int i = 0; i < count; ++i) {
      float elapsed = 0;
      check(driver().cuEventElapsedTime(&elapsed, events_[i].get(), events_[i + 1].get()), "reading an event");
      milliseconds.push_back(elapsed);
    }
    return milliseconds;
  }

  void mark(const Marker& marker) override {
    const Current current(context_);
    check(driver().cuEventRecord(static_cast<CUevent>(marker.handle.get()), stream_.get()), "recording an event");
  }

  void follow(const Marker& marker) override {
    const Current current(context_);
    check(driver().cuStreamWaitEvent(stream_.get(), static_cast<CUevent>(marker.handle.get()), CU_EVENT_WAIT_DEFAULT),
          "waiting for an event");
  }

  void synchronise() override {
    const Current current(context_);
    check(driver().cuStreamSynchronize(stream_.get()), "running kernels");
  }

  bool is_capturing() const override {
    const Current current(context_);
    CUstreamCaptureStatus status{};
    check(driver().cuStreamIsCapturing(stream_.get(), &status), "asking about a stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  std::uint64_t id() const override {
    const Current current(context_);
    unsigned long long number = 0;
    check(driver().cuStreamGetId(stream_.get(), &number), "asking about a stream");
    return number;
  }

 private:
  SharedContext context_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

}  // namespace

std::unique_ptr<Stream> wrap_driver_stream(const SharedContext& context, std::shared_ptr<CUstream_st> stream) {
  return std::make_unique<DriverStream>(context, std::move(stream));
}

}  // namespace inferfuse::cuda
