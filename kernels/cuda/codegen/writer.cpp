#include "kernels/cuda/codegen/writer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "graph/support/fail.h"
#include "kernels/cuda/codegen/byte_table.h"
#include "kernels/cuda/codegen/formula.h"

namespace inferfuse::cuda {
namespace {

/// Where the sizes lie in the kernel's parameter: after the maps, three plain fields and the pointers.
std::size_t offset_of_sizes(const Kernel& kernel) {
  return 128 * kernel.maps.size() + 8 * (3 + kernel.pointers.size());
}

/// Like sub_layout(), but it joins either all axes or none. Which of them can be joined may depend on a size's parity.
SizedLayout stable_sub_layout(const SizedLayout& layout, Axes axes) {
  SizedLayout joined = sub_layout(layout, axes);
  std::erase_if(axes, [&](std::int64_t axis) { return layout.shape[axis] == 1; });
  return joined.rank() == 1 ? std::move(joined) : layout.transposed(axes);
}

/// How many columns one aligned instruction can move.
std::int64_t contiguous_run(const SizedLayout& layout, const SizedLayout& rows, const SizedLayout& columns) {
  if (columns.strides.back() != 1) return 1;
  std::int64_t run = vector_width(layout.offset, 16 / size_of(layout.element));
  if (columns.rank() > 1) run = vector_width(columns.shape.back(), run);
  for (const Size& stride : rows.strides) run = vector_width(stride, run);
  for (std::int64_t axis = 0; axis + 1 < columns.rank(); ++axis) run = vector_width(columns.strides[axis], run);
  return run;
}

void check_reach(const SizedLayout& layout) {
  Size reach = 0;
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis)
    reach += (layout.shape[axis] - 1) * std::max(layout.strides[axis], -layout.strides[axis]);
  if (reach > std::numeric_limits<std::int32_t>::max()) {
    unsupported("{} with strides {} needs 64-bit indices", to_string(layout.shape), to_string(layout.strides));
  }
}

}  // namespace

MatrixAxes MatrixAxes::pixels(std::int64_t rank) { return along({1}, rank); }

MatrixAxes MatrixAxes::first(std::int64_t count, std::int64_t rank) {
  const Axes axes = all_axes(rank);
  return {{axes.begin(), axes.begin() + count}, {axes.begin() + count, axes.end()}};
}

MatrixAxes MatrixAxes::last(std::int64_t rank) { return along({rank - 1}, rank); }

MatrixAxes MatrixAxes::along(Axes columns, std::int64_t rank) {
  Axes rows = all_axes(rank);
  std::erase_if(rows, [&](std::int64_t axis) { return std::ranges::count(columns, axis) > 0; });
  return {std::move(rows), std::move(columns)};
}

SizedLayout sub_layout(const SizedLayout& layout, const Axes& axes) {
  SizedLayout part = coalesced(layout.transposed(axes));
  if (part.shape[0] == 1) part.strides[0] = 0;
  return part;
}

std::string_view device_type(DataType type) { return to_string(type); }

std::string instantiate(std::string_view name, const std::vector<std::string>& arguments) {
  std::string text = std::string(name) + '<';
  for (const std::string& argument : arguments) text.append(text.back() == '<' ? "" : ", ").append(argument);
  return text + '>';
}

KernelWriter::KernelWriter(std::string_view family, std::string_view skeleton, const Target& target)
    : kernel_{std::string(family)}, target_(target), skeleton_(skeleton) {}

void KernelWriter::constant(std::string_view name, const Size& value, std::source_location place) {
  members_ += fmt::format("  static constexpr int {} = {};\n", name, value.pin(place));
}

void KernelWriter::size(std::string_view name, const Size& value) { size(name, value, false); }

void KernelWriter::size(std::string_view name, const Size& value, bool is_settled) {
  members_ +=
      fmt::format("  static constexpr auto {} = {};\n", name, is_settled ? std::to_string(value.pin()) : number(value));
}

std::string KernelWriter::number(const Size& value) {
  if (!varies(value, target_)) return to_string(value);
  kernel_.sizes.push_back(value);
  return fmt::format("Given<{}>{{}}", words_per_size * (kernel_.sizes.size() - 1));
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

void KernelWriter::use_wgmma(std::string_view element, std::int64_t columns) {
  preamble_.insert(fmt::format("WGMMA_{}({})\n", columns, element));
}

std::string KernelWriter::geometry(const Window& window, const Sizes& input) {
  std::vector<std::string> axes(3 - window.size(), "WindowAxis<1, 1, 1, 1, 1, 0>");
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    // Padding that keeps the size depends on it.
    axes.push_back(instantiate("WindowAxis",
                               {number(input[i + 2]), number(axis.output_size(input[i + 2])), std::to_string(axis.size),
                                std::to_string(axis.stride), std::to_string(axis.dilation),
                                axis.size == 1 && axis.pad_before == 0 ? "0" : number(axis.pad_before)}));
  }
  return instantiate("Geometry", axes);
}

