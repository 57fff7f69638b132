#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "kernels/cuda/toolkit/driver_graph.h"
#include "kernels/cuda/toolkit/host_transfers.h"
#include "kernels/cuda/toolkit/library_handles.h"
#include "kernels/cuda/toolkit/pinned_memory.h"

namespace inferfuse::cuda {
namespace {

constexpr int oldest_architecture = 75;

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
  const auto representation = std::as_bytes(std::span(&value, 1));
  bytes.insert(bytes.end(), representation.begin(), representation.end());
}

class DriverGpu final : public Gpu {
 public:
  DriverGpu(int index, CUdevice device, std::int64_t memory_limit)
      : index_(index), device_(device), memory_limit_(memory_limit) {
    target_.architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    target_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    target_.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    if (target_.architecture < oldest_architecture) failed("{} is older than Turing", name());
    if (std::getenv("INFERFUSE_TEST_AS_TURING") != nullptr) {
      target_.architecture = oldest_architecture;
      target_.shared_bytes = 64 << 10;
    }
    CUcontext context = nullptr;
    check(driver().cuDevicePrimaryCtxRetain(&context, device), "creating a context");
    context_.reset(context, [device](CUcontext) { driver().cuDevicePrimaryCtxRelease(device); });
    transfers_ = std::make_shared<HostTransfers>(context_);
    cudnn_ = std::make_shared<LibraryHandles>(context_, cudnn::create_handle);
    cublaslt_ = std::make_shared<LibraryHandles>(context_, cublaslt::create_handle);
  }

  const SharedContext& context() const { return context_; }

  std::string name() const override {
    std::array<char, 256> text{};
    check(driver().cuDeviceGetName(text.data(), text.size(), device_), "asking for the GPU's name");
    return text.data();
  }

  Target target() const override { return target_; }

  DeviceMemory allocate(std::int64_t bytes) override {
    const Current current(context_);
    // The accelerator may read up to the end of a row's last 16 bytes.
    const std::int64_t size = round_up(bytes + 1, 256);
    const std::int64_t before = held_->fetch_add(size);
    const bool fits = memory_limit_ == 0 || before + size <= memory_limit_;
    CUdeviceptr address = 0;
    const CUresult result = fits ? driver().cuMemAlloc(&address, size) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) *held_ -= size;
    if (!fits)
      failed("{} bytes of GPU memory on top of {} would pass the memory limit of {}", size, before, memory_limit_);
    check(result, fmt::format("allocating {} bytes", bytes));
    return own(std::bit_cast<std::byte*>(address), context_, [held = held_, size](std::byte* memory) {
      driver().cuMemFree(device_pointer(memory));
      *held -= size;
    });
  }

  bool holds(const void* address) const override {
    const Current current(context_);
    int index = -1;
    return driver().cuPointerGetAttribute(&index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device_pointer(address)) ==
               CUDA_SUCCESS &&
           index == index_;
  }

