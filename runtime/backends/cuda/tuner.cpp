#include "runtime/backends/cuda/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>
#include <utility>

#include "graph/operators/conv.h"
#include "graph/operators/matmul.h"
#include "graph/operators/product.h"
#include "graph/support/fail.h"
#include "kernels/cuda/families/libraries/call.h"
#include "runtime/backends/cuda/parallel_streams.h"
#include "runtime/backends/cuda/trials.h"
#include "runtime/backends/cuda/verdict.h"

namespace inferfuse::cuda {
namespace {

/// Of processor time, for one plan's candidates. On 16 cores that keeps a first run under half a minute.
constexpr int seconds_to_compile = 90;

Digest extended(const Digest& digest, const Kernel& kernel, const Compiler& compiler) {
  const Kernel* compiled = compiled_part(kernel);
  const Digest with_call = kernel.library ? digest.then(kernel.library->problem()).then(kernel.name()) : digest;
  return compiled != nullptr ? with_call.then(compiler.identify(*compiled)) : with_call;
}

/// What was chosen from the alternatives that `key` stands for; empty if nothing was.
std::string earlier_choice(const Digest& key, const TuningTools& tools) {
  const std::string text = key.hex();
  if (tools.choices.contains(text)) return tools.choices.at(text);
  const std::optional<KernelArchive>& engine = tools.store.engine();
  if (engine && engine->choices.contains(text)) return engine->choices.at(text);
  return tools.options.tune ? tools.cache.find(key).value_or("") : "";
}

void remember(const Digest& key, const std::string& choice, bool was_measured, const TuningTools& tools) {
  tools.choices[key.hex()] = choice;
  if (was_measured) tools.cache.store(key, choice);
}

/// The search for one task's kernel.
struct Search {
  /// The candidates that have not been loaded yet.
  std::vector<Kernel> untried;
  /// Stands for all of them. Absent if there is no choice to make.
  std::optional<Digest> key;
  Verdict earlier;
  bool follows_earlier = false;
  /// Whether several were loaded at once, and so are on trial.
  bool had_rivals = false;
  /// Why the latest of them to be refused was.
  std::string refusal;

  /// Removes and returns the candidates to load next.
  std::vector<Kernel> take_next(bool tunes) {
    auto first = std::ranges::find(untried, earlier.name, &Kernel::name);
    if (first == untried.end()) first = std::ranges::find(untried, earlier.stand_in, &Kernel::name);
    follows_earlier = first != untried.end();
    if (follows_earlier && earlier.release) first->release = *earlier.release;
    if (!follows_earlier) first = untried.begin();
    auto last = tunes && !follows_earlier ? untried.end() : first + 1;
    // Where the libraries come first, ours are only there for what they refuse.
    if (first->library) last = std::find_if(first, last, [](const Kernel& kernel) { return !kernel.library; });
    std::vector<Kernel> taken(std::make_move_iterator(first), std::make_move_iterator(last));
    untried.erase(first, last);
    return taken;
  }
};

class Chooser {
 public:
  Chooser(Schedule& schedule, const TuningRequest& request, const TuningTools& tools)
      : schedule_(schedule),
        request_(request),
        tools_(tools),
        searches_(schedule.tasks.size()),
        loaded_(schedule.tasks.size()) {
    for (std::size_t task = 0; task < searches_.size(); ++task) {
      if (!schedule.tasks[task].runs_on_host()) searches_[task].untried = schedule.tasks[task].candidates(tools.target);
    }
    // The candidates have added guards and pins. A plan that pins a size is one of too many to tune.
    const SizeTrace* bucket = request.bucket;
    tunes_ = tools.options.tune && request.samples && (bucket == nullptr || bucket->pins().empty());
    Digest place = Digest{}.then(tools.store.gpu().name());
    for (const std::string& guard : bucket != nullptr ? bucket->guards() : std::vector<std::string>())
      place = place.then(guard);

    for (std::size_t task = 0; task < searches_.size(); ++task) {
      Search& search = searches_[task];
      if (search.untried.size() <= 1) continue;
      // Free sizes do not show in a kernel's source.
      search.key = bucket != nullptr ? place.then(to_string(schedule.tasks[task].outputs[0].layout.shape)) : place;
      for (const Kernel& kernel : search.untried) {
        if (kernel.library && tools.target.libraries == Libraries::preferred) require(kernel.library->library);
        search.key = extended(*search.key, kernel, tools.store.compiler());
      }
      search.earlier = Verdict::from_text(earlier_choice(*search.key, tools));
    }
  }

