#include "tests/runtime/gpu_harness.h"

#include <algorithm>

#include "graph/optimise.h"
#include "graph/parallel.h"
#include "kernels/cuda/nvrtc.h"
#include "runtime/cuda/arena.h"

namespace inferfuse::cuda {
namespace {

std::string why_not(const std::function<void()>& attempt) {
  try {
    attempt();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<Kernel> spread(const Task& task, const Target& target, std::size_t most) {
  if (task.runs_on_host()) return {};
  const std::vector<Kernel> all = task.candidates(target);
  const std::size_t count = std::min(most, all.size());
  std::vector<Kernel> some(count);
  for (std::size_t i = 0; i < count; ++i) some[i] = all[i * all.size() / count];
  return some;
}

/// Runs the trial once, with `kernels[task]` for each task that has one.
testing::AssertionResult run(const Trial& trial, const std::vector<const LoadedKernel*>& kernels, bool backwards,
                             Gpu& gpu) {
  const std::unique_ptr<Stream> stream = gpu.open_stream();
  Schedule schedule = trial.schedule;
  std::vector<std::int64_t> workspaces(kernels.size());
  for (std::size_t task = 0; task < kernels.size(); ++task) {
    if (kernels[task] != nullptr) workspaces[task] = kernels[task]->kernel.workspace_bytes;
  }
  schedule.reserve_workspaces(workspaces);
  // All ones is a NaN in every floating type.
  const std::vector poison(Arena::bytes_for(schedule), std::byte{0xff});
  const DeviceMemory memory = gpu.allocate(std::ssize(poison));
  stream->upload(memory.get(), poison);
  const Arena arena(schedule, memory.get(), gpu, *stream);
  arena.begin_run(trial.inputs);

  std::vector<Launch> launches;
  std::vector<Recording> recordings;
  const auto flush = [&] {
    stream->replay(recordings.emplace_back(stream->record(launches)));
    launches.clear();
  };
  for (std::size_t task = 0; task < kernels.size(); ++task) {
    if (kernels[task] != nullptr) {
      launches.push_back(arena.bind(*kernels[task], task + (backwards ? 1 : 0)));
    } else {
      flush();
      arena.run_on_host(trial.schedule.tasks[task]);
    }
  }
  flush();
  return all_close(arena.end_run(), trial.expected, trial.tolerance);
}

}  // namespace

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
    for (const Task& task : trial.schedule.tasks) {
      const std::vector<Kernel> some = spread(task, trial.target, most);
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
      ASSERT_EQ(why_not([&] { EXPECT_TRUE(run(trial, kernels, round % 2 == 1, store.gpu())) << description; }), "")
          << description;
    }
  }
}

}  // namespace inferfuse::cuda
