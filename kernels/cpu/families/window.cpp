// Depthwise convolutions and pools over one or two spatial axes, with channels last.

#include <fmt/core.h>

#include <algorithm>

#include "graph/operators/conv.h"
#include "graph/operators/pool.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/team.h"

namespace inferfuse::cpu {
namespace {

/// One spatial axis of the input, and how the window moves along it.
struct Direction {
  WindowAxis window;
  std::int64_t size = 1;
  std::int64_t stride = 0;
  /// For a mean, the taps that count at each output.
  std::vector<float> divisors;

  std::int64_t outputs() const { return window.output_size(size); }
  std::int64_t start(std::int64_t output) const { return output * window.stride - window.pad_before; }
  /// The number of the output's taps that lie before `position`.
  std::int64_t taps_before(std::int64_t output, std::int64_t position) const {
    return std::clamp<std::int64_t>(ceil_div(position - start(output), window.dilation), 0, window.size);
  }
};

/// An axis of -1 stands for the height of a one-dimensional input.
Direction direction_of(const Window& window, const Pool* pool, const Layout& x, std::int64_t axis) {
  if (axis < 0) return {.divisors = {1}};
  Direction direction{window[axis], x.shape[axis + 2], x.strides[axis + 2]};
  for (std::int64_t output = 0; pool != nullptr && output < direction.outputs(); ++output) {
    const std::int64_t taps = direction.taps_before(output, direction.size + pool->counted_after[axis]) -
                              direction.taps_before(output, -pool->counted_before[axis]);
    direction.divisors.push_back(static_cast<float>(taps));
  }
  return direction;
}

/// Has a row of floats for each tap, padded to whole vectors.
Operand pack_weights(Request& request) {
  const Value weights = request.anchor->input(1);
  Axes order = all_axes(weights.rank());
  std::ranges::rotate(order, order.begin() + 1);
  return request.input_as(weights, Layout::ordered({DataType::float32, weights.shape()}, order, max_lanes));
}

/// The divisor of each output pixel, broadcast to the output's shape.
Operand divisor_table(const Direction& down, const Direction& across, const Shape& shape) {
  Shape spatial(shape.begin() + 2, shape.end());
  Operand table{Layout::dense({DataType::float32, spatial}).broadcast(shape), -1,
                allocate_aligned(byte_count({DataType::float32, spatial}))};
  float* divisor = table.floats({});
  for (const float lines : down.divisors) {
    for (const float taps : across.divisors) *divisor++ = lines * taps;
  }
  return table;
}

/// Divides the kernel's result by `divisors` before anything else happens to it.
Assignment after_division(Assignment assignment, const Operand& divisors) {
  Expression divided;
  std::vector<int> operands(assignment.operands.size());
  for (const Step& step : assignment.expression.steps()) {
    if (step.primitive != Primitive::operand) continue;
    const int number = step.arguments[0];
    operands[number] = divided.operand(number, step.type);
    if (number != assignment.result) continue;
    const int divisor = divided.operand(static_cast<int>(operands.size()), step.type);
    operands[number] = divided.apply(Primitive::div, std::array{operands[number], divisor});
  }
  divided.inline_expression(assignment.expression, operands);
  assignment.expression = divided;
  assignment.operands.push_back(divisors);
  return assignment;
}

/// A window that holds only padding would give minus infinity, which no integer type stores.
bool is_integer_max(const Pool* pool, DataType type) {
  const auto sees_input = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad_before < axis.size && axis.pad_after < axis.size;
  };
  return pool != nullptr && pool->kind == Pool::Kind::max && fits_float(type) &&
         std::ranges::all_of(pool->window, sees_input);
}

class WindowKernel final : public Kernel {
 public:
  WindowKernel(Request& request, WindowKind kind, const Window& window)
      : routines_(*request.target.routines),
        kind_(kind),
        x_(adjacent_floats(request, request.anchor->input(0), channels_last(request.result().rank()))),
        weights_(kind == WindowKind::convolve ? pack_weights(request) : Operand{}),
        down_(direction_of(window, request.anchor_as<Pool>(), x_.layout, std::ssize(window) - 2)),
        across_(direction_of(window, request.anchor_as<Pool>(), x_.layout, std::ssize(window) - 1)),
        epilogue_(make_epilogue(request)),
        team_(request.target.threads, epilogue_.work() * static_cast<double>(tap_count(window)) / 2) {}