  ChosenKernels choose() {
    while (load_next()) {
    }
    std::vector<Group> groups;
    for (std::size_t task = 0; task < searches_.size(); ++task) settle_or_group(task, groups);
    if (!groups.empty()) {
      reserve_workspaces();
      const SizeTrace* bucket = request_.bucket;
      const SizeValues sizes = bucket != nullptr ? bucket->evaluate(bucket->arguments()).value() : SizeValues();
      rank_candidates(groups, schedule_, loaded_, request_.samples.value(), sizes, tools_);
    }
    for (const Group& group : groups) keep_winner(group);
    reserve_workspaces();

    ChosenKernels chosen(loaded_.size());
    std::vector<LoadedKernel*> winners;
    for (std::size_t task = 0; task < loaded_.size(); ++task) {
      if (loaded_[task].empty()) continue;
      chosen[task] = std::move(loaded_[task][0]);
      if (searches_[task].had_rivals) winners.push_back(&*chosen[task]);
    }
    tools_.store.end_trial(winners);
    return chosen;
  }

 private:
  static void require(Library library) {
    if (const std::string reason = why_unavailable(library); !reason.empty())
      failed("the libraries' kernels were asked for, but {}", reason);
  }

  /// Loads more candidates for the tasks that have none yet, all in one go, which keeps every core busy. Returns
  /// whether there were any.
  bool load_next() {
    std::vector<Kernel> kernels;
    std::vector<std::size_t> owners;
    OnTrial on_trial{.seconds = seconds_to_compile};
    for (std::size_t task = 0; task < searches_.size(); ++task) {
      if (!loaded_[task].empty() || searches_[task].untried.empty()) continue;
      std::ranges::move(searches_[task].take_next(tunes_), std::back_inserter(kernels));
      searches_[task].had_rivals = kernels.size() - owners.size() > 1;
      std::map<std::string_view, int> counts;
      for (std::size_t i = owners.size(); i < kernels.size() && searches_[task].had_rivals; ++i)
        on_trial.ranks[i] = kernels[i].library ? 0 : counts[kernels[i].family]++;
      owners.resize(kernels.size(), task);
    }
    if (kernels.empty()) return false;
    auto owner = owners.begin();
    for (LoadedKernel& kernel : tools_.store.load(std::move(kernels), on_trial)) {
      const std::size_t task = *owner++;
      if (kernel.refusal.empty()) {
        loaded_[task].push_back(std::move(kernel));
      } else if (kernel.refusal != searches_[task].refusal) {
        log(tools_.options, searches_[task].follows_earlier ? LogLevel::info : LogLevel::debug,
            fmt::format("doing without '{}' for {}, because {}", kernel.kernel.name(),
                        tools_.describe(schedule_.tasks[task]), kernel.refusal));
        searches_[task].refusal = kernel.refusal;
      }
    }
    return true;
  }

  void settle_or_group(std::size_t task, std::vector<Group>& groups) {
    Search& search = searches_[task];
    if (loaded_[task].empty()) {
      if (!schedule_.tasks[task].runs_on_host()) send_to_host(schedule_.tasks[task], search.refusal);
    } else if (loaded_[task].size() > 1) {
      const auto group = std::ranges::find(groups, *search.key, &Group::key);
      (group != groups.end() ? *group : groups.emplace_back(Group{*search.key})).tasks.push_back(task);
    } else if (search.follows_earlier) {
      remember(*search.key, search.earlier.text(), false, tools_);
      const auto stand_in = std::ranges::find(search.untried, search.earlier.stand_in, &Kernel::name);
      if (stand_in != search.untried.end()) give_stand_in(loaded_[task][0].kernel, *stand_in);
    } else if (search.key && (tunes_ || request_.bucket == nullptr)) {
      // A bucket's favourite is no choice: a later warm-up may yet tune it.
      remember(*search.key, loaded_[task][0].kernel.name(), tunes_, tools_);
    }
  }

