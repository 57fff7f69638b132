#include "runtime/backends/cuda/bound_program.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace inferfuse::cuda {
namespace {

/// New sizes take the host a microsecond or two for each launch. So a plan that has free ones is also recorded in
/// graphs that grow from this length, and the GPU runs each while the host patches the next. Each cut idles the GPU for
/// about 5 microseconds, so sizes that repeat take the uncut graph.
constexpr std::size_t first_graph_length = 18;
/// A graph that was patched throughout starts later than its kernels would one by one. So new sizes that change most
/// launches get a graph only once they have run this often in a row.
constexpr int runs_before_patching = 3;

/// Null unless kernels can use that memory as one of the arena's buffers. They may read to the end of its last aligned
/// block, which lies in the same page.
std::byte* usable_address(const void* data, Location location) {
  const bool is_aligned = std::bit_cast<std::uintptr_t>(data) % arena_alignment == 0;
  // No kernel writes to an input, unless it is a carried tensor.
  return location == Location::device && is_aligned ? static_cast<std::byte*>(const_cast<void*>(data)) : nullptr;
}

std::size_t bytes_of(const Operand& operand, const SizeValues& value_of) {
  return element_count(value_of(operand.layout.shape)) * size_of(operand.layout.element);
}

}  // namespace

BoundProgram::BoundProgram(const SizedProgram& sized, std::size_t count, Workplace place)
    : program_(sized.program),
      place_(std::move(place)),
      arena_(program_->schedule, place_.memory.get(), place_.gpu, place_.stream, place_.control.get(), sized.sizes,
             place_.flags),
      launches_(count),
      keys_(count),
      is_stale_(count, true),
      serials_(count),
      has_free_sizes_(!program_->schedule.arena.bytes.is_constant()) {
  for (std::size_t task = 0; task < count; ++task) {
    if (const std::optional<LoadedKernel>& loaded = program_->kernels[task]) {
      launches_[task].kernel = &loaded->kernel;
      keys_[task] = LaunchKey(loaded->kernel);
    }
  }
  segments_ = divide(false);
  const auto is_serial = [](const Task& task) { return task.order.stream == 0; };
  if (has_free_sizes_ && std::ranges::all_of(program_->schedule.tasks, is_serial)) pieces_ = divide(true);
  if (pieces_.size() == segments_.size()) pieces_.clear();
  for (const Operand& input : program_->schedule.inputs) add_edge(input);
  for (const Operand& output : program_->schedule.outputs) add_edge(output);
}

std::int64_t BoundProgram::bytes_for(const SizedProgram& sized, const InputViews& inputs) {
  const Schedule& schedule = sized.program->schedule;
  const std::int64_t below_carried = sized.sizes(schedule.arena.bytes_below_carried);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Size& offset = schedule.arena.offsets[std::get<BufferId>(schedule.inputs[i].memory)];
    if (sized.sizes(offset) >= below_carried && usable_address(inputs[i].data, inputs[i].location) == nullptr)
      return Arena::bytes_for(schedule, sized.sizes);
  }
  return below_carried + control_bytes;
}

std::vector<BoundProgram::Segment> BoundProgram::divide(bool cuts) const {
  const ChosenKernels& kernels = program_->kernels;
  std::vector<Segment> segments;
  for (std::size_t task = 0; task < launches_.size(); ++task) {
    if (task == 0 || !kernels[task] || !kernels[task - 1] ||
        (cuts && task == 3 * segments.back().begin + first_graph_length))
      segments.push_back({task});
    segments.back().end = task + 1;
  }
  return segments;
}

Launch BoundProgram::bind(std::size_t task) const {
  return arena_.bind(*program_->kernels[task], task, program_->schedule.tasks[task].order);
}

void BoundProgram::add_edge(const Operand& operand) {
  Edge edge;
  if (operand.constant() != nullptr) {
    edge.constant = arena_.read(operand);
  } else if (const BufferId buffer = std::get<BufferId>(operand.memory);
             operand.layout.offset.is(0) && bytes_of(operand, arena_.sizes()) > 0 &&
             std::ranges::count(edges_, std::optional(buffer), &Edge::buffer) == 0) {
    edge.buffer = buffer;
    for (std::size_t task = 0; task < launches_.size(); ++task) {
      if (keys_[task].uses(buffer)) edge.users.push_back(task);
    }
    // A recording of a library's launch keeps its addresses.
    if (std::ranges::any_of(edge.users, [&](std::size_t task) { return launches_[task].kernel->library != nullptr; }))
      edge = {};
  }
  edges_.push_back(std::move(edge));
}

void BoundProgram::leave_callers_memory() {
  for (Edge& edge : edges_) move(edge, nullptr);
}

void BoundProgram::record_graphs() {
  for (Segment& piece : pieces_) record(piece);
  for (Segment& segment : segments_) record(segment);
}

void BoundProgram::enqueue() {
  rewind();
  replay_until(launches_.size(), place_.stream);
}

void BoundProgram::begin(const InputViews& inputs, const OutputViews& outputs, Stream& stream) {
  take_inputs(inputs, stream);
  const std::size_t first_blocked = place_outputs(outputs);
  rewind();
  replay_until(first_blocked, stream);
}

void BoundProgram::end(const OutputViews& outputs, Stream& stream) {
  place_outputs(outputs);
  replay_until(launches_.size(), stream);
  copy_outputs(outputs, stream);
}

