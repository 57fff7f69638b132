#include "kernels/cuda/writer.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/fail.h"
#include "kernels/cuda/formula.h"

namespace inferfuse::cuda {
namespace {

std::string strided_type(const Layout& layout) {
  std::vector<std::string> axes;
  for (std::int64_t axis = layout.rank(); axis-- > 0;) {
    axes.push_back(fmt::format("Axis<{}, {}>", layout.shape[axis], layout.strides[axis]));
  }
  return instantiate("Strided", axes);
}

/// How many columns one aligned instruction can move.
std::int64_t contiguous_run(const Layout& layout, const Layout& rows, const Layout& columns) {
  if (columns.strides.back() != 1) return 1;
  std::int64_t divisor = std::gcd(layout.offset, columns.rank() > 1 ? columns.shape.back() : 0);
  for (const std::int64_t stride : rows.strides) divisor = std::gcd(divisor, stride);
  for (std::int64_t axis = 0; axis + 1 < columns.rank(); ++axis) divisor = std::gcd(divisor, columns.strides[axis]);
  return vector_width(divisor, 16 / size_of(layout.element));
}

void check_reach(const Layout& layout) {
  std::int64_t reach = 0;
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis)
    reach += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
  if (reach > std::numeric_limits<std::int32_t>::max()) {
    unsupported("{} with strides {} needs 64-bit indices", to_string(layout.shape), to_string(layout.strides));
  }
}

}  // namespace

MatrixAxes MatrixAxes::pixels(std::int64_t rank) { return along({1}, rank); }

MatrixAxes MatrixAxes::last(std::int64_t rank) { return along({rank - 1}, rank); }

MatrixAxes MatrixAxes::along(Axes columns, std::int64_t rank) {
  Axes rows = all_axes(rank);
  std::erase_if(rows, [&](std::int64_t axis) { return std::ranges::count(columns, axis) > 0; });
  return {std::move(rows), std::move(columns)};
}

Layout sub_layout(const Layout& layout, const Axes& axes) {
  Layout part = layout.transposed(axes);
  coalesce({&part, 1});
  if (part.shape[0] == 1) part.strides[0] = 0;
  return part;
}

std::int64_t vector_width(std::int64_t count, std::int64_t limit) { return std::gcd(count, limit); }

std::string_view device_type(DataType type) { return to_string(type); }

std::string instantiate(std::string_view name, const std::vector<std::string>& arguments) {
  std::string text = std::string(name) + '<';
  for (const std::string& argument : arguments) text.append(text.back() == '<' ? "" : ", ").append(argument);
  return text + '>';
}

std::string geometry_type(const Window& window, const Shape& input) {
  std::vector<std::string> axes(3 - window.size(), "WindowAxis<1, 1, 1, 1, 1, 0>");
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    axes.push_back(fmt::format("WindowAxis<{}, {}, {}, {}, {}, {}>", input[i + 2], axis.output_size(input[i + 2]),
                               axis.size, axis.stride, axis.dilation, axis.pad_before));
  }
  return instantiate("Geometry", axes);
}

KernelWriter::KernelWriter(std::string_view family, std::string_view skeleton)
    : kernel_{std::string(family)}, skeleton_(skeleton) {}

void KernelWriter::constant(std::string_view name, std::int64_t value) {
  members_ += fmt::format("  static constexpr int {} = {};\n", name, value);
}

void KernelWriter::real_constant(std::string_view name, float value) {
  members_ += fmt::format("  static constexpr float {} = {};\n", name, double{value});
}

void KernelWriter::type(std::string_view name, std::string_view definition) {
  members_ += fmt::format("  using {} = inferfuse::{};\n", name, definition);
}

void KernelWriter::type_template(std::string_view name, std::string_view definition) {
  members_ += fmt::format("  template <class T> using {} = {}<T>;\n", name, definition);
}

void KernelWriter::include(std::string_view header) { includes_ += fmt::format("#include \"{}\"\n", header); }

void KernelWriter::use_wgmma(DataType element, std::int64_t columns) {
  preamble_.insert(fmt::format("WGMMA_{}({})\n", columns, device_type(element)));
}

std::string KernelWriter::access(const Operand& operand, const MatrixAxes& axes) {
  check_reach(operand.layout);
  const Layout rows = sub_layout(operand.layout, axes.rows);
  const Layout columns = sub_layout(operand.layout, axes.columns);
  kernel_.pointers.push_back(operand);
  return fmt::format("Access<{}, {}, {}, {}, {}, {}>", device_type(operand.layout.element), kernel_.pointers.size() - 1,
                     strided_type(rows), strided_type(columns), contiguous_run(operand.layout, rows, columns),
                     operand.constant() != nullptr);
}

std::string KernelWriter::output_access(const Epilogue& epilogue, const MatrixAxes& axes) {
  return epilogue.stays_on_chip ? fmt::format("OnChip<{}>", device_type(epilogue.output.layout.element))
                                : access(epilogue.output, axes);
}

std::string KernelWriter::map(TensorMap map) {
  kernel_.maps.push_back(std::move(map));
  return std::to_string(kernel_.maps.size() - 1);
}

void KernelWriter::epilogue(std::string_view name, const Epilogue& epilogue, std::vector<std::string> accesses) {
  const std::string formula = fmt::format("{}Formula", name);
  members_ += formula_struct(formula, epilogue);
  accesses.insert(accesses.begin(), formula);
  type(name, instantiate("Epilogue", accesses));
}

void KernelWriter::epilogue(const Epilogue& epilogue, const MatrixAxes& axes, std::string_view name) {
  std::vector<std::string> accesses{output_access(epilogue, axes)};
  for (const Operand& operand : epilogue.operands) accesses.push_back(access(operand, axes));
  this->epilogue(name, epilogue, std::move(accesses));
}

Kernel KernelWriter::finish(std::string variant, const Launch& launch) {
  constant("blocks", launch.blocks);
  constant("threads", launch.threads);
  constant("shared_bytes", launch.shared_bytes);
  kernel_.variant = std::move(variant);
  kernel_.blocks = launch.blocks;
  kernel_.threads = launch.threads;
  kernel_.cluster_blocks = launch.cluster_blocks;
  kernel_.shared_bytes = launch.shared_bytes;
  kernel_.source = fmt::format(R"(#include "kernels/cuda/{0}/kernel.cuh"
{8}
namespace inferfuse {{
{7}
struct Problem {{
{1}}};

extern "C" __global__ __launch_bounds__({2}{3}) void {0}_kernel(const __grid_constant__ Arguments<{4}, {5}> arguments) {{
  {6}<Problem>::run(arguments);
}}

}}
)",
                               kernel_.family, members_, launch.threads,
                               launch.occupancy > 0 ? fmt::format(", {}", launch.occupancy) : "",
                               kernel_.pointers.size(), kernel_.maps.size(), skeleton_,
                               std::accumulate(preamble_.begin(), preamble_.end(), std::string()), includes_);
  return std::move(kernel_);
}

}  // namespace inferfuse::cuda
