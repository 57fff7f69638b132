#include "kernels/cuda/codegen/hopper/staging.h"

#include <algorithm>

#include "graph/numerics/quantised.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/codegen/hopper/folded_scale.h"

namespace inferfuse::cuda {

std::optional<Operand> stageable(const Operand& operand, const StackAxes& axes) {
  std::optional<Operand> stack = axes.as_stack(operand);
  const bool whole = stack && element_count(stack->layout.shape) == element_count(operand.layout.shape);
  // The accelerator clips a store at a multiple of 16 bytes only.
  const DataType type = operand.layout.element;
  const bool is_movable = is_short_floating(type) || is_8_bit(type) || type == DataType::float32;
  return whole && is_movable && vector_width(stack->layout.shape.back() * size_of(type), 16) == 16 ? stack
                                                                                                   : std::nullopt;
}

std::int64_t staged_box_columns(std::int64_t width, DataType element) {
  return vector_width(width, 128 / size_of(element));
}

StackAxes StackAxes::of_matrices(std::int64_t rank) {
  return {rank == 4 ? Axes{0} : Axes{}, rank > 2 ? Axes{rank - 3} : Axes{}, {{rank - 2}, {rank - 1}}};
}

MatrixAxes StackAxes::flattened() const {
  Axes rows = outer_batch;
  rows.insert(rows.end(), inner_batch.begin(), inner_batch.end());
  rows.insert(rows.end(), matrix.rows.begin(), matrix.rows.end());
  return {rows, matrix.columns};
}

std::optional<Operand> StackAxes::as_stack(const Operand& operand) const {
  SizedLayout stack{operand.layout.element, {}, {}, operand.layout.offset};
  for (const Axes* axes : {&outer_batch, &inner_batch, &matrix.rows, &matrix.columns}) {
    const SizedLayout part = sub_layout(operand.layout, *axes);
    if (part.rank() > 1) return std::nullopt;
    const bool is_broadcast_batch = part.strides[0] == 0 && stack.rank() < 2;
    stack.shape.push_back(is_broadcast_batch ? Size(1) : part.shape[0]);
    stack.strides.push_back(part.strides[0]);
  }
  if (!Wish{all_axes(4), Wish::Need::aligned, stack.element}.allows(stack)) return std::nullopt;
  return operand.with(stack);
}

Operand StackAxes::stack_of(const Operand& operand) const {
  std::optional<Operand> stack = as_stack(operand);
  if (!stack)
    failed("no tensor map fits {} with strides {}", to_string(operand.layout.shape), to_string(operand.layout.strides));
  return *stack;
}

Operand StackAxes::stack_of(const Operand& operand, Sizes result) const {
  std::copy(operand.layout.shape.end() - 2, operand.layout.shape.end(), result.end() - 2);
  return stack_of(operand.with(operand.layout.broadcast(result)));
}

std::int64_t staged_bytes(const Epilogue& epilogue, const StackAxes& axes) {
  return !epilogue.stays_on_chip && stageable(epilogue.output, axes) ? size_of(epilogue.output.layout.element) : 0;
}

void write_warp_epilogue(KernelWriter& writer, std::string_view name, const Epilogue& given, const MatrixAxes& axes,
                         const Stager& stager, const std::vector<std::string>& computed_operands) {
  const Epilogue epilogue =
      with_folded_scale(is_short_floating(writer.target().narrow) ? with_folded_zero_point(given) : given);
  const auto access = [&](const Operand& operand, const std::vector<TensorMap>& maps) {
    std::vector<std::string> arguments{writer.access(operand, axes)};
    for (const TensorMap& map : maps) arguments.push_back(writer.map(map));
    return maps.empty() ? arguments[0] : instantiate("Staged", {arguments[0], arguments[1]});
  };
  std::vector accesses{stager ? access(epilogue.output, stager(epilogue.output))
                              : writer.output_access(epilogue, axes)};
  // The area has room for one operand. Constants are fetched before the wait for earlier kernels, by another way.
  bool area_is_free = stager != nullptr;
  for (const Operand& operand : epilogue.operands) {
    if (&operand - epilogue.operands.data() == epilogue.partner) {
      accesses.emplace_back("Partner");
      continue;
    }
    const bool fits_area =
        operand.constant() == nullptr && size_of(operand.layout.element) == size_of(epilogue.output.layout.element);
    const std::vector<TensorMap> maps = area_is_free && fits_area ? stager(operand) : std::vector<TensorMap>();
    area_is_free = area_is_free && maps.empty();
    accesses.push_back(access(operand, maps));
  }
  accesses.insert(accesses.end(), computed_operands.begin(), computed_operands.end());
  writer.epilogue(name, epilogue, std::move(accesses));
}

void write_warp_epilogue(KernelWriter& writer, std::string_view name, const Epilogue& epilogue, const StackAxes& axes,
                         std::int64_t width, bool staged, const std::vector<std::string>& computed_operands) {
  const Stager stager = [&](const Operand& operand) -> std::vector<TensorMap> {
    const std::optional<Operand> stack = stageable(operand, axes);
    if (!stack) return {};
    return {{*stack, 16, staged_box_columns(width, operand.layout.element)}};
  };
  write_warp_epilogue(writer, name, epilogue, axes.flattened(), staged ? stager : Stager{}, computed_operands);
}

}  // namespace inferfuse::cuda
