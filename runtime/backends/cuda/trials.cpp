#include "runtime/backends/cuda/trials.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "graph/support/checkpoint.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "runtime/backends/cuda/answers.h"
#include "runtime/backends/cuda/arena.h"
#include "runtime/backends/cuda/compare.h"

namespace inferfuse::cuda {
namespace {

/// Launches in a row, so that the time of one does not drown in that of starting a graph.
constexpr int chain_length = 8;
/// How many of a group's fastest are tried in context, if they are no more than so much slower alone.
constexpr std::size_t max_finalists = 10;
constexpr double finalist_margin = 1.5;
constexpr std::chrono::seconds time_in_context(5);
/// For each of the two passes over the releases.
constexpr std::chrono::seconds time_for_releases(1);
/// The shares of the whole schedule's time that a library's kernel must save, for it makes each later start wait for
/// that library, and that streams must save, for they take more memory.
constexpr double library_margin = 0.02;
constexpr double streams_margin = 0.01;
/// When kernels release each other moves a launch by a microsecond at most. So that is only tried where the mean launch
/// takes under this many milliseconds, and a gain under this share of the whole counts as noise.
constexpr double brief_launch = 0.03;
constexpr double release_margin = 0.001;

double least_milliseconds(Stream& stream, const Recording& recording) {
  return std::ranges::min(stream.time(4, [&](int) { stream.replay(recording); }));
}

/// Keeps what a task's outputs will overwrite, which may be one of its inputs.
class Backup {
 public:
  Backup(const Task& task, const Arena& arena, Gpu& gpu, Stream& stream) : stream_(stream) {
    for (const Operand& output : task.outputs) {
      const Layout layout = arena.sizes()(output.layout);
      std::int64_t elements = 1;
      for (std::int64_t axis = 0; axis < layout.rank(); ++axis)
        elements += (layout.shape[axis] - 1) * layout.strides[axis];
      const std::int64_t bytes = elements * size_of(layout.element);
      const Part& part = parts_.emplace_back(Part{arena.address_of(output), gpu.allocate(bytes), bytes});
      stream.copy(part.copy.get(), part.place, bytes);
    }
  }

  void restore() const {
    for (const Part& part : parts_) stream_.copy(part.place, part.copy.get(), part.bytes);
  }

 private:
  struct Part {
    std::byte* place;
    DeviceMemory copy;
    std::int64_t bytes;
  };

  Stream& stream_;
  std::vector<Part> parts_;
};

class Trials {
 public:
  Trials(const Schedule& schedule, std::vector<std::vector<LoadedKernel>>& candidates, Tensors samples,
         const SizeValues& sizes, const TuningTools& tools)
      : schedule_(schedule),
        candidates_(candidates),
        tools_(tools),
        stream_(tools.store.gpu().open_stream()),
        memory_(tools.store.gpu().allocate(Arena::bytes_for(schedule, sizes))),
        arena_(schedule, memory_.get(), tools.store.gpu(), *stream_, nullptr, sizes),
        launches_(candidates.size()) {
    for (std::size_t task = 0; task < candidates.size(); ++task) {
      if (!candidates[task].empty()) launches_[task] = arena_.bind(candidates[task][0], task);
    }
    // Real values matter: a GPU draws less power, and so runs faster, on zeros.
    arena_.begin_run(samples);
  }

  /// Walks through the schedule, so that each group's first task finds its real inputs in the arena.
  void check(std::vector<Group>& groups) {
    for (std::size_t task = 0; task < launches_.size(); ++task) {
      const auto group = std::ranges::find(groups, task, [](const Group& entry) { return entry.tasks[0]; });
      if (group != groups.end()) check_answers(*group);
      if (launches_[task].kernel != nullptr) stream_->launch(launches_[task]);
    }
  }

  void rank(std::vector<Group>& groups) {
    const std::int64_t total = std::ssize(groups) * max_finalists;
    std::int64_t done = 0;
    const auto advance = [&] {
      checkpoint();
      if (tools_.options.progress) tools_.options.progress("tuning", ++done, total);
    };
    for (Group& group : groups) {
      rank_alone(group);
      adopt(group);
      advance();
    }
    Recording best = record_all();
    const double whole = least_milliseconds(*stream_, best);
    const double handicap = library_margin * whole;
    const bool releases_matter =
        tools_.target.architecture >= 90 && whole < brief_launch * static_cast<double>(launches_.size());
    if (releases_matter) try_other_releases(groups, release_margin * whole, best);
    // Every group's runner-up gets its turn before any third, so that running out of time costs little.
    const auto deadline = std::chrono::steady_clock::now() + time_in_context;
    for (std::size_t place = 1; place < max_finalists; ++place) {
      for (Group& group : groups) {
        if (place < group.ranking.size() && std::chrono::steady_clock::now() < deadline)
          challenge(group, place, handicap, best);
        advance();
      }
    }
    if (releases_matter) try_other_releases(groups, release_margin * whole, best);
  }

