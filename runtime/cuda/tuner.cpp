#include "runtime/cuda/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "runtime/cuda/arena.h"
#include "runtime/cuda/compare.h"

namespace inferfuse::cuda {
namespace {

/// Launches in a row, so that the time of one does not drown in that of starting a graph.
constexpr int chain_length = 8;
/// How many of a group's fastest are tried in context, if they are no more than so much slower alone.
constexpr std::size_t max_finalists = 10;
constexpr double finalist_margin = 1.5;
constexpr std::chrono::seconds time_in_context(8);

/// Tasks that have the same candidates, and so get the same choice.
struct Group {
  Digest key;
  std::vector<std::size_t> tasks;
  /// Numbers of candidates, the current choice first.
  std::vector<std::size_t> ranking;
};

class Tuner {
 public:
  /// `candidates` has a list for each task.
  Tuner(const Schedule& schedule, const std::vector<std::vector<LoadedKernel>>& candidates, Tensors samples,
        const TuningTools& tools)
      : schedule_(schedule),
        candidates_(candidates),
        options_(tools.options),
        stream_(tools.store.gpu().open_stream()),
        memory_(tools.store.gpu().allocate(Arena::bytes_for(schedule))),
        arena_(schedule, memory_.get(), tools.store.gpu(), *stream_),
        launches_(candidates.size()) {
    for (std::size_t task = 0; task < candidates.size(); ++task) {
      if (!candidates[task].empty()) launches_[task] = arena_.bind(candidates[task][0], task);
    }
    // Real values matter: a GPU draws less power, and so runs faster, on zeros.
    arena_.begin_run(samples);
  }

  void tune(std::vector<Group>& groups) {
    const std::int64_t total = std::ssize(groups) * max_finalists;
    std::int64_t done = 0;
    const auto advance = [&] {
      if (options_.progress) options_.progress("tuning", ++done, total);
    };
    stream_->replay(record_all());
    for (Group& group : groups) {
      rank_alone(group);
      adopt(group, group.ranking[0]);
      advance();
    }
    // Every group's runner-up gets its turn before any third, so that running out of time costs little.
    const auto deadline = std::chrono::steady_clock::now() + time_in_context;
    Recording best = record_all();
    for (std::size_t place = 1; place < max_finalists; ++place) {
      for (Group& group : groups) {
        if (place < group.ranking.size() && std::chrono::steady_clock::now() < deadline) challenge(group, place, best);
        advance();
      }
    }
  }

 private:
  void rank_alone(Group& group) {
    const std::size_t task = group.tasks[0];
    std::vector<double> times;
    for (const LoadedKernel& candidate : candidates_[task]) {
      const std::array directions{arena_.bind(candidate, 0), arena_.bind(candidate, 1)};
      std::vector<Launch> chain(chain_length);
      for (int i = 0; i < chain_length; ++i) chain[i] = directions.at(i % 2);
      const Recording recording = stream_->record(chain);
      times.push_back(std::ranges::min(stream_->time(4, [&](int) { stream_->replay(recording); })) / chain_length);
      group.ranking.push_back(group.ranking.size());
      log(options_, LogLevel::debug,
          fmt::format("task {} ({} to {}): {:.2f} us alone for {}", task, schedule_.tasks[task].operation,
                      to_string(schedule_.tasks[task].outputs[0].layout.shape), times.back() * 1000,
                      candidate.kernel.name()));
    }
    std::ranges::stable_sort(group.ranking, {}, [&](std::size_t index) { return times[index]; });
    const double limit = times[group.ranking[0]] * finalist_margin;
    std::erase_if(group.ranking, [&](std::size_t index) { return times[index] > limit; });
  }

  /// Times the whole schedule with the group's candidate at `place` against `best`, and keeps the faster.
  void challenge(Group& group, std::size_t place, Recording& best) {
    adopt(group, group.ranking[place]);
    const Recording challenger = record_all();
    // Most challengers lose clearly, so only winners are timed twice.
    const auto gain = [&](int pairs) {
      return median_difference(*stream_, pairs, [&] { stream_->replay(best); }, [&] { stream_->replay(challenger); });
    };
    double gained = gain(5);
    if (gained > 0) gained = gain(11);
    log(options_, LogLevel::debug,
        fmt::format("task {}: {:+.2f} us in context for {}", group.tasks[0], -gained * 1000,
                    candidates_[group.tasks[0]][group.ranking[place]].kernel.name()));
    if (gained > 0) {
      std::swap(group.ranking[0], group.ranking[place]);
      best = challenger;
    }
    adopt(group, group.ranking[0]);
  }

  void adopt(const Group& group, std::size_t candidate) {
    for (const std::size_t task : group.tasks) launches_[task] = arena_.bind(candidates_[task][candidate], task);
  }

