#include "importers/onnx/operators/einsum.h"

#include <algorithm>

#include "importers/onnx/formulas.h"

namespace inferfuse::importer {
namespace {

/// A label for each axis: a letter, or for an axis of the ellipsis its distance from the end, counted from 1.
/// The limit on ranks keeps the two apart.
using Labels = std::string;

struct Operand {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

bool is_letter(char label) { return (label >= 'A' && label <= 'Z') || (label >= 'a' && label <= 'z'); }

template <class Predicate>
Labels filter(Labels labels, const Predicate& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

Labels parse_term(std::string_view term, std::int64_t ellipsis_axes) {
  Labels labels = filter(Labels(term), is_letter);
  const std::size_t dots = term.find("...");
  if (term.size() != labels.size() + (dots == Labels::npos ? 0 : 3)) invalid("cannot read the term '{}'", term);
  for (std::int64_t axis = 1; dots != Labels::npos && axis <= ellipsis_axes; ++axis) {
    labels.insert(dots, 1, static_cast<char>(axis));
  }
  return labels;
}

Axes axes_of(const Operand& operand, const Labels& labels) {
  Axes axes;
  for (const char label : labels) axes.push_back(static_cast<std::int64_t>(operand.labels.find(label)));
  return axes;
}

/// Takes the diagonal wherever two axes have the same label.
Operand take_diagonals(Operand operand) {
  auto& [x, labels] = operand;
  for (std::int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const auto first = static_cast<std::int64_t>(labels.find(labels[axis]));
    if (first == axis) continue;
    const std::int64_t size = x.sizes()[first].pin();
    if (x.sizes()[axis] != size) invalid("the axes labelled '{}' differ in size", labels[axis]);
    x = slice(merge_axes(move_axis(x, axis, first + 1), first, first + 2), first, 0, size, size + 1);
    labels.erase(axis, 1);
  }
  return operand;
}

Operand sum_unneeded(const Operand& operand, const Labels& needed) {
  const Labels kept = filter(operand.labels, [&](char label) { return has(needed, label); });
  const Axes summed = axes_of(operand, filter(operand.labels, [&](char label) { return !has(needed, label); }));
  return {reshape(sum(operand.value, summed), select_axes(operand.value.sizes(), axes_of(operand, kept))), kept};
}

/// The product of two operands, summed over the labels that are not needed later.
Operand contract(Operand a, Operand b, const Labels& needed) {
  a = sum_unneeded(a, needed + b.labels);
  b = sum_unneeded(b, needed + a.labels);
  const Labels batch = filter(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
  const Labels inner = filter(a.labels, [&](char label) { return !has(needed, label); });
  const Labels rows = filter(a.labels, [&](char label) { return !has(b.labels, label); });
  const Labels columns = filter(b.labels, [&](char label) { return !has(a.labels, label); });
  const auto shape = [](const Operand& x, const Labels& labels) {
    return select_axes(x.value.sizes(), axes_of(x, labels));
  };
  const Sizes depth = broadcast_shapes(shape(a, inner), shape(b, inner));
  const auto matrices = [&](const Operand& x, const Labels& outer) {
    const Sizes front = shape(x, batch + outer);
    const Value ordered = broadcast(transpose(x.value, axes_of(x, batch + outer + inner)), joined(front, depth));
    return merge_axes(merge_axes(ordered, std::ssize(front), ordered.rank()), std::ssize(batch), std::ssize(front));
  };
  const Value product = matmul(matrices(a, rows), swap_last_axes(matrices(b, columns)));
  const Sizes result = joined(joined(sizes(product, 0, std::ssize(batch)), shape(a, rows)), shape(b, columns));
  return {reshape(product, result), batch + rows + columns};
}

/// Without an arrow the result has the ellipsis, and then the letters that occur once, in order.
std::string implicit_result(const Labels& all) {
  Labels once = filter(all, [&](char label) { return is_letter(label) && std::ranges::count(all, label) == 1; });
  std::ranges::sort(once);
  return "..." + once;
}

}  // namespace

Value einsum(std::string equation, const Values& operands) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ',';
  if (std::ranges::count(terms, ',') != std::ssize(operands))
    invalid("'{}' does not have a term for each input", equation);

  std::vector<Operand> factors;
  Labels all;
  std::int64_t ellipsis_axes = 0;
  std::size_t start = 0;
  for (const Value value : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const std::int64_t unnamed = value.rank() - std::ranges::count_if(term, is_letter);
    const Labels labels = parse_term(term, unnamed);
    if (std::ssize(labels) != value.rank()) invalid("the term '{}' does not suit {}", term, to_string(value.sizes()));
    ellipsis_axes = std::max(ellipsis_axes, unnamed);
    all += labels;
    factors.push_back(take_diagonals({value, labels}));
  }
  const Labels result =
      parse_term(arrow == Labels::npos ? implicit_result(all) : equation.substr(arrow + 2), ellipsis_axes);
  for (const char label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1)
      invalid("the result's label '{}' is new or repeated", label);
  }

  Operand product = factors[0];
  for (std::size_t index = 1; index < factors.size(); ++index) {
    Labels needed = result;
    for (const Operand& later : std::span(factors).subspan(index + 1)) needed += later.labels;
    product = contract(product, factors[index], needed);
  }
  product = sum_unneeded(product, result);
  return transpose(product.value, axes_of(product, result));
}

}  // namespace inferfuse::importer
