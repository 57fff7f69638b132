#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/first_run.h"
#include "tools/cli/reports/json_report.h"
#include "tools/cli/reports/text_report.h"

namespace inferfuse::cli {

void bench(const Arguments& arguments, std::ostream& out) {
  constexpr int cpu_iterations = 10;
  constexpr int gpu_iterations = 200;
  FirstRun first = run_first(arguments);
  const int iterations = arguments.iterations.value_or(first.on_cpu() ? cpu_iterations : gpu_iterations);
  const Latency latency = summarise_latency(first.context.time(first.inputs, iterations));
  if (arguments.json) {
    print_bench_json(first.overview, latency, out);
  } else {
    print_overview(first.overview, out);
    print_latency(latency, out);
  }
}

}  // namespace inferfuse::cli
