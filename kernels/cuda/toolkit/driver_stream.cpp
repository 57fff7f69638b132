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

class DriverStream final : public Stream {
 public:
  explicit DriverStream(SharedContext context) : context_(std::move(context)) {
    const Current current(context_);
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    stream_ = own(stream, context_, driver().cuStreamDestroy);
  }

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

  Recording record(std::span<const Launch> launches) override {
    const Current current(context_);
    check(driver().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "recording a graph");
    // The capture must end even if a launch is refused.
    CUresult launched = CUDA_SUCCESS;
    auto launch = launches.begin();
    while (launch != launches.end() && (launched = enqueue(*launch, stream_.get())) == CUDA_SUCCESS) ++launch;
    CUgraph captured = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(stream_.get(), &captured);
    const std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)> graph(captured, driver().cuGraphDestroy);
    if (launched != CUDA_SUCCESS) check(launched, "launching " + launch->kernel->name());
    check(ended, "recording a graph");

    CUgraphExec executable = nullptr;
    check(driver().cuGraphInstantiateWithFlags(&executable, graph.get(), 0), "instantiating a graph");
    return {own(executable, context_, driver().cuGraphExecDestroy)};
  }

  void replay(const Recording& recording) override {
    const Current current(context_);
    check(driver().cuGraphLaunch(static_cast<CUgraphExec>(recording.handle.get()), stream_.get()), "launching a graph");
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

 private:
  void synchronise() { check(driver().cuStreamSynchronize(stream_.get()), "running kernels"); }

  SharedContext context_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

}  // namespace

std::unique_ptr<Stream> open_driver_stream(const SharedContext& context) {
  return std::make_unique<DriverStream>(context);
}

}  // namespace inferfuse::cuda
