#include "tests/runtime/gpu_harness.h"

#include <algorithm>
#include <cstdlib>

#include "graph/optimise.h"
#include "graph/parallel.h"
#include "kernels/cuda/nvrtc.h"
#include "runtime/cuda/arena.h"
#include "runtime/cuda/placement.h"

namespace inferfuse::cuda {
namespace {

constexpr std::byte poison{0xff};
constexpr std::int64_t guard_bytes = 256;

std::string why_not(const std::function<void()>& attempt) {
  try {
    attempt();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<Kernel> spread(const Task& task, const Target& target, std::size_t most,
                           const decltype(Trial::is_intended)& is_intended = {}) {
  if (task.runs_on_host()) return {};
  std::vector<Kernel> all = task.candidates(target);
  const auto is_other = [&](const Kernel& kernel) { return !is_intended(task, kernel); };
  if (is_intended && !std::ranges::all_of(all, is_other)) std::erase_if(all, is_other);
  const std::size_t count = std::min(most, all.size());
  std::vector<Kernel> some(count);
  for (std::size_t i = 0; i < count; ++i) some[i] = all[i * all.size() / count];
  return some;
}

/// A trial's schedule, with `kernels[task]` for each task that has one, in poisoned memory.
class Bench {
 public:
  Bench(const Trial& trial, std::vector<const LoadedKernel*> kernels, Gpu& gpu)
      : trial_(trial), kernels_(std::move(kernels)), gpu_(gpu), stream_(gpu.open_stream()), schedule_(trial.schedule) {
    std::vector<std::int64_t> workspaces;
    workspaces.reserve(kernels_.size());
    for (const LoadedKernel* loaded : kernels_)
      workspaces.push_back(loaded != nullptr ? loaded->kernel.workspace_bytes : 0);
    schedule_.reserve_workspaces(workspaces);
    arena_.emplace(schedule_, upload(std::vector(Arena::bytes_for(schedule_), poison)), gpu, *stream_);
    // Inputs and outputs get allocations of their own, so that a sanitizer can tell when a kernel leaves one.
    for (std::size_t i = 0; i < trial.inputs.size(); ++i) {
      const Operand& input = schedule_.inputs[i];
      arena_->move(std::get<BufferId>(input.memory), upload(amid_poison(trial.inputs[i], input.layout)));
    }
  }

  testing::AssertionResult run_twice(bool backwards) {
    std::vector<Tensor> first;
    for (int round = 0; round < 2; ++round) {
      std::vector<std::pair<const std::byte*, Layout>> written;
      for (const Operand& output : schedule_.outputs) {
        if (!has_own_buffer(output)) continue;
        std::byte* memory = upload(poison_for(output.layout));
        arena_->move(std::get<BufferId>(output.memory), memory);
        written.emplace_back(memory, output.layout);
      }
      const std::vector<Tensor> outputs = run(backwards);
      testing::AssertionResult result =
          round == 0 ? all_close(outputs, trial_.expected, trial_.tolerance, trial_.least_magnitude)
                     : all_close(outputs, first, 0);
      if (!result) return result << (round == 0 ? "" : ", as it was in the first run");
      for (const auto& [memory, layout] : written) {
        std::vector<std::byte> buffer = poison_for(layout);
        stream_->download(buffer, memory);
        if (testing::AssertionResult intact = has_its_poison(buffer, layout); !intact) return intact;
      }
      first = outputs;
    }
    return testing::AssertionSuccess();
  }

 private:
  std::byte* upload(const std::vector<std::byte>& bytes) {
    std::byte* memory = memories_.emplace_back(gpu_.allocate(std::ssize(bytes))).get();
    stream_->upload(memory, bytes);
    return memory;
  }

  /// An output may also be a constant or an input.
  bool has_own_buffer(const Operand& output) const {
    const auto is_same = [&](const Operand& input) {
      return std::get<BufferId>(input.memory) == std::get<BufferId>(output.memory);
    };
    return output.constant() == nullptr && std::ranges::none_of(schedule_.inputs, is_same);
  }

  std::vector<Tensor> run(bool backwards) {
    std::vector<Launch> launches;
    std::vector<Recording> recordings;
    const auto flush = [&] {
      stream_->replay(recordings.emplace_back(stream_->record(launches)));
      launches.clear();
    };
    for (std::size_t task = 0; task < kernels_.size(); ++task) {
      if (kernels_[task] != nullptr) {
        launches.push_back(arena_->bind(*kernels_[task], task + (backwards ? 1 : 0)));
      } else {
        flush();
        arena_->run_on_host(schedule_.tasks[task]);
      }
    }
    flush();
    return arena_->end_run();
  }

  const Trial& trial_;
  std::vector<const LoadedKernel*> kernels_;
  Gpu& gpu_;
  std::unique_ptr<Stream> stream_;
  Schedule schedule_;
  std::vector<DeviceMemory> memories_;
  std::optional<Arena> arena_;
};

}  // namespace

bool Trial::reaches_intended_kernel() const {
  return !is_intended || std::ranges::any_of(schedule.tasks, [&](const Task& task) {
    const std::vector<Kernel> first = spread(task, target, 1, is_intended);
    return !first.empty() && is_intended(task, first[0]);
  });
}

std::vector<std::byte> poison_for(const Layout& layout) {
  std::vector<std::byte> buffer(reach_of(layout) * size_of(layout.element) + guard_bytes);
  std::ranges::fill(buffer, poison);
  return buffer;
}

std::vector<std::byte> amid_poison(const Tensor& tensor, const Layout& layout) {
  std::vector<std::byte> buffer = poison_for(layout);
  const Tensor stored = tensor.cast(layout.element);
  copy_elements(stored.bytes().data(), Layout::dense(type_of(stored)), buffer.data(), layout);
  return buffer;
}

testing::AssertionResult has_its_poison(const std::vector<std::byte>& buffer, const Layout& layout) {
  const std::vector<std::byte> intact = amid_poison(gather_elements(buffer.data(), layout), layout);
  if (buffer == intact) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "byte " << std::ranges::mismatch(buffer, intact).in1 - buffer.begin()
                                     << " was written, and is not in " << to_string(layout.shape) << " with strides "
                                     << to_string(layout.strides) << " from " << layout.offset;
}

Target hopper(DataType narrow) { return {.narrow = narrow}; }

Schedule plan(Graph& graph, const Target& target, bool fuse) {
  optimise(graph, {fuse, [&](const Graph& body) { return choose_family(body, target).family != nullptr; }});
  return make_schedule(graph, target);
}

std::vector<std::string> families(const Schedule& schedule) {
  std::vector<std::string> names;
  names.reserve(schedule.tasks.size());
  for (const Task& task : schedule.tasks) {
    names.emplace_back(task.runs_on_host() ? "host" : task.operation == "copy" ? "copy" : task.choice.family->name);
  }
  return names;
}

std::size_t setting(const char* variable, std::size_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoul(text) : otherwise;
}

std::string why_no_gpu() {
  return why_not([] {
    Gpu::open(0);
    nvrtc::version();
  });
}

std::string why_no_compiler() {
  return why_not([] { nvrtc::version(); });
}

void expect_compiles(const Schedule& schedule, const Target& target, std::size_t most) {
  const Compiler compiler(target.architecture, DiskCache::standard());
  std::vector<Kernel> kernels;
  for (const Task& task : schedule.tasks) std::ranges::move(spread(task, target, most), std::back_inserter(kernels));
  parallel_for(std::ssize(kernels), 0, [&](std::int64_t i) {
    EXPECT_EQ(why_not([&] { EXPECT_TRUE(compiler.compile(kernels[i]).starts_with("\177ELF")); }), "")
        << kernels[i].source;
  });
}

void expect_right_on_gpu(const std::vector<Trial>& trials, std::size_t most) {
  DeviceStore store(Gpu::open(0), DiskCache::standard(), {});
  std::vector<Kernel> all;
  std::vector<std::size_t> counts;
  for (const Trial& trial : trials) {
    EXPECT_TRUE(trial.reaches_intended_kernel()) << trial.name;
    for (const Task& task : trial.schedule.tasks) {
      const std::vector<Kernel> some = spread(task, trial.target, most, trial.is_intended);
      all.insert(all.end(), some.begin(), some.end());
      counts.push_back(some.size());
    }
  }
  const std::vector<LoadedKernel> loaded = store.load(std::move(all));

  std::span<const LoadedKernel> rest = loaded;
  auto count = counts.begin();
  for (const Trial& trial : trials) {
    std::vector<std::span<const LoadedKernel>> candidates;
    std::size_t rounds = 1;
    while (candidates.size() < trial.schedule.tasks.size()) {
      rounds = std::max(rounds, *count);
      candidates.push_back(rest.first(*count));
      rest = rest.subspan(*count++);
    }
    for (std::size_t round = 0; round < rounds; ++round) {
      std::vector<const LoadedKernel*> kernels;
      std::string description = trial.name;
      for (const std::span<const LoadedKernel> list : candidates) {
        kernels.push_back(list.empty() ? nullptr : &list[round % list.size()]);
        description += "; " + (list.empty() ? "host" : kernels.back()->kernel.name());
      }
      // After a fault, CUDA refuses all further work.
      const auto attempt = [&] {
        EXPECT_TRUE(Bench(trial, kernels, store.gpu()).run_twice(round % 2 == 1)) << description;
      };
      ASSERT_EQ(why_not(attempt), "") << description;
    }
  }
}

}  // namespace inferfuse::cuda
