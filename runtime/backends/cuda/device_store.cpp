#include "runtime/backends/cuda/device_store.h"

#include <algorithm>
#include <ctime>
#include <limits>
#include <set>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/support/parallel.h"
#include "kernels/cuda/families/libraries/call.h"
#include "runtime/backends/backend.h"

namespace inferfuse::cuda {
namespace {

/// In the process's processor time.
using Deadline = std::clock_t;
constexpr Deadline never = std::numeric_limits<Deadline>::max();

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

/// The work of one call: what it needs is noted, then all that is missing is made in parallel.
class DeviceStore::Loading {
 public:
  explicit Loading(DeviceStore& store) : store_(store) {
    const std::scoped_lock lock(store.mutex_);
    std::erase_if(store.resident_, [](const auto& entry) { return entry.second.expired(); });
  }

  void need(const Constant& constant) {
    need(constant.digest(), [&gpu = *store_.gpu_, &constant] {
      const Tensor value = constant.value();
      DeviceMemory memory = gpu.allocate(std::ssize(value.bytes()));
      gpu.open_stream()->upload(memory.get(), value.bytes());
      return memory;
    });
  }

  void need_code(std::span<const Kernel> kernels, const OnTrial& on_trial) {
    constexpr int not_on_trial = -1;
    std::multimap<int, const Kernel*> by_rank;
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      if (const Kernel* compiled = compiled_part(kernels[i]))
        by_rank.emplace(on_trial.ranks.contains(i) ? on_trial.ranks.at(i) : not_on_trial, compiled);
    }
    std::set<Digest> seen;
    std::vector<const Kernel*> to_batch;
    std::map<const Kernel*, int> ranks;
    for (const auto& [rank, kernel] : by_rank) {
      const Digest identity = store_.compiler_.identify(*kernel);
      if (!seen.insert(identity).second) continue;
      ranks[kernel] = rank;
      if (rank != not_on_trial && store_.archived_code(identity) == nullptr) {
        to_batch.push_back(kernel);
      } else {
        need(Batch{kernel});
      }
    }
    std::vector<Batch> batches = make_batches(to_batch, thread_count(store_.options_.threads));
    const auto best_rank = [&](const Batch& batch) { return ranks.at(batch.front()); };
    std::ranges::stable_sort(batches, {}, best_rank);
    const Deadline deadline = std::clock() + on_trial.seconds * CLOCKS_PER_SEC;
    for (const Batch& batch : batches) need(batch, best_rank(batch) > 0 ? deadline : never);
  }

  /// No kernel may be in two batches. Nothing begins after the deadline.
  void need(const Batch& batch, Deadline deadline = never) {
    Kernel whole = joined(batch);
    const Digest identity = store_.compiler_.identify(whole);
    for (std::size_t position = 0; position < batch.size(); ++position)
      places_[store_.compiler_.identify(*batch[position])] = {identity, position};
    const bool is_missing = need(
        identity,
        [&store = store_, batch, whole = std::move(whole), identity] {
          return std::make_shared<std::vector<Function>>(store.load_code(batch, whole, identity));
        },
        deadline);
    if (is_missing && store_.archived_code(identity) == nullptr) to_compile_ += std::ssize(batch);
  }

  void add(std::function<void()> job, bool is_urgent) {
    jobs_.insert(is_urgent ? jobs_.begin() : jobs_.end(), std::move(job));
  }

  std::int64_t to_compile() const { return to_compile_; }

  void run() {
    const Options& options = store_.options_;
    std::mutex progress_mutex;
    std::int64_t done = 0;
    parallel_for(std::ssize(jobs_), options.threads, [&](std::int64_t index) {
      checkpoint();
      jobs_[index]();
      const std::scoped_lock progress_lock(progress_mutex);
      if (options.progress) options.progress(to_compile_ > 0 ? "compiling" : "loading", ++done, std::ssize(jobs_));
    });
    // Once and for all, since another thread may yet fill one in.
    if (std::erase_if(needed_, [](const auto& entry) { return !entry.second->is_filled; }) > 0)
      log(options, LogLevel::info,
          "tuning leaves out its least promising kernels, which would take too long to compile");
  }

  DeviceMemory memory_of(const Constant& constant) const {
    const std::shared_ptr<Slot>& slot = needed_.at(constant.digest());
    return {slot, static_cast<std::byte*>(slot->object.get())};
  }