 private:
  const LoadedKernel& candidate(const Group& group, std::size_t number) const {
    return candidates_[group.tasks[0]][number];
  }

  bool is_own(const Group& group, std::size_t number) const { return !candidate(group, number).kernel.library; }

  Answer answer_of(const LoadedKernel& kernel, std::size_t task) {
    const Recording recording = stream_->record(std::array{arena_.bind(kernel, task)});
    stream_->replay(recording);
    Answer answer;
    for (const Operand& output : schedule_.tasks[task].outputs) {
      answer.emplace_back();
      for (const Layout& sample : sample_layouts(arena_.sizes()(output.layout)))
        std::ranges::copy(to_doubles(arena_.read(output.with(sample))), std::back_inserter(answer.back()));
    }
    return answer;
  }

  /// Puts the candidates that agree with most others in the ranking.
  void check_answers(Group& group) {
    checkpoint();
    const std::size_t position = group.tasks[0];
    const Task& task = schedule_.tasks[position];
    const Backup backup(task, arena_, tools_.store.gpu(), *stream_);
    std::vector<std::size_t> numbers;
    std::vector<Answer> answers;
    for (std::size_t number = 0; number < candidates_[position].size(); ++number) {
      try {
        answers.push_back(answer_of(candidate(group, number), position));
        numbers.push_back(number);
      } catch (const Error& error) {
        // A library may refuse a plan only when it is to be launched.
        if (is_own(group, number) || (numbers.empty() && number + 1 == candidates_[position].size())) throw;
        log(tools_.options, LogLevel::debug,
            fmt::format("task {}: no {}: {}", position, candidate(group, number).kernel.name(), error.what()));
      }
      backup.restore();
    }
    stream_->synchronise();

    const std::vector<bool> verdicts = in_majority(answers, leeway_for(task, tools_.target));
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (verdicts[i]) {
        group.ranking.push_back(numbers[i]);
        continue;
      }
      log(tools_.options, LogLevel::warning,
          fmt::format("discarding the kernel '{}' for {}: its answer disagrees with that of {} of the {} candidates",
                      candidate(group, numbers[i]).kernel.name(), tools_.describe(task),
                      std::ranges::count(verdicts, true), numbers.size()));
    }
    adopt(group);
  }

  void rank_alone(Group& group) {
    const std::size_t task = group.tasks[0];
    std::vector<double> times(candidates_[task].size());
    for (const std::size_t number : group.ranking) {
      const LoadedKernel& loaded = candidate(group, number);
      const std::array directions{arena_.bind(loaded, 0), arena_.bind(loaded, 1)};
      std::vector<Launch> chain(chain_length);
      for (int i = 0; i < chain_length; ++i) chain[i] = directions.at(i % 2);
      times[number] = least_milliseconds(*stream_, stream_->record(chain)) / chain_length;
      log(tools_.options, LogLevel::debug,
          fmt::format("task {} ({} to {}): {:.2f} us alone for {}", task, schedule_.tasks[task].operation,
                      to_string(schedule_.tasks[task].outputs[0].layout.shape), times[number] * 1000,
                      loaded.kernel.name()));
    }
    std::vector<std::size_t>& ranking = group.ranking;
    std::ranges::stable_sort(ranking, {}, [&](std::size_t number) { return times[number]; });
    // Our best holds the place to begin with, and of the libraries' only those that beat it may challenge it.
    const auto own = std::ranges::find_if(ranking, [&](std::size_t number) { return is_own(group, number); });
    if (own != ranking.end()) {
      group.best_own = *own;
      std::rotate(ranking.begin(), own, own + 1);
    }
    const double leader = times[ranking[0]];
    std::erase_if(ranking, [&](std::size_t number) {
      return times[number] > leader * (group.best_own && !is_own(group, number) ? 1 : finalist_margin);
    });
  }

  /// Most challengers lose clearly, so only those that gain what is `needed` are timed twice.
  double gain(const Recording& best, const Recording& challenger, double needed) {
    const auto in = [&](int pairs) {
      return median_difference(*stream_, pairs, [&] { stream_->replay(best); }, [&] { stream_->replay(challenger); });
    };
    const double gained = in(5);
    return gained > needed ? in(11) : gained;
  }

