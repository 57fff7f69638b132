#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/loaded.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"

namespace inferfuse::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// With a large batch the copies take far longer than the inference, so these runs are limited in time as well.
constexpr std::chrono::seconds end_to_end_limit(1);

/// Runs each warm context on a thread of its own, from host memory to host memory.
void time_end_to_end(std::vector<Context>& contexts, const NamedTensors& inputs, int iterations, Benchmark& result) {
  const Clock::time_point start = Clock::now();
  const auto serve = [&](Context& context) {
    std::vector<double> times;
    for (Clock::time_point last = Clock::now(); std::ssize(times) < iterations;) {
      context.run(inputs);
      const Clock::time_point now = Clock::now();
      times.push_back(Milliseconds(now - std::exchange(last, now)).count());
      if (now - start > end_to_end_limit) break;
    }
    return times;
  };
  std::vector<std::future<std::vector<double>>> others;
  for (Context& context : std::span(contexts).subspan(1))
    others.push_back(std::async(std::launch::async, serve, std::ref(context)));
  std::vector<double> times = serve(contexts[0]);
  for (auto& other : others) std::ranges::copy(other.get(), std::back_inserter(times));

  result.inferences_per_second = 1000 * static_cast<double>(times.size()) / Milliseconds(Clock::now() - start).count();
  result.end_to_end = summarise_latency(std::move(times));
}

}  // namespace

void bench(const Arguments& arguments, std::ostream& out) {
  Loaded loaded = load(arguments);
  const int iterations = arguments.iterations.value_or(loaded.usual_iterations());
  std::vector<Context> contexts;
  contexts.push_back(run_first(loaded, arguments, true).context);
  Benchmark result{.latency = summarise_latency(contexts[0].time(loaded.inputs, iterations)),
                   .contexts = arguments.contexts};
  if (loaded.on_gpu()) result.copies = contexts[0].time_copies(loaded.inputs);
  while (std::ssize(contexts) < arguments.contexts) contexts.emplace_back(loaded.model).run(loaded.inputs);
  time_end_to_end(contexts, loaded.inputs, iterations, result);

  if (arguments.json) {
    print_bench_json(loaded.overview, result, out);
  } else {
    print_overview(loaded.overview, out);
    print_benchmark(result, out);
  }
}

}  // namespace inferfuse::cli