  /// Null if its deadline came first.
  std::shared_ptr<void> handle_of(const Kernel& kernel) const {
    const auto& [batch, position] = places_.at(store_.compiler_.identify(kernel));
    if (!needed_.contains(batch)) return nullptr;
    const std::shared_ptr<Slot>& slot = needed_.at(batch);
    return {slot, static_cast<std::vector<Function>*>(slot->object.get())->at(position).handle.get()};
  }

 private:
  /// Returns whether that has added a job.
  bool need(const Digest& key, std::function<std::shared_ptr<void>()> make, Deadline deadline = never) {
    const auto [entry, is_new] = needed_.try_emplace(key, store_.slot_for(key));
    if (!is_new || entry->second->is_filled) return false;
    jobs_.emplace_back([&slot = *entry->second, make = std::move(make), deadline] {
      if (std::clock() < deadline) slot.fill(make);
    });
    return true;
  }

  DeviceStore& store_;
  std::map<Digest, std::shared_ptr<Slot>> needed_;
  /// By a kernel's identity, that of its batch and its position there.
  std::map<Digest, std::pair<Digest, std::size_t>> places_;
  std::vector<std::function<void()>> jobs_;
  std::int64_t to_compile_ = 0;
};

std::vector<LoadedKernel> DeviceStore::load(std::vector<Kernel> kernels, const OnTrial& on_trial) {
  Loading loading(*this);
  loading.need_code(kernels, on_trial);
  std::map<std::string, Suggestions> suggestions;
  for (const Kernel& kernel : kernels) {
    for (const Constant* constant : constants_of(kernel)) loading.need(*constant);
    if (const LibraryCall* call = kernel.library.get()) {
      Suggestions& entry = suggestions[call->problem()];
      entry = {call, std::max(entry.count, call->rank + 1)};
    }
  }
  // Each library's first question loads it, which takes long and would hold up the threads that ask others.
  std::set<Library> asked;
  for (auto& entry : suggestions)
    loading.add([this, &entry] { entry.second.ask(*gpu_); }, asked.insert(entry.second.call->library).second);
  if (engine_ && loading.to_compile() > 0) {
    const std::string reason = engine_->gpu == gpu_->name() ? "for other shapes or options, or by another release"
                               : engine_->gpu.empty()       ? "without a GPU"
                                                            : "for another GPU (" + engine_->gpu + ')';
    log(options_, LogLevel::warning,
        fmt::format("the engine was built {}; kernels to compile: {}", reason, loading.to_compile()));
  }
  loading.run();

  std::vector<LoadedKernel> loaded;
  for (Kernel& kernel : kernels) {
    LoadedKernel& entry = loaded.emplace_back();
    if (const Kernel* compiled = compiled_part(kernel)) {
      entry.function.handle = loading.handle_of(*compiled);
      if (!entry.function.handle) entry.refusal = "there was no time to compile it";
    }
    for (const Constant* constant : constants_of(kernel))
      entry.constants[constant->digest()] = loading.memory_of(*constant);
    entry.kernel = std::move(kernel);
    if (entry.kernel.library) suggestions.at(entry.kernel.library->problem()).give_to(entry);
  }
  return loaded;
}

void DeviceStore::end_trial(std::span<LoadedKernel* const> winners) {
  Loading loading(*this);
  for (const LoadedKernel* winner : winners) {
    if (const Kernel* compiled = compiled_part(winner->kernel)) loading.need(Batch{compiled});
  }
  loading.run();
  for (LoadedKernel* winner : winners) {
    if (const Kernel* compiled = compiled_part(winner->kernel)) winner->function.handle = loading.handle_of(*compiled);
  }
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

std::vector<Function> DeviceStore::load_code(const Batch& batch, const Kernel& whole, const Digest& identity) const {
  if (const std::string* code = archived_code(identity)) {
    try {
      return gpu_->load(batch, *code);
    } catch (const Error& error) {
      // A driver refuses the code of a later major version of CUDA.
      log(options_, LogLevel::warning, fmt::format("compiling a kernel of the engine again, because {}", error.what()));
    }
  }
  return gpu_->load(batch, compiler_.compile(whole));
}

}  // namespace inferfuse::cuda