  void try_other_releases(std::vector<Group>& groups, double needed, Recording& best) {
    const auto deadline = std::chrono::steady_clock::now() + time_for_releases;
    for (Group& group : groups) {
      checkpoint();
      if (!is_own(group, group.ranking[0]) || std::chrono::steady_clock::now() > deadline) continue;
      group.has_tried_releases = true;
      const Release before = candidate(group, group.ranking[0]).kernel.release;
      set_release(group, before == Release::at_once ? Release::after_wait : Release::at_once);
      const Recording challenger = record_all();
      const double gained = gain(best, challenger, needed);
      log(tools_.options, LogLevel::debug,
          fmt::format("task {}: {:+.2f} us in context for releasing the next {}", group.tasks[0], -gained * 1000,
                      before == Release::at_once ? "after the wait" : "at once"));
      if (gained > needed) {
        best = challenger;
      } else {
        set_release(group, before);
      }
    }
  }

  /// For the group's current choice, and its other candidates of that family.
  void set_release(const Group& group, Release release) {
    const std::string family = candidate(group, group.ranking[0]).kernel.family;
    for (const std::size_t task : group.tasks) {
      for (LoadedKernel& loaded : candidates_[task]) {
        if (loaded.kernel.family == family) loaded.kernel.release = release;
      }
    }
    adopt(group);
  }

  /// Times the whole schedule with the group's candidate at `place` against `best`, and keeps the faster. Against one
  /// of ours, a library's kernel counts as `handicap` slower than it is.
  void challenge(Group& group, std::size_t place, double handicap, Recording& best) {
    std::vector<std::size_t>& ranking = group.ranking;
    const double needed = handicap * (int{is_own(group, ranking[0])} - int{is_own(group, ranking[place])});
    std::swap(ranking[0], ranking[place]);
    adopt(group);
    const Recording challenger = record_all();
    const double gained = gain(best, challenger, needed);
    log(tools_.options, LogLevel::debug,
        fmt::format("task {}: {:+.2f} us in context for {}", group.tasks[0], -gained * 1000,
                    candidate(group, ranking[0]).kernel.name()));
    if (gained > needed) {
      best = challenger;
      if (is_own(group, ranking[0])) group.best_own = ranking[0];
    } else {
      std::swap(ranking[0], ranking[place]);
      adopt(group);
    }
  }

  void adopt(const Group& group) {
    for (const std::size_t task : group.tasks) launches_[task] = arena_.bind(candidates_[task][group.ranking[0]], task);
  }

  /// Host tasks are left out. Kernels are safe on whatever data that leaves them.
  Recording record_all() {
    std::vector<Launch> launches = launches_;
    std::erase_if(launches, [](const Launch& launch) { return launch.kernel == nullptr; });
    return stream_->record(launches);
  }

  const Schedule& schedule_;
  std::vector<std::vector<LoadedKernel>>& candidates_;
  const TuningTools& tools_;
  std::unique_ptr<Stream> stream_;
  DeviceMemory memory_;
  Arena arena_;
  std::vector<Launch> launches_;
};

}  // namespace

void rank_candidates(std::vector<Group>& groups, const Schedule& schedule,
                     std::vector<std::vector<LoadedKernel>>& candidates, Tensors samples, const SizeValues& sizes,
                     const TuningTools& tools) {
  Trials trials(schedule, candidates, samples, sizes, tools);
  trials.check(groups);
  trials.rank(groups);
}

bool parallel_streams_pay(const Schedule& serial, const Schedule& parallel, const ChosenKernels& kernels,
                          Tensors samples, const TuningTools& tools) {
  Gpu& gpu = tools.store.gpu();
  const std::unique_ptr<Stream> stream = gpu.open_stream();
  const auto record = [&](const Schedule& schedule) {
    DeviceMemory memory = gpu.allocate(Arena::bytes_for(schedule));
    const Arena arena(schedule, memory.get(), gpu, *stream);
    arena.begin_run(samples);
    std::vector<Launch> launches(kernels.size());
    for (std::size_t task = 0; task < kernels.size(); ++task)
      launches[task] = arena.bind(*kernels[task], task, schedule.tasks[task].order);
    return std::pair(stream->record(launches), std::move(memory));
  };
  const auto one = record(serial);
  const auto many = record(parallel);
  const double whole = least_milliseconds(*stream, one.first);
  const double gained =
      median_difference(*stream, 15, [&] { stream->replay(one.first); }, [&] { stream->replay(many.first); });
  log(tools.options, LogLevel::debug,
      fmt::format("parallel streams: {:+.2f} us of {:.2f}", -gained * 1000, whole * 1000));
  return gained > streams_margin * whole;
}

}  // namespace inferfuse::cuda
