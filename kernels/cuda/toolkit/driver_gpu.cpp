#include <array>
#include <bit>

#include "kernels/cuda/toolkit/driver.h"

namespace inferfuse::cuda {
namespace {

constexpr int oldest_architecture = 80;

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
  const auto representation = std::as_bytes(std::span(&value, 1));
  bytes.insert(bytes.end(), representation.begin(), representation.end());
}

class DriverGpu final : public Gpu {
 public:
  explicit DriverGpu(CUdevice device) : device_(device) {
    target_.architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    target_.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    target_.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    if (target_.architecture < oldest_architecture) failed("{} is older than Ampere", name());
    CUcontext context = nullptr;
    check(driver().cuDevicePrimaryCtxRetain(&context, device), "creating a context");
    context_.reset(context, [device](CUcontext) { driver().cuDevicePrimaryCtxRelease(device); });
  }

  std::string name() const override {
    std::array<char, 256> text{};
    check(driver().cuDeviceGetName(text.data(), text.size(), device_), "asking for the GPU's name");
    return text.data();
  }

  Target target() const override { return target_; }

  DeviceMemory allocate(std::int64_t bytes) override {
    const Current current(context_);
    CUdeviceptr address = 0;
    // The accelerator may read up to the end of a row's last 16 bytes.
    check(driver().cuMemAlloc(&address, round_up(bytes + 1, 256)), fmt::format("allocating {} bytes", bytes));
    return own(std::bit_cast<std::byte*>(address), context_,
               [](std::byte* memory) { driver().cuMemFree(device_pointer(memory)); });
  }

  Function load(const Kernel& kernel, std::string_view machine_code) override {
    const Current current(context_);
    const std::string doing = "loading " + kernel.name();
    CUmodule loaded = nullptr;
    check(driver().cuModuleLoadData(&loaded, machine_code.data()), doing);
    const auto module = own(loaded, context_, driver().cuModuleUnload);
    CUfunction function = nullptr;
    check(driver().cuModuleGetFunction(&function, loaded, (kernel.family + "_kernel").c_str()), doing);
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(kernel.shared_bytes)),
          doing);
    if (kernel.shared_bytes > 0) {
      // Kernels can only overlap on a multiprocessor that they all want divided the same way.
      check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                        CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
            doing);
    }
    return {std::shared_ptr<void>(module, function)};
  }

  /// Lays out the Arguments struct of device/core.cuh.
  Launch bind(const Kernel& kernel, const Function& function, const Binding& binding) override {
    const Current current(context_);
    const auto address = [&](const Operand& operand) {
      return binding.locate(operand) + operand.layout.offset * size_of(operand.layout.element);
    };
    Launch launch{&kernel, function, {}, binding.dependent && target_.architecture >= 90};
    for (const TensorMap& map : kernel.maps) append(launch.arguments, encode_tensor_map(map, address(map.tensor)));
    append(launch.arguments, binding.fault);
    append(launch.arguments, std::int64_t{binding.backwards});
    for (const Operand& operand : kernel.pointers) append(launch.arguments, address(operand));
    launch.arguments.resize(round_up(std::ssize(launch.arguments), 64));
    return launch;
  }

  std::unique_ptr<Stream> open_stream() override { return open_driver_stream(context_); }

 private:
  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "asking for the GPU's properties");
    return value;
  }

  CUdevice device_;
  Target target_;
  SharedContext context_;
};

}  // namespace

std::shared_ptr<Gpu> Gpu::open(int index) {
  check(driver().cuInit(0), "starting");
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "starting");
  if (version / 1000 < CUDA_VERSION / 1000) {
    failed("the NVIDIA driver supports CUDA {}, and this build needs CUDA {}", version / 1000, CUDA_VERSION / 1000);
  }
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  if (index < 0 || index >= count) invalid("there is no GPU {}: this machine has {}", index, count);
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "opening the GPU");
  return std::make_shared<DriverGpu>(device);
}

}  // namespace inferfuse::cuda
