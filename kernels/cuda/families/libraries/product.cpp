#include "kernels/cuda/families/libraries/product.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/build.h"
#include "graph/operators/conv.h"
#include "graph/operators/pointwise.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "kernels/cuda/families/families.h"

namespace inferfuse::cuda {
namespace {

/// The alignment that both libraries want of a workspace.
constexpr std::int64_t scratch_alignment = 256;

std::int64_t batch_count(const Shape& matrices) { return element_count({matrices.begin(), matrices.end() - 2}); }

/// The axes in order, but with a matrix's rows inside its columns.
Axes column_major(std::int64_t rank) {
  Axes axes = all_axes(rank);
  std::swap(axes[rank - 1], axes[rank - 2]);
  return axes;
}

/// [batches, rows, columns] with contiguous rows, if strides can express that. The libraries also look at the strides
/// of axes that have one position.
std::optional<Layout> as_matrices(const Layout& layout, std::int64_t batches) {
  const std::int64_t columns = layout.shape.back();
  std::optional<Layout> view = layout.reshaped({batches, element_count(layout.shape) / batches / columns, columns});
  if (!view) return std::nullopt;
  Shape& strides = view->strides;
  if (columns == 1) strides[2] = 1;
  if (view->shape[1] == 1) strides[1] = columns;
  if (batches == 1) strides[0] = view->shape[1] * strides[1];
  return strides[2] == 1 && strides[1] >= columns && strides[0] >= 0 ? view : std::nullopt;
}

/// Whether cuDNN has a pointwise node for each step, and each works on the result.
bool suits_cudnn(const Expression& expression) {
  using enum Primitive;
  static constexpr std::array unary{neg,
                                    Primitive::abs,
                                    Primitive::sqrt,
                                    Primitive::exp,
                                    Primitive::log,
                                    Primitive::sigmoid,
                                    Primitive::erf,
                                    Primitive::tanh};
  static constexpr std::array binary{add, sub, mul, div, Primitive::min, Primitive::max};
  const auto is_leaf = [&](int number) {
    const Step& step = expression.steps()[number];
    return step.primitive == literal || (step.primitive == operand && step.arguments[0] > 0);
  };
  return std::ranges::all_of(expression.steps(), [&](const Step& step) {
    const auto [a, b, unused] = step.arguments;
    if (std::ranges::count(unary, step.primitive) > 0) return !is_leaf(a);
    if (std::ranges::count(binary, step.primitive) > 0) return !is_leaf(a) || !is_leaf(b);
    return arity(step.primitive) == 0 && is_floating(step.type);
  });
}

/// Whether the epilogue adds a bias so large that the sums are likely to cancel it, as after a batch norm of a tensor
/// that hardly varies. Rounding either of the two to 16 bits would then leave few digits of the result.
bool has_large_bias(const Epilogue& epilogue, std::int64_t column_axis) {
  constexpr double largest_harmless = 16;
  const LibraryResult result{DataType::float32, column_axis, [](const Operand& /*term*/) { return true; }};
  const std::optional<Operand> bias = divide(epilogue, result, {.sums = true}).fused.bias;
  return bias && std::ranges::any_of(to_doubles(bias->constant()->value()),
                                     [](double x) { return std::abs(x) > largest_harmless; });
}

/// Our pointwise kernel for what a library leaves undone.
Kernel finishing_kernel(const Remainder& remainder, const Operand& result, const Operand& output,
                        const Target& target) {
  Graph body;
  Problem problem{body, {}, {output}};
  std::vector types(remainder.operands.size() + 1, result.layout.element);
  for (const Step& step : remainder.expression.steps()) {
    if (step.primitive == Primitive::operand) types[step.arguments[0]] = step.type;
  }
  for (std::size_t i = 0; i < types.size(); ++i)
    problem.operands.emplace(body.add_input({types[i], output.layout.shape}),
                             i == 0 ? result : remainder.operands[i - 1]);
  body.set_outputs({apply(Pointwise(remainder.expression), body.inputs())});
  return pointwise::family.candidates(problem, target).front();
}

}  // namespace

LibraryProduct::LibraryProduct(const Node& node, const Target& target)
    : node_(node),
      target_(target),
      element_(tensor_core_element(node.input(0).element(), target).value_or(node.input(0).element())),
      window_(node.as<Conv>() != nullptr ? node.as<Conv>()->window : Window{}) {}

std::string LibraryProduct::objection() const {
  if (!is_floating(element_)) return std::string(to_string(element_));
  if (node_.as<Conv>() != nullptr) return window_.empty() || window_.size() > 3 ? "not one to three spatial axes" : "";
  const auto is_broadcast_in_part = [&](Value operand) {
    const std::int64_t batches = batch_count(operand.shape());
    return batches > 1 && batches < batch_count(node_.output().shape());
  };
  return std::ranges::any_of(node_.inputs(), is_broadcast_in_part) ? "batches that are broadcast in part" : "";
}

std::optional<Wish> LibraryProduct::wish(Value input) const {
  using enum Wish::Need;
  if (std::ranges::count(node_.inputs(), input) == 0) return std::nullopt;
  if (is_convolution()) return Wish{order(), packed, element_};
  const bool is_left = input == node_.input(0);
  const Axes row_major = all_axes(input.rank());
  // The fastest kernels read both operands along the depth.
  if (input.constant() != nullptr) return Wish{is_left ? row_major : column_major(input.rank()), packed, element_};
  if (is_left && batch_count(node_.input(1).shape()) == 1) return Wish{row_major, matrix, element_};
  const Shape& shape = input.shape();
  const bool has_one_batch_axis =
      std::count_if(shape.begin(), shape.end() - 2, [](auto size) { return size > 1; }) <= 1;
  return Wish{row_major, has_one_batch_axis ? aligned : packed, element_};
}

bool LibraryProduct::is_depthwise() const {
  return is_convolution() && node_.as<Conv>()->groups > 1 && node_.input(1).shape()[1] == 1;
}

bool LibraryProduct::has_narrow_groups() const {
  return is_convolution() && node_.as<Conv>()->groups > 1 && !is_depthwise() && node_.input(1).shape()[1] < 16;
}

bool LibraryProduct::is_matrix_product() const {
  const auto is_point = [](const WindowAxis& axis) { return axis == WindowAxis{1, 1, axis.dilation}; };
  return !is_convolution() ||
         (node_.as<Conv>()->groups == 1 && element_ != DataType::float64 && std::ranges::all_of(window_, is_point));
}

Axes LibraryProduct::order() const {
  const std::int64_t rank = node_.output().rank();
  // cuDNN's kernels for float64 want the channels first.
  return is_convolution() && element_ != DataType::float64 ? channels_last(rank) : all_axes(rank);
}

std::int64_t LibraryProduct::column_axis() const { return is_convolution() ? 1 : node_.output().rank() - 1; }

bool LibraryProduct::is_packed(const Layout& layout) const {
  return Wish{order(), Wish::Need::packed, layout.element}.allows(layout);
}

bool LibraryProduct::can_write(const Layout& output, DataType element, Library library) const {
  if (output.element != element || output.offset * size_of(element) % 16 != 0) return false;
  return library == Library::cudnn ? is_packed(output) : restate(output, library).has_value();
}

std::optional<Layout> LibraryProduct::restate(const Layout& layout, Library library) const {
  if (!is_convolution()) {
    // Products that share their right operand are one product with more rows.
    return as_matrices(layout, batch_count(node_.input(1).shape()) == 1 ? 1 : batch_count(layout.shape));
  }
  if (library == Library::cublaslt) return as_matrices(layout.transposed(order()), 1);
  Shape shape = layout.shape;
  if (window_.size() == 1) shape.insert(shape.begin() + 2, 1);
  const auto rank = std::ssize(shape);
  Layout view = Layout::ordered({layout.element, shape}, order().back() == 1 ? channels_last(rank) : all_axes(rank));
  view.offset = layout.offset;
  return view;
}

Operand LibraryProduct::restate(const Operand& operand, Library library) const {
  const std::optional<Layout> view = restate(pin(operand.layout), library);
  if (!view) failed("a library cannot address {}", to_string(operand.layout.strides));
  return operand.with(*view);
}

Operand LibraryProduct::restate_right(const Operand& right, Library library) const {
  if (is_convolution() && library == Library::cudnn) return restate(right, library);
  const Value value = node_.input(1);
  if (!is_convolution() && value.constant() == nullptr) return restate(right, library);
  const Operand turned =
      restate(is_convolution() ? right : right.with(right.layout.transposed(column_major(value.rank()))), library);
  return turned.with(turned.layout.transposed(column_major(3)));
}

Operand LibraryProduct::restate_per_column(const Operand& operand, Library library) const {
  Shape shape(node_.output().rank(), 1);
  shape[column_axis()] = node_.output().shape()[column_axis()];
  Layout layout = Layout::dense({operand.layout.element, shape});
  layout.offset = operand.layout.offset.pin();
  return restate(operand.with(layout), library);
}

std::optional<LibraryCall> LibraryProduct::call(const Problem& problem, Anchored nodes, Library library,
                                                const Abilities& abilities, bool compiles) const {
  const Epilogue epilogue(problem, nodes);
  const Operand& output = epilogue.output;
  // A library's bias has the type of its result. Only cuBLASLt and compiled tails can keep both in float32.
  const bool needs_wide_bias = is_short_floating(element_) && node_.output().element() == DataType::float32 &&
                               has_large_bias(epilogue, column_axis());
  if (needs_wide_bias && library == Library::cudnn && !compiles) return std::nullopt;
  const bool widens = is_short_floating(element_) &&
                      (output.layout.element == DataType::float32 ? library == Library::cublaslt || compiles
                                                                  : library == Library::cublaslt && needs_wide_bias);
  const DataType type = widens ? DataType::float32 : element_;
  // A result that is stored in float32 may need its range, and nothing would notice an overflow on the way there.
  if (type == DataType::float16 && output.layout.element == DataType::float32) return std::nullopt;
  const std::int64_t columns = output.layout.shape[column_axis()].pin();
  const auto can_add = [&](const Operand& term) { return term.layout.element == type && is_packed(pin(term.layout)); };
  auto [fused, remainder] =
      divide(epilogue, {type, column_axis(), can_add}, needs_wide_bias && !widens ? Abilities{} : abilities);
  // The pattern that cuDNN's ready-made kernels match has a bias.
  if (library == Library::cudnn && !compiles && !fused.is_identity() && !fused.bias)
    fused.bias = pack(Constant(make_tensor(type, {columns}, std::vector<double>(columns))), std::nullopt);
  if (fused.bias) fused.bias = restate_per_column(*fused.bias, library);
  if (fused.residual) fused.residual = restate(*fused.residual, library);

  LibraryCall call{.library = library,
                   .window = library == Library::cudnn ? window_ : Window{},
                   .left = restate(problem.operand(node_.input(0)), library),
                   .right = restate_right(problem.operand(node_.input(1)), library),
                   .epilogue = std::move(fused),
                   .compiles = compiles,
                   .allows_tf32 = target_.tf32 && element_ == DataType::float32,
                   .allows_transforms = target_.libraries == Libraries::preferred && element_ == DataType::float32,
                   .scratch = {problem.workspace, Layout::dense({DataType::uint8, {}})}};
  if (call.window.size() == 1) call.window.insert(call.window.begin(), WindowAxis{});

  const bool is_direct = can_write(pin(output.layout), type, library);
  Operand result = output;
  if (compiles) {
    if (!is_direct || !suits_cudnn(remainder.expression)) return std::nullopt;
    for (Operand& operand : remainder.operands) {
      const bool is_whole = is_packed(pin(operand.layout));
      if (!is_whole && (operand.layout.offset != 0 || !varies_only_along(operand.layout, column_axis())))
        return std::nullopt;
      operand = is_whole ? restate(operand, library) : restate_per_column(operand, library);
    }
    call.tail = std::move(remainder);
  } else if (!is_direct || !remainder.is_identity()) {
    // The output may have taken the place of an operand that is laid out like it, and which the finish has yet to read.
    const auto may_share = [&](const Operand& operand) {
      return operand.constant() == nullptr && operand.layout == output.layout;
    };
    if (!is_direct || std::ranges::any_of(remainder.operands, may_share)) {
      result = {problem.workspace, SizedLayout::ordered({type, output.layout.shape}, order())};
      call.scratch.layout.offset = round_up(element_count(output.layout.shape) * size_of(type), scratch_alignment);
    }
    call.finish = finishing_kernel(remainder, result, output, target_);
  }
  call.result = restate(result, library);
  call.scratch_limit = target_.workspace_limit - call.scratch.layout.offset.pin();
  return call;
}

}  // namespace inferfuse::cuda