std::string KernelWriter::strided_type(const SizedLayout& layout) {
  std::vector<std::string> axes;
  for (std::int64_t axis = layout.rank(); axis-- > 0;) {
    // Nothing is divided by the size of the outermost axis.
    const std::string size = axis == 0 && varies(layout.shape[0], target_) ? "0" : number(layout.shape[axis]);
    const Size& stride = layout.strides[axis];
    axes.push_back(instantiate("Axis", {size, stride.is(0) || stride.is(1) ? to_string(stride) : number(stride)}));
  }
  return instantiate("Strided", axes);
}

std::string KernelWriter::access(const Operand& operand, const MatrixAxes& axes) {
  check_reach(operand.layout);
  const SizedLayout rows =
      target_.hides_sizes ? stable_sub_layout(operand.layout, axes.rows) : sub_layout(operand.layout, axes.rows);
  const SizedLayout columns = sub_layout(operand.layout, axes.columns);
  std::int64_t run = contiguous_run(operand.layout, rows, columns);
  if (target_.hides_sizes) {
    const std::int64_t longest = std::min(longest_run_, 16 / size_of(operand.layout.element));
    run = run >= longest ? longest : 1;
  }
  kernel_.pointers.push_back(operand);
  return instantiate("Access", {std::string(device_type(operand.layout.element)),
                                std::to_string(kernel_.pointers.size() - 1), strided_type(rows), strided_type(columns),
                                std::to_string(run), operand.constant() != nullptr ? "true" : "false"});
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
  const FormulaCode code = formula_code(formula, epilogue, target_);
  members_ += code.structs;
  if (!code.table.empty()) tables_.emplace(formula + "Table", code.table);
  accesses.insert(accesses.begin(), formula);
  type(name, instantiate("Epilogue", accesses));
}

void KernelWriter::epilogue(const Epilogue& epilogue, const MatrixAxes& axes, std::string_view name) {
  std::vector<std::string> accesses{output_access(epilogue, axes)};
  for (const Operand& operand : epilogue.operands) accesses.push_back(access(operand, axes));
  this->epilogue(name, epilogue, std::move(accesses));
}

std::string KernelWriter::place_tables(const Launch& launch) {
  if (tables_.empty()) return {};
  include("kernels/cuda/device/byte_table.cuh");
  std::int64_t blocks = std::max<std::int64_t>(launch.occupancy, 1);
  const bool has_own_shared = launch.shared_bytes > 0 && launch.carveout == Carveout::most;
  while (has_own_shared && launch.occupancy == 0 && launch.shared_bytes <= target_.shared_bytes_per_block(blocks + 1))
    ++blocks;
  std::string calls;
  for (const auto& [name, arguments] : tables_) {
    const std::int64_t start = round_up(kernel_.shared_bytes, 16);
    const bool has_room = has_own_shared && start + byte_table_bytes <= target_.shared_bytes_per_block(blocks);
    if (has_room) kernel_.shared_bytes = start + byte_table_bytes;
    type(name, instantiate("ByteTable", {arguments, std::to_string(has_room ? start : 0)}));
    calls += fmt::format("  Specialisation::{}::fill<{}>();\n", name, launch.threads);
  }
  return calls;
}

Kernel KernelWriter::finish(std::string variant, const Launch& launch) {
  size("blocks", launch.blocks);
  constant("threads", launch.threads);
  constant("shared_bytes", launch.shared_bytes);
  kernel_.variant = std::move(variant);
  kernel_.blocks = launch.blocks;
  kernel_.threads = launch.threads;
  kernel_.cluster_blocks = launch.cluster_blocks;
  kernel_.shared_bytes = launch.shared_bytes;
  kernel_.carveout = launch.carveout;
  kernel_.release = launch.release;
  const std::string fillings = place_tables(launch);
  const std::string sizes =
      !kernel_.sizes.empty() ? fmt::format("#define SIZES_PARAMETER \"{}_kernel_param_0\"\n#define SIZES_OFFSET {}\n",
                                           kernel_.family, offset_of_sizes(kernel_))
                             : "";
  kernel_.source = fmt::format(
      R"({9}#include "kernels/cuda/families/{0}/kernel.cuh"
{8}
namespace inferfuse {{
{7}
struct Specialisation {{
{1}}};

extern "C" __global__ __launch_bounds__({2}{3}) void {0}_kernel(const __grid_constant__ Arguments<{4}, {5}, {10}> arguments) {{
{11}  {6}<Specialisation>::run(arguments);
}}

}}
)",
      kernel_.family, members_, launch.threads, launch.occupancy > 0 ? fmt::format(", {}", launch.occupancy) : "",
      kernel_.pointers.size(), kernel_.maps.size(), skeleton_,
      std::accumulate(preamble_.begin(), preamble_.end(), std::string()), includes_, sizes,
      words_per_size * kernel_.sizes.size(), fillings);
  return std::move(kernel_);
}

}  // namespace inferfuse::cuda