  /// Host tasks are left out. Kernels are safe on whatever data that leaves them.
  Recording record_all() {
    std::vector<Launch> launches = launches_;
    std::erase_if(launches, [](const Launch& launch) { return launch.kernel == nullptr; });
    return stream_->record(launches);
  }

  const Schedule& schedule_;
  const std::vector<std::vector<LoadedKernel>>& candidates_;
  const Options& options_;
  std::unique_ptr<Stream> stream_;
  DeviceMemory memory_;
  Arena arena_;
  std::vector<Launch> launches_;
};

/// The name of the kernel that was chosen from the candidates that `key` stands for; empty if none was.
std::string earlier_choice(const Digest& key, const TuningTools& tools) {
  const std::string text = key.hex();
  if (tools.choices.contains(text)) return tools.choices.at(text);
  const std::optional<KernelArchive>& engine = tools.store.engine();
  if (engine && engine->choices.contains(text)) return engine->choices.at(text);
  return tools.options.tune ? tools.cache.find(key).value_or("") : "";
}

/// Narrows each task's candidates to one where nothing needs timing, and returns the groups that are left open.
std::vector<Group> settle_known(std::vector<std::vector<Kernel>>& candidates, const TuningTools& tools) {
  std::vector<Group> open;
  const Digest gpu = Digest{}.then(tools.store.gpu().name());
  for (std::size_t task = 0; task < candidates.size(); ++task) {
    std::vector<Kernel>& kernels = candidates[task];
    if (kernels.size() <= 1) continue;
    Digest key = gpu;
    for (const Kernel& kernel : kernels) key = key.then(tools.store.compiler().identify(kernel));
    auto known = std::ranges::find(kernels, earlier_choice(key, tools), &Kernel::name);
    if (known == kernels.end() && !tools.options.tune) known = kernels.begin();
    if (known != kernels.end()) {
      tools.choices[key.hex()] = known->name();
      kernels = {*known};
    } else if (const auto group = std::ranges::find(open, key, &Group::key); group != open.end()) {
      group->tasks.push_back(task);
    } else {
      open.push_back({key, {task}});
    }
  }
  return open;
}

/// Loads all lists in one go, which keeps every core busy.
std::vector<std::vector<LoadedKernel>> load_all(const std::vector<std::vector<Kernel>>& lists, DeviceStore& store) {
  std::vector<Kernel> all;
  for (const std::vector<Kernel>& list : lists) all.insert(all.end(), list.begin(), list.end());
  std::vector<LoadedKernel> loaded = store.load(std::move(all));
  std::vector<std::vector<LoadedKernel>> result;
  auto next = std::make_move_iterator(loaded.begin());
  for (const std::vector<Kernel>& list : lists) {
    result.emplace_back(next, next + std::ssize(list));
    next += std::ssize(list);
  }
  return result;
}

/// Makes room for any kernel of each task's list.
void reserve_workspaces(Schedule& schedule, const std::vector<std::vector<LoadedKernel>>& lists) {
  std::vector<std::int64_t> bytes(lists.size());
  for (std::size_t task = 0; task < lists.size(); ++task) {
    for (const LoadedKernel& loaded : lists[task]) bytes[task] = std::max(bytes[task], loaded.kernel.workspace_bytes);
  }
  schedule.reserve_workspaces(bytes);
}

}  // namespace

ChosenKernels choose_kernels(Schedule& schedule, Tensors samples, const TuningTools& tools) {
  std::vector<std::vector<Kernel>> candidates;
  candidates.reserve(schedule.tasks.size());
  for (const Task& task : schedule.tasks)
    candidates.push_back(task.runs_on_host() ? std::vector<Kernel>{} : task.candidates(tools.target));
  std::vector<Group> groups = settle_known(candidates, tools);
  std::vector<std::vector<LoadedKernel>> loaded = load_all(candidates, tools.store);

  if (!groups.empty()) {
    reserve_workspaces(schedule, loaded);
    Tuner(schedule, loaded, samples, tools).tune(groups);
  }
  for (const Group& group : groups) {
    for (const std::size_t task : group.tasks) std::swap(loaded[task][0], loaded[task][group.ranking[0]]);
    const std::string winner = loaded[group.tasks[0]][0].kernel.name();
    tools.cache.store(group.key, winner);
    tools.choices[group.key.hex()] = winner;
  }
  for (std::vector<LoadedKernel>& list : loaded) list.resize(std::min<std::size_t>(list.size(), 1));
  reserve_workspaces(schedule, loaded);
  ChosenKernels chosen(loaded.size());
  for (std::size_t task = 0; task < loaded.size(); ++task) {
    if (!loaded[task].empty()) chosen[task] = std::move(loaded[task][0]);
  }
  return chosen;
}

}  // namespace inferfuse::cuda
