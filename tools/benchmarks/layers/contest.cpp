#include "tools/benchmarks/layers/contest.h"

#include <algorithm>

#include "runtime/analysis/difference.h"
#include "runtime/backends/layouts.h"

namespace inferfuse::benchmark {
namespace {

using namespace cuda;

/// How many launches take about `total` milliseconds. A long chain hides the cost of starting its graph.
int chain_length(double total, double each, int most) {
  return static_cast<int>(std::clamp<double>(total / each, 2, most));
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::vector<Kernel> candidates_of(const Side& side, bool from_library) {
  std::vector<Kernel> kernels = side.schedule.tasks[0].candidates(side.target);
  std::erase_if(kernels, [&](const Kernel& kernel) { return (kernel.library != nullptr) != from_library; });
  return kernels;
}

}  // namespace

Entrant::Entrant(const Side& side, const Side& lead, std::vector<Kernel> candidates, DeviceStore& store, Stream& stream)
    : side_(side),
      lead_(lead),
      stream_(stream),
      candidates_(store.load(std::move(candidates))),
      memory_(store.gpu().allocate(Arena::bytes_for(side.schedule))),
      arena_(side.schedule, memory_.get(), store.gpu(), stream) {
  std::erase_if(candidates_, [](const LoadedKernel& candidate) { return !candidate.refusal.empty(); });
  for (std::size_t i = 0; i < side.schedule.inputs.size(); ++i) {
    const Operand& input = side.schedule.inputs[i];
    const Layout layout = pin(input.layout).transposed(lead.schedule.inputs[i].layout.order());
    arena_.write(input.with(layout), noise({layout.element, layout.shape}, side.target.narrow));
  }
}

std::int64_t Entrant::workspace_bytes() const {
  std::int64_t bytes = 0;
  for (const LoadedKernel& candidate : candidates_) bytes = std::max(bytes, candidate.kernel.workspace_bytes.pin());
  return bytes;
}

double Entrant::tune(std::byte* workspace) {
  arena_.move(side_.schedule.tasks[0].workspace, workspace);
  const auto time = [&](const LoadedKernel& kernel, int length) {
    const Recording recording = chain(kernel, length);
    return std::ranges::min(stream_.time(3, [&](int /*round*/) { stream_.replay(recording); })) / length;
  };
  const int length = chain_length(0.3, time(candidates_[0], 1), 24);
  std::vector<double> times;
  times.reserve(candidates_.size());
  for (const LoadedKernel& candidate : candidates_) times.push_back(time(candidate, length));
  const auto best = std::ranges::min_element(times);
  std::iter_swap(candidates_.begin(), candidates_.begin() + (best - times.begin()));
  return *best;
}

Recording Entrant::chain(const LoadedKernel& kernel, int length) const {
  return stream_.record(std::vector(length, arena_.bind(kernel, 0)));
}

Tensor Entrant::answer() const {
  const Operand& output = side_.schedule.outputs[0];
  // What the other candidates wrote must not pass for the winner's work. All ones is a NaN.
  const std::int64_t bytes = (reach_of(output.layout) - output.layout.offset).pin() * size_of(output.layout.element);
  stream_.upload(arena_.address_of(output), std::vector(bytes, std::byte{0xff}));
  const Recording once = chain(1);
  stream_.replay(once);
  return arena_.read(output.with(output.layout.transposed(lead_.schedule.outputs[0].layout.order())));
}

Contest::Contest(const ListedLayer& layer, DeviceStore& store, Stream& stream)
    : stream_(stream),
      ours_(layer.ours, layer.ours, candidates_of(layer.ours, false), store, stream),
      theirs_(layer.theirs, layer.ours, candidates_of(layer.theirs, true), store, stream) {}

void Contest::race(std::byte* workspace) {
  constexpr int rounds = 7;
  std::vector<std::pair<Entrant*, Lap*>> sides{{&ours_, &outcome_.ours}};
  if (theirs_.has_kernel()) sides.emplace_back(&theirs_, &outcome_.theirs);
  double slowest = 0;
  for (const auto& [entrant, lap] : sides) slowest = std::max(slowest, entrant->tune(workspace));
  const int length = chain_length(2, slowest, 100);
  std::vector<Recording> chains;
  chains.reserve(sides.size());
  for (const auto& [entrant, lap] : sides) chains.push_back(entrant->chain(length));

  // They take turns, which cancels any drift of the GPU's clocks.
  const int count = static_cast<int>(sides.size());
  const std::vector<double> times =
      stream_.time(rounds * count, [&](int turn) { stream_.replay(chains[turn % count]); });
  for (int side = 0; side < count; ++side) {
    std::vector<double> own;
    for (int turn = side; turn < rounds * count; turn += count) own.push_back(times[turn]);
    const auto& [entrant, lap] = sides[side];
    lap->microseconds = 1000 * median(own) / length;
    entrant->kernel_name().copy(lap->kernel.data(), lap->kernel.size() - 1);
  }
}

Outcome Contest::outcome() const {
  Outcome result = outcome_;
  if (theirs_.has_kernel()) result.difference = difference(ours_.answer(), theirs_.answer()).relative;
  return result;
}

double measure_bandwidth(Gpu& gpu) {
  constexpr std::int64_t bytes = std::int64_t{1} << 29;
  const DeviceMemory memory = gpu.allocate(2 * bytes);
  const std::unique_ptr<Stream> stream = gpu.open_stream();
  const auto copy = [&](int /*round*/) { stream->copy(memory.get(), memory.get() + bytes, bytes); };
  return 2000.0 * bytes / std::ranges::min(stream->time(20, copy));
}

}  // namespace inferfuse::benchmark