void BoundProgram::capture(const InputViews& inputs, const OutputViews& outputs, Stream& stream) {
  take_inputs(inputs, stream);
  place_outputs(outputs);
  // A graph cannot be launched into a capture.
  for (std::size_t task = 0; task < launches_.size(); ++task) refresh(task);
  stream.capture(launches_);
  copy_outputs(outputs, stream);
}

void BoundProgram::take_inputs(const InputViews& inputs, Stream& stream) {
  for (std::size_t i = 0; i < inputs.size(); ++i) move(edges_[i], usable_address(inputs[i].data, inputs[i].location));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Operand& input = program_->schedule.inputs[i];
    if (std::byte* place = arena_.address_of(input); place != inputs[i].data)
      stream.copy(place, inputs[i].data, bytes_of(input, arena_.sizes()));
  }
}

std::size_t BoundProgram::place_outputs(const OutputViews& outputs) {
  std::size_t first_blocked = launches_.size();
  for (std::size_t i = 0; Edge & edge : std::span(edges_).last(outputs.size())) {
    const TensorView<void>& output = outputs[i++];
    move(edge, usable_address(output.data, output.location));
    if (output.data == nullptr && !edge.users.empty()) first_blocked = std::min(first_blocked, edge.users.front());
  }
  return first_blocked;
}

void BoundProgram::copy_outputs(const OutputViews& outputs, Stream& stream) const {
  for (std::size_t i = 0; const Edge& edge : std::span(edges_).last(outputs.size())) {
    const Operand& output = program_->schedule.outputs[i];
    const void* from = edge.constant ? edge.constant->bytes().data() : arena_.address_of(output);
    if (void* to = outputs[i++].data; to != from) stream.copy(to, from, bytes_of(output, arena_.sizes()));
  }
}

void BoundProgram::resize(const SizeValues& sizes, const DeviceMemory& memory) {
  if (memory == place_.memory && sizes == arena_.sizes()) return;
  place_.memory = memory;
  arena_.resize(sizes, memory.get());
  is_stale_.assign(is_stale_.size(), true);
  is_resized_ = true;
}

void BoundProgram::anticipate() {
  if (!has_free_sizes_) return;
  const bool is_steady = expected_sizes_ == arena_.sizes();
  expected_sizes_ = arena_.sizes().extrapolated_from(latest_sizes_);
  latest_sizes_ = arena_.sizes();
  if (!is_steady || !expected_sizes_ || expected_sizes_ == latest_sizes_) return;
  resize(*expected_sizes_, place_.memory);
  for (Edge& edge : edges_) move(edge, edge.address);
  for (Segment& segment : for_new_sizes()) {
    refresh(segment);
    if (segment.recording.handle) place_.stream.preload(segment.recording);
  }
}

void BoundProgram::move(Edge& edge, std::byte* address) {
  edge.address = address;
  if (!edge.buffer || !arena_.move(*edge.buffer, address)) return;
  for (const std::size_t task : edge.users) is_stale_[task] = true;
}

bool BoundProgram::has_changed(std::size_t task) {
  if (is_stale_[task] && keys_[task].matches(arena_)) is_stale_[task] = false;
  return is_stale_[task];
}

const Launch& BoundProgram::refresh(std::size_t task) {
  if (has_changed(task)) {
    launches_[task] = bind(task);
    keys_[task].update(arena_);
    is_stale_[task] = false;
    serials_[task] = ++launches_made_;
  }
  return launches_[task];
}

void BoundProgram::refresh(Segment& segment) {
  for (std::size_t task = segment.begin; task < segment.end; ++task) {
    refresh(task);
    if (segment.recording.handle && serials_[task] > segment.launches_seen)
      place_.gpu.patch(segment.recording, task - segment.begin, launches_[task]);
  }
  segment.launches_seen = launches_made_;
}

void BoundProgram::record(Segment& segment) {
  if (segment.recording.handle || launches_[segment.begin].kernel == nullptr) return;
  refresh(segment);
  segment.recording = place_.stream.record(std::span(launches_).subspan(segment.begin, segment.end - segment.begin));
}

void BoundProgram::replay(Segment& segment, Stream& stream) {
  const auto tasks = std::views::iota(segment.begin, segment.end);
  if (direct_runs_ > 0 && segment.recording.handle) {
    for (const std::size_t task : tasks) stream.launch(refresh(task));
    return;
  }
  record(segment);
  refresh(segment);
  stream.replay(segment.recording);
}

void BoundProgram::rewind() {
  route_ = std::exchange(is_resized_, false) ? for_new_sizes() : segments_;
  if (!has_free_sizes_) return;
  const auto tasks = std::views::iota(std::size_t{0}, launches_.size());
  const auto changes = std::ranges::count_if(tasks, [&](std::size_t task) { return has_changed(task); });
  direct_runs_ = 3 * changes > 2 * std::ssize(tasks) ? runs_before_patching : std::max(direct_runs_ - 1, 0);
}

void BoundProgram::replay_until(std::size_t task, Stream& stream) {
  while (!route_.empty() && route_.front().end <= task) {
    Segment& segment = route_.front();
    route_ = route_.subspan(1);
    if (launches_[segment.begin].kernel == nullptr) {
      arena_.run_on_host(program_->schedule.tasks[segment.begin]);
    } else {
      replay(segment, stream);
    }
  }
  // No later request is to wait for a graph.
  if (!route_.empty()) return;
  for (Segment& segment : segments_) record(segment);
}

}  // namespace inferfuse::cuda
