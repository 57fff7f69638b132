#include "runtime/cuda/device_store.h"

#include "graph/parallel.h"

namespace inferfuse::cuda {
namespace {

std::vector<const Constant*> constants_of(const Kernel& kernel) {
  std::vector<const Constant*> constants;
  constants.reserve(kernel.pointers.size());
  for (const Operand& operand : kernel.pointers) constants.push_back(operand.constant());
  for (const TensorMap& map : kernel.maps) constants.push_back(map.tensor.constant());
  std::erase(constants, nullptr);
  return constants;
}

}  // namespace

DeviceStore::DeviceStore(std::shared_ptr<Gpu> gpu, const DiskCache& cache, Options options)
    : gpu_(std::move(gpu)), compiler_(gpu_->target().architecture, cache), options_(std::move(options)) {}

std::vector<LoadedKernel> DeviceStore::load(std::vector<Kernel> kernels) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(resident_, [](const auto& entry) { return entry.second.expired(); });

  std::map<Digest, std::shared_ptr<void>> needed;
  std::vector<std::function<void()>> jobs;
  const auto need = [&](const Digest& key, auto make) {
    const auto [entry, is_new] = needed.try_emplace(key, resident_[key].lock());
    if (is_new && !entry->second) jobs.emplace_back([&slot = entry->second, make] { slot = make(); });
  };
  for (const Kernel& kernel : kernels) {
    for (const Constant* constant : constants_of(kernel)) {
      need(constant->digest(), [this, constant] {
        const Tensor value = constant->value();
        DeviceMemory memory = gpu_->allocate(std::ssize(value.bytes()));
        gpu_->open_stream()->upload(memory.get(), value.bytes());
        return memory;
      });
    }
    need(compiler_.identify(kernel), [this, &kernel] { return gpu_->load(kernel, compiler_.compile(kernel)).handle; });
  }

  std::mutex progress_mutex;
  std::int64_t done = 0;
  parallel_for(std::ssize(jobs), options_.threads, [&](std::int64_t index) {
    jobs[index]();
    const std::scoped_lock progress_lock(progress_mutex);
    if (options_.progress) options_.progress("compiling", ++done, std::ssize(jobs));
  });
  for (const auto& [key, object] : needed) resident_[key] = object;

  std::vector<LoadedKernel> loaded;
  for (Kernel& kernel : kernels) {
    LoadedKernel& entry = loaded.emplace_back(LoadedKernel{{}, {needed.at(compiler_.identify(kernel))}});
    for (const Constant* constant : constants_of(kernel)) {
      entry.constants[constant->digest()] = std::static_pointer_cast<std::byte>(needed.at(constant->digest()));
    }
    entry.kernel = std::move(kernel);
  }
  return loaded;
}

}  // namespace inferfuse::cuda
