// Times each distinct convolution and matrix product of some models: our kernels against cuDNN's and cuBLASLt's.
//
// NVRTC and cuDNN compile one kernel at a time within a process. So the layers are dealt out to several processes,
// which prepare them all at once and then take turns on the GPU.

#include <getopt.h>

#include <charconv>
#include <chrono>
#include <list>
#include <thread>

#include "graph/support/fail.h"
#include "inferfuse/model.h"
#include "tools/benchmarks/layers/process.h"
#include "tools/benchmarks/layers/report.h"

namespace inferfuse::benchmark {
namespace {

using namespace cuda;

constexpr const char* usage = R"(bench-layers [OPTION...] MODEL.onnx...
  --precision P   fp32, tf32, fp16 or bf16, and may be repeated; by default fp16 and fp32
  --breadth N     how many tilings of a tensor-core kernel are timed; 16 by default
  --processes N   how many compile at once; by default one for each core, up to 16
  --list          only lists the layers, and needs no GPU)";

struct Settings {
  std::vector<std::filesystem::path> models;
  std::vector<Precision> precisions;
  int breadth = Target{}.breadth;
  int processes = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  bool only_list = false;
};

int positive_number(std::string_view text) {
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < 1)
    invalid("'{}' is no positive number", text);
  return number;
}

Settings parse(int count, char** arguments) {
  constexpr auto known = std::to_array<option>({{"precision", required_argument, nullptr, 'p'},
                                                {"breadth", required_argument, nullptr, 'b'},
                                                {"processes", required_argument, nullptr, 'j'},
                                                {"list", no_argument, nullptr, 'l'},
                                                {}});
  Settings settings;
  for (int letter = 0; (letter = getopt_long(count, arguments, "", known.data(), nullptr)) != -1;) {
    if (letter == '?') invalid("the usage is\n{}", usage);
    if (letter == 'b') settings.breadth = positive_number(optarg);
    if (letter == 'j') settings.processes = positive_number(optarg);
    if (letter == 'l') settings.only_list = true;
    if (letter == 'p') {
      Options options;
      set_option(options, "precision", optarg);
      settings.precisions.push_back(options.precision.value_or(Precision::fp32));
    }
  }
  settings.models.assign(arguments + optind, arguments + count);
  if (settings.models.empty()) invalid("the usage is\n{}", usage);
  if (settings.precisions.empty()) settings.precisions = {Precision::fp16, Precision::fp32};
  return settings;
}

struct Machine {
  Target target;
  std::array<char, 96> name{};
  double bytes_per_second = 0;
};

/// In a process of its own, since one that has started CUDA cannot be forked.
Machine examine_gpu() {
  const Process probe([](const Channel& parent) {
    const std::shared_ptr<Gpu> gpu = Gpu::open(0);
    Machine machine{.target = gpu->target(), .bytes_per_second = measure_bandwidth(*gpu)};
    gpu->name().copy(machine.name.data(), machine.name.size() - 1);
    parent.send(machine);
  });
  const std::optional<Machine> machine = probe.receive<Machine>();
  if (!machine) failed("there is no GPU to time");
  return *machine;
}

/// A worker reports each step as done, and waits for leave to take the next.
struct Signal {};

void work(const Channel& parent, const std::vector<ListedLayer>& layers, std::size_t first, std::size_t step) {
  DeviceStore store(Gpu::open(0), DiskCache::standard(), {.threads = 1});
  const std::unique_ptr<Stream> stream = store.gpu().open_stream();
  std::list<Contest> contests;
  std::int64_t workspace_bytes = 0;
  for (std::size_t i = first; i < layers.size(); i += step) {
    with_context([&] { return layers[i].description; }, [&] { contests.emplace_back(layers[i], store, *stream); });
    workspace_bytes = std::max(workspace_bytes, contests.back().workspace_bytes());
  }
  const DeviceMemory workspace = store.gpu().allocate(workspace_bytes);
  parent.send(Signal{});

  if (!parent.receive<Signal>()) return;
  for (std::size_t i = first; Contest & contest : contests) {
    with_context([&] { return layers[i].description; }, [&] { contest.race(workspace.get()); });
    i += step;
  }
  parent.send(Signal{});

  if (!parent.receive<Signal>()) return;
  for (const Contest& contest : contests) parent.send(contest.outcome());
}

std::vector<std::optional<Outcome>> time_layers(const std::vector<ListedLayer>& layers, std::size_t processes) {
  const auto report = [start = std::chrono::steady_clock::now()](std::string_view what) {
    fmt::print(stderr, "{} after {:.0f} s\n", what,
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  };
  std::list<Process> workers;
  for (std::size_t first = 0; first < processes; ++first)
    workers.emplace_back([&](const Channel& parent) { work(parent, layers, first, processes); });
  for (const Process& worker : workers) worker.receive<Signal>();
  report(fmt::format("{} layers compiled", layers.size()));
  for (const Process& worker : workers) {
    worker.send(Signal{});
    worker.receive<Signal>();
  }
  report("timed");

  std::vector<std::optional<Outcome>> outcomes(layers.size());
  for (const Process& worker : workers) worker.send(Signal{});
  for (std::size_t first = 0; const Process& worker : workers) {
    for (std::size_t i = first++; i < layers.size(); i += processes) outcomes[i] = worker.receive<Outcome>();
  }
  report("compared");
  return outcomes;
}

bool run(const Settings& settings) {
  Machine machine = settings.only_list ? Machine{} : examine_gpu();
  machine.target.breadth = settings.breadth;
  std::vector<ListedLayer> layers;
  for (const std::filesystem::path& model : settings.models)
    std::ranges::move(layers_of(model, settings.precisions, machine.target), std::back_inserter(layers));
  if (settings.only_list) {
    for (const ListedLayer& layer : layers) fmt::print("{}: {}\n", layer.model, layer.description);
    return true;
  }
  for (const Precision precision : settings.precisions)
    layers.push_back(square_product(4096, precision, machine.target));
  const auto outcomes = time_layers(layers, std::min<std::size_t>(settings.processes, layers.size()));
  fmt::print("{}\n", machine.name.data());
  return print_report(layers, outcomes, machine.bytes_per_second);
}

}  // namespace
}  // namespace inferfuse::benchmark

int main(int count, char** arguments) {
  try {
    return inferfuse::benchmark::run(inferfuse::benchmark::parse(count, arguments)) ? 0 : 1;
  } catch (const inferfuse::Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return static_cast<int>(error.kind());
  }
}
