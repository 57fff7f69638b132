#include "runtime/backends/cuda/arena.h"

#include <cstdlib>
#include <utility>

#include "runtime/backends/cuda/flags.h"

namespace inferfuse::cuda {

void clear_control(Stream& stream, std::byte* control) {
  stream.upload(control, std::vector<std::byte>(control_bytes));
}

Arena::Arena(const Schedule& schedule, std::byte* memory, Gpu& gpu, Stream& stream, std::byte* control,
             SizeValues sizes, std::byte* flags)
    : schedule_(schedule),
      sizes_(std::move(sizes)),
      memory_(memory),
      control_(control != nullptr ? control : memory + sizes_(schedule.arena.bytes)),
      flags_(flags != nullptr ? flags : control_),
      gpu_(gpu),
      stream_(stream),
      dependent_launch_(std::getenv("INFERFUSE_SERIAL_LAUNCH") == nullptr) {
  resize(sizes_, memory);
  if (control == nullptr) clear_control(stream, control_);
}

void Arena::resize(const SizeValues& sizes, std::byte* memory) {
  sizes_ = sizes;
  memory_ = memory;
  starts_.clear();
  for (const Size& offset : schedule_.arena.offsets) starts_.push_back(memory + sizes_(offset));
}

bool Arena::move(BufferId buffer, std::byte* address) {
  if (address == nullptr) address = memory_ + sizes_(schedule_.arena.offsets[buffer]);
  return std::exchange(starts_[buffer], address) != address;
}

std::byte* Arena::address_of(const Operand& operand) const {
  return start_of(operand) + (sizes_(operand.layout.offset) * size_of(operand.layout.element));
}

Launch Arena::bind(const LoadedKernel& kernel, std::size_t position, const StreamOrder& order) const {
  const auto locate = [&](const Operand& operand) {
    const Constant* constant = operand.constant();
    return constant != nullptr ? kernel.constants.at(constant->digest()).get() : start_of(operand);
  };
  std::byte* counters = control_ + arena_alignment + order.stream * max_counters * sizeof(int);
  Launch launch = gpu_.bind(kernel.kernel, kernel.function,
                            {locate, flags_, position % 2 == 1, dependent_launch_, counters, &sizes_});
  launch.order = order;
  return launch;
}

void Arena::begin_run(Tensors inputs) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) write(schedule_.inputs[i], inputs[i]);
}

std::vector<Tensor> Arena::end_run() const {
  Flags flags;
  stream_.download(std::as_writable_bytes(std::span(&flags, 1)), control_);
  flags.judge();
  return read_outputs();
}

std::vector<Tensor> Arena::read_outputs() const {
  std::vector<Tensor> outputs;
  outputs.reserve(schedule_.outputs.size());
  for (const Operand& output : schedule_.outputs) outputs.push_back(read(output));
  return outputs;
}

void Arena::run_on_host(const Task& task) const {
  std::vector<Tensor> inputs;
  inputs.reserve(task.inputs.size());
  for (std::size_t i = 0; i < task.inputs.size(); ++i)
    inputs.push_back(read(task.inputs[i]).cast(task.body->inputs()[i].element()));
  const std::vector<Tensor> outputs = evaluate(*task.body->with_sizes(std::cref(sizes_)), inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) write(task.outputs[i], outputs[i]);
}

void Arena::write(const Operand& operand, const Tensor& tensor) const {
  if (tensor.size() == 0) return;
  const Tensor stored = tensor.type() == operand.layout.element ? tensor : tensor.cast(operand.layout.element);
  if (sizes_(operand.layout).is_dense()) {
    stream_.upload(address_of(operand), stored.bytes());
    return;
  }
  auto [range, layout] = read_range(operand);
  copy_elements(stored.bytes().data(), Layout::dense(type_of(stored)), range.bytes().data(), layout);
  stream_.upload(address_of(operand) - layout.offset * size_of(layout.element), range.bytes());
}

Tensor Arena::read(const Operand& operand) const {
  const Layout own = sizes_(operand.layout);
  if (element_count(own.shape) == 0) return {own.element, own.shape};
  if (const Constant* constant = operand.constant()) return gather_elements(constant->value().bytes().data(), own);
  const auto [range, layout] = read_range(operand);
  return layout.is_dense() ? range.reshaped(layout.shape) : gather_elements(range.bytes().data(), layout);
}

std::pair<Tensor, Layout> Arena::read_range(const Operand& operand) const {
  Layout layout = sizes_(operand.layout);
  std::int64_t first = layout.offset;
  std::int64_t last = layout.offset;
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis)
    (layout.strides[axis] < 0 ? first : last) += (layout.shape[axis] - 1) * layout.strides[axis];
  Tensor range = stream_.host_tensor(layout.element, last - first + 1);
  stream_.download(range.bytes(), start_of(operand) + first * size_of(layout.element));
  layout.offset -= first;
  return {range, layout};
}

std::byte* Arena::start_of(const Operand& operand) const { return starts_[std::get<BufferId>(operand.memory)]; }

}  // namespace inferfuse::cuda
