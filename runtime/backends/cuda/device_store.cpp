#include "runtime/backends/cuda/device_store.h"

#include <set>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/support/parallel.h"
#include "kernels/cuda/families/libraries/call.h"
#include "runtime/backends/backend.h"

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

/// What a library has to offer for calls that differ only in their ranks.
struct Suggestions {
  const LibraryCall* call = nullptr;
  int count = 0;
  LibraryPlans plans;
  std::string refusal = "the library has no more suggestions";

  void ask(Gpu& gpu) {
    try {
      plans = gpu.prepare(*call, count);
    } catch (const Error& error) {
      refusal = error.what();
    }
  }

  void give_to(LoadedKernel& loaded) const {
    const int rank = loaded.kernel.library->rank;
    if (rank >= std::ssize(plans)) {
      loaded.refusal = refusal;
      return;
    }
    loaded.function.plan = plans[rank];
    loaded.kernel.workspace_bytes += plans[rank]->scratch_bytes();
  }
};

}  // namespace

DeviceStore::DeviceStore(std::shared_ptr<Gpu> gpu, const DiskCache& cache, Options options,
                         std::optional<KernelArchive> engine)
    : gpu_(std::move(gpu)),
      compiler_(gpu_->target().architecture, cache),
      options_(std::move(options)),
      engine_(std::move(engine)) {}

void DeviceStore::Slot::fill(const std::function<std::shared_ptr<void>()>& make) {
  const std::scoped_lock lock(mutex);
  if (!is_filled) object = make();
  is_filled = true;
}

std::shared_ptr<DeviceStore::Slot> DeviceStore::slot_for(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<Slot>& entry = resident_[key];
  std::shared_ptr<Slot> slot = entry.lock();
  if (!slot) entry = slot = std::make_shared<Slot>();
  return slot;
}

std::vector<LoadedKernel> DeviceStore::load(std::vector<Kernel> kernels) {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(resident_, [](const auto& entry) { return entry.second.expired(); });
  }
  std::map<Digest, std::shared_ptr<Slot>> needed;
  std::vector<std::function<void()>> jobs;
  const auto need = [&](const Digest& key, auto make) {
    const auto [entry, is_new] = needed.try_emplace(key, slot_for(key));
    const bool is_missing = is_new && !entry->second->is_filled;
    if (is_missing) jobs.emplace_back([&slot = *entry->second, make] { slot.fill(make); });
    return is_missing;
  };
  const auto share = [&](const Digest& key) {
    const std::shared_ptr<Slot>& slot = needed.at(key);
    return std::shared_ptr<void>(slot, slot->object.get());
  };
  std::int64_t to_compile = 0;
  std::map<std::string, Suggestions> suggestions;
  for (const Kernel& kernel : kernels) {
    for (const Constant* constant : constants_of(kernel)) {
      need(constant->digest(), [this, constant] {
        const Tensor value = constant->value();
        DeviceMemory memory = gpu_->allocate(std::ssize(value.bytes()));
        gpu_->open_stream()->upload(memory.get(), value.bytes());
        return memory;
      });
    }
    if (const LibraryCall* call = kernel.library.get()) {
      Suggestions& entry = suggestions[call->problem()];
      entry = {call, std::max(entry.count, call->rank + 1)};
    }
    const Kernel* compiled = compiled_part(kernel);
    if (compiled == nullptr) continue;
    const Digest identity = compiler_.identify(*compiled);
    const bool is_missing =
        need(identity, [this, compiled, identity] { return load_code(*compiled, identity).handle; });
    if (is_missing && archived_code(identity) == nullptr) ++to_compile;
  }
  // Each library's first question loads it, which takes long and would hold up the threads that ask others.
  std::set<Library> asked;
  for (auto& entry : suggestions) {
    const bool is_first = asked.insert(entry.second.call->library).second;
    jobs.emplace(is_first ? jobs.begin() : jobs.end(), [this, &entry] { entry.second.ask(*gpu_); });
  }
  if (engine_ && to_compile > 0) {
    const std::string reason = engine_->gpu == gpu_->name() ? "for other shapes or options, or by another release"
                               : engine_->gpu.empty()       ? "without a GPU"
                                                            : "for another GPU (" + engine_->gpu + ')';
    log(options_, LogLevel::warning,
        fmt::format("the engine was built {}; kernels to compile: {}", reason, to_compile));
  }

  std::mutex progress_mutex;
  std::int64_t done = 0;
  parallel_for(std::ssize(jobs), options_.threads, [&](std::int64_t index) {
    checkpoint();
    jobs[index]();
    const std::scoped_lock progress_lock(progress_mutex);
    if (options_.progress) options_.progress(to_compile > 0 ? "compiling" : "loading", ++done, std::ssize(jobs));
  });

  std::vector<LoadedKernel> loaded;
  for (Kernel& kernel : kernels) {
    LoadedKernel& entry = loaded.emplace_back();
    if (const Kernel* compiled = compiled_part(kernel)) entry.function.handle = share(compiler_.identify(*compiled));
    for (const Constant* constant : constants_of(kernel)) {
      entry.constants[constant->digest()] = std::static_pointer_cast<std::byte>(share(constant->digest()));
    }
    entry.kernel = std::move(kernel);
    if (entry.kernel.library) suggestions.at(entry.kernel.library->problem()).give_to(entry);
  }
  return loaded;
}

std::map<std::string, std::string> DeviceStore::machine_code(const std::vector<const Kernel*>& kernels) const {
  std::map<std::string, std::string> code;
  std::vector<std::pair<const Kernel*, std::string*>> missing;
  std::vector<const Kernel*> compiled;
  for (const Kernel* kernel : kernels) {
    compiled.push_back(compiled_part(*kernel));
    if (kernel->library && kernel->library->stand_in) compiled.push_back(&*kernel->library->stand_in);
  }
  std::erase(compiled, nullptr);
  for (const Kernel* kernel : compiled) {
    const Digest identity = compiler_.identify(*kernel);
    const std::string* archived = archived_code(identity);
    const auto [entry, is_new] = code.try_emplace(identity.hex(), archived != nullptr ? *archived : "");
    if (is_new && archived == nullptr) missing.emplace_back(kernel, &entry->second);
  }
  parallel_for(std::ssize(missing), options_.threads,
               [&](std::int64_t i) { *missing[i].second = compiler_.compile(*missing[i].first); });
  return code;
}

const std::string* DeviceStore::archived_code(const Digest& identity) const {
  if (!engine_) return nullptr;
  const auto found = engine_->code.find(identity.hex());
  return found != engine_->code.end() ? &found->second : nullptr;
}

Function DeviceStore::load_code(const Kernel& kernel, const Digest& identity) const {
  if (const std::string* code = archived_code(identity)) {
    try {
      return gpu_->load(kernel, *code);
    } catch (const Error& error) {
      // A driver refuses the code of a later major version of CUDA.
      log(options_, LogLevel::warning, fmt::format("compiling a kernel of the engine again, because {}", error.what()));
    }
  }
  return gpu_->load(kernel, compiler_.compile(kernel));
}

}  // namespace inferfuse::cuda