  void send_to_host(Task& task, const std::string& refusal) const {
    task.choice = {nullptr, refusal};
    const std::string entry = fmt::format("\n  {}: {}", tools_.describe(task), refusal);
    if (!tools_.options.fallback) unsupported("fallback is off, and these nodes would run on the host:{}", entry);
    log(tools_.options, LogLevel::warning, "these nodes run on the host:" + entry);
  }

  static void give_stand_in(Kernel& kernel, const Kernel& stand_in) {
    if (!kernel.library) return;
    const auto call = std::make_shared<LibraryCall>(*kernel.library);
    call->stand_in = stand_in;
    kernel.library = call;
  }

  void keep_winner(const Group& group) {
    const std::vector<LoadedKernel>& list = loaded_[group.tasks[0]];
    Verdict verdict{list[group.ranking[0]].kernel.name()};
    if (group.best_own && group.has_tried_releases) verdict.release = list[*group.best_own].kernel.release;
    if (group.best_own && group.best_own != group.ranking[0]) verdict.stand_in = list[*group.best_own].kernel.name();
    remember(group.key, verdict.text(), true, tools_);
    for (const std::size_t task : group.tasks) {
      LoadedKernel winner = loaded_[task][group.ranking[0]];
      if (group.best_own) give_stand_in(winner.kernel, loaded_[task][*group.best_own].kernel);
      loaded_[task] = {std::move(winner)};
    }
  }

  /// Makes room for any kernel that is still in the running.
  void reserve_workspaces() {
    Sizes bytes(loaded_.size());
    for (std::size_t task = 0; task < loaded_.size(); ++task) {
      for (const LoadedKernel& loaded : loaded_[task])
        bytes[task] = std::max(bytes[task], loaded.kernel.workspace_bytes);
    }
    schedule_.reserve_workspaces(bytes);
  }

  Schedule& schedule_;
  const TuningRequest& request_;
  const TuningTools& tools_;
  bool tunes_ = false;
  std::vector<Search> searches_;
  std::vector<std::vector<LoadedKernel>> loaded_;
};

bool wants_parallel_streams(const Schedule& serial, const Schedule& parallel, const ChosenKernels& kernels,
                            Tensors samples, const TuningTools& tools) {
  if (std::getenv("INFERFUSE_PARALLEL_STREAMS") != nullptr) return true;
  const std::string yes = "parallel streams";
  Digest key = Digest{}.then(tools.store.gpu().name()).then(yes);
  for (const std::optional<LoadedKernel>& loaded : kernels) {
    // An engine decides the same with a library and without.
    const LibraryCall* call = loaded->kernel.library.get();
    key = extended(key, call != nullptr && call->stand_in ? *call->stand_in : loaded->kernel, tools.store.compiler());
  }
  std::string choice = earlier_choice(key, tools);
  const bool measures = choice.empty() && tools.options.tune;
  if (choice.empty())
    choice = measures && parallel_streams_pay(serial, parallel, kernels, samples, tools) ? yes : "one stream";
  remember(key, choice, measures, tools);
  return choice == yes;
}

}  // namespace

int affordable_breadth(const Schedule& schedule, Target target) {
  // Up to this many distinct products get the full breadth. Beyond it, all their kernels grow as its square root.
  constexpr double few_products = 16;
  constexpr int least_breadth = 6;
  const int widest = std::exchange(target.breadth, 1);
  std::set<std::string> distinct;
  for (const Task& task : schedule.tasks) {
    if (!task.runs_on_host() && std::ranges::any_of(task.body->nodes(), is_product))
      distinct.insert(task.candidates(target).front().source);
  }
  const double share = std::sqrt(few_products / std::max(static_cast<double>(distinct.size()), few_products));
  return std::max(static_cast<int>(widest * share), std::min(widest, least_breadth));
}

ChosenKernels choose_kernels(Schedule& schedule, const TuningRequest& request, const TuningTools& tools) {
  ChosenKernels chosen = Chooser(schedule, request, tools).choose();
  if (request.bucket != nullptr) return chosen;
  std::optional<Schedule> parallel = with_parallel_streams(schedule);
  if (parallel && wants_parallel_streams(schedule, *parallel, chosen, request.samples.value(), tools))
    schedule = std::move(*parallel);
  return chosen;
}

}  // namespace inferfuse::cuda