  std::string implementation() const override {
    return fmt::format("window {}x{}", down_.window.size, across_.window.size);
  }

  void run(Memory memory, Crew& crew) const override {
    team_.split(crew, x_.layout.shape[0] * down_.outputs(), [&](Share share) {
      for (std::int64_t line = share.begin; line < share.end; ++line) compute_line(memory, line);
    });
  }

 private:
  static constexpr std::int64_t scratch_size = 4096;
  static constexpr std::int64_t max_channels = 512;

  Epilogue make_epilogue(Request& request) const {
    const Axes order = channels_last(request.result().rank());
    Assignment assignment = Assignment::of(request, request.output(order));
    if (kind_ == WindowKind::sum)
      assignment = after_division(assignment, divisor_table(down_, across_, request.result().shape()));
    return Epilogue::with_finish(std::move(assignment).transposed(order), routines_);
  }

  void compute_line(Memory memory, std::int64_t line) const {
    alignas(64) std::array<float, scratch_size> scratch;
    const std::int64_t y = line % down_.outputs();
    const std::int64_t width = across_.outputs();
    const std::int64_t channels = x_.layout.shape[1];
    const std::int64_t first_tap = down_.taps_before(y, 0);
    const std::int64_t image_offset = line / down_.outputs() * x_.layout.strides[0] +
                                      (down_.start(y) + first_tap * down_.window.dilation) * down_.stride;
    WindowRow row{.kind = kind_,
                  .line_stride = down_.window.dilation * down_.stride,
                  .lines = down_.taps_before(y, down_.size) - first_tap,
                  .pixel_stride = across_.stride,
                  .width = across_.size,
                  .across = across_.window};

    for (std::int64_t channel = 0; channel < channels; channel += max_channels) {
      const std::int64_t columns = std::min(max_channels, channels - channel);
      const Tile tile{scratch.data(), round_up(columns, max_lanes)};
      const std::int64_t pixels = scratch_size / tile.stride / window_block * window_block;
      row.image = x_.floats(memory) + image_offset + channel;
      if (kind_ == WindowKind::convolve) {
        const std::int64_t stride = round_up(channels, max_lanes);
        row.weights = {weights_.floats(memory) + first_tap * across_.window.size * stride + channel, stride};
      }
      for (std::int64_t done = 0; done < width; done += pixels) {
        // A short last piece would be slower than one that overlaps the piece before.
        const std::int64_t x = std::min(done, std::max<std::int64_t>(width - window_block, 0));
        row.extent = {std::min(pixels, width - x), columns};
        row.start = across_.start(x);
        epilogue_.produce(memory, {line * width + x, channel, row.extent}, tile, [&](const Finish& finish) {
          row.finish = finish;
          routines_.slide(row);
        });
      }
    }
  }

  const Routines& routines_;
  WindowKind kind_;
  Operand x_;
  Operand weights_;
  Direction down_;
  Direction across_;
  Epilogue epilogue_;
  Team team_;
};

}  // namespace

KernelPtr window_kernel(Request& request) {
  const auto* conv = request.anchor_as<Conv>();
  const auto* pool = request.anchor_as<Pool>();
  if (conv == nullptr && pool == nullptr) return nullptr;
  const Value x = request.anchor->input(0);
  if (x.rank() > 4 || !(computes_as_float(x.element()) || is_integer_max(pool, x.element()))) return nullptr;
  if (pool != nullptr)
    return std::make_unique<WindowKernel>(request, pool->kind == Pool::Kind::max ? WindowKind::max : WindowKind::sum,
                                          pool->window);
  if (conv->groups != x.shape()[1] || conv->groups != request.result().shape()[1]) return nullptr;
  return std::make_unique<WindowKernel>(request, WindowKind::convolve, conv->window);
}

}  // namespace inferfuse::cpu