  std::vector<Function> load(const Batch& batch, std::string_view machine_code) override {
    const Current current(context_);
    CUmodule loaded = nullptr;
    check(driver().cuModuleLoadData(&loaded, machine_code.data()), "loading " + batch.front()->name());
    const auto module = own(loaded, context_, driver().cuModuleUnload);
    std::vector<Function> functions;
    for (const Kernel* kernel : batch) {
      const std::string doing = "loading " + kernel->name();
      CUfunction function = nullptr;
      check(driver().cuModuleGetFunction(&function, loaded, function_name(batch, functions.size()).c_str()), doing);
      check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        static_cast<int>(kernel->shared_bytes)),
            doing);
      if (kernel->carveout != Carveout::any) {
        check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                          static_cast<int>(kernel->carveout)),
              doing);
      }
      functions.push_back({std::shared_ptr<void>(module, function)});
    }
    return functions;
  }

  LibraryPlans prepare(const LibraryCall& call, int count) override {
    if (call.scratch_limit < 0) failed("it needs more workspace than the limit allows");
    const Current current(context_);
    return call.library == Library::cudnn ? cudnn::prepare(call, count, cudnn_)
                                          : cublaslt::prepare(call, count, cublaslt_);
  }

  /// Lays out the Arguments struct of device/core.cuh.
  Launch bind(const Kernel& kernel, const Function& function, const Binding& binding) override {
    const Current current(context_);
    const SizeValues constants;
    const SizeValues& value_of = binding.sizes != nullptr ? *binding.sizes : constants;
    const auto address = [&](const Operand& operand) {
      return binding.locate(operand) + value_of(operand.layout.offset) * size_of(operand.layout.element);
    };
    if (const LibraryCall* call = kernel.library.get()) {
      if (!function.plan) failed("{} was refused, and cannot be launched", kernel.name());
      Launch launch = call->finish ? bind(*call->finish, function, binding) : Launch{.function = function};
      launch.kernel = &kernel;
      std::ranges::transform(call->operands(), std::back_inserter(launch.addresses), address);
      return launch;
    }
    Launch launch{&kernel, function, {}, binding.dependent && target_.architecture >= 90};
    launch.blocks = value_of(kernel.blocks);
    launch.arguments.reserve(1024);
    for (const TensorMap& map : kernel.maps)
      append(launch.arguments, encode_tensor_map(map, address(map.tensor), value_of));
    append(launch.arguments, binding.fault);
    append(launch.arguments, binding.counters);
    append(launch.arguments, std::int32_t{binding.backwards});
    append(launch.arguments, std::int32_t{kernel.release == Release::at_once});
    for (const Operand& operand : kernel.pointers) append(launch.arguments, address(operand));
    for (const Size& size : kernel.sizes) append(launch.arguments, given_size(value_of(size)));
    // The struct has room for one size at least.
    launch.arguments.resize(round_up(std::ssize(launch.arguments) + 1, 64));
    return launch;
  }

  void patch(const Recording& recording, std::size_t position, const Launch& launch) override {
    const Current current(context_);
    patch_graph(*static_cast<const RecordedParts*>(recording.handle.get()), position, launch);
  }

  std::unique_ptr<Stream> open_stream() override {
    const Current current(context_);
    return wrap_driver_stream(context_, create_stream(context_), transfers_);
  }

  std::unique_ptr<Stream> borrow_stream(void* handle) override {
    return wrap_driver_stream(context_, {std::shared_ptr<void>(), static_cast<CUstream>(handle)}, transfers_);
  }

  Marker make_marker() override {
    const Current current(context_);
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event");
    return {own(event, context_, driver().cuEventDestroy)};
  }

  void await(const Marker& marker) override {
    const Current current(context_);
    check(driver().cuEventSynchronize(static_cast<CUevent>(marker.handle.get())), "running kernels");
  }

 private:
  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "asking for the GPU's properties");
    return value;
  }

  int index_;
  CUdevice device_;
  std::int64_t memory_limit_;
  /// The bytes allocated. Memory may outlive this object.
  std::shared_ptr<std::atomic<std::int64_t>> held_ = std::make_shared<std::atomic<std::int64_t>>(0);
  Target target_;
  SharedContext context_;
  std::shared_ptr<HostTransfers> transfers_;
  std::shared_ptr<LibraryHandles> cudnn_;
  std::shared_ptr<LibraryHandles> cublaslt_;
};

}  // namespace

std::shared_ptr<Gpu> Gpu::open(int index, std::int64_t memory_limit) {
  check(driver().cuInit(0), "starting");
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "starting");
  if (version / 1000 < 12) failed("the NVIDIA driver supports CUDA {}, and 12 or later is needed", version / 1000);
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  if (index < 0 || index >= count) invalid("there is no GPU {}: this machine has {}", index, count);
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "opening the GPU");
  return std::make_shared<DriverGpu>(index, device, memory_limit);
}

std::shared_ptr<std::byte> allocate_pinned(Gpu& gpu, std::size_t bytes) {
  const SharedContext& context = dynamic_cast<DriverGpu&>(gpu).context();
  const Current current(context);
  return allocate_pinned(context, bytes);
}

}  // namespace inferfuse::cuda
