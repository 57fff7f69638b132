#include "importers/onnx/size_tables.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/gather.h"
#include "graph/operators/pad.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/reduce.h"
#include "graph/operators/views.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "graph/tensors/size_trace.h"

namespace inferfuse {
namespace {

/// Shapes and pads are far shorter.
constexpr std::int64_t max_elements = 256;
/// How many nodes are followed back. One ONNX node makes fewer.
constexpr int max_visits = 64;

Shape bits_of(const Tensor& tensor) {
  if (!is_floating(tensor.type())) return to_integers(tensor);
  Shape bits;
  for (const double number : to_doubles(tensor)) bits.push_back(std::bit_cast<std::int64_t>(number));
  return bits;
}

Tensor from_bits(const TensorType& type, const Shape& bits) {
  if (!is_floating(type.element)) return make_integers(type.shape, bits).cast(type.element);
  std::vector<double> numbers;
  for (const std::int64_t word : bits) numbers.push_back(std::bit_cast<double>(word));
  return make_tensor(type.element, type.shape, numbers);
}

/// Absent for what the arithmetic of sizes does not cover.
std::optional<Size> apply_to_sizes(const Step& step, const Sizes& earlier) {
  const Size& a = earlier.at(step.arguments[0]);
  const Size& b = earlier.at(step.arguments[arity(step.primitive) > 1 ? 1 : 0]);
  // clang-format off
  switch (step.primitive) {
    case Primitive::cast: return step.type == DataType::boolean ? Size(a != 0) : a;
    case Primitive::select: return a != 0 ? b : earlier.at(step.arguments[2]);
    case Primitive::add: return a + b;
    case Primitive::sub: return a - b;
    case Primitive::mul: return a * b;
    case Primitive::div: return b == 0 ? 0 : a / b;
    case Primitive::rem: return b == 0 ? 0 : a % b;
    case Primitive::min: return smaller(a, b);
    case Primitive::max: return larger(a, b);
    case Primitive::neg: return -a;
    case Primitive::abs: return a < 0 ? -a : a;
    case Primitive::equal: return a == b;
    case Primitive::less: return a < b;
    case Primitive::less_equal: return a <= b;
    default: return std::nullopt;
  }
  // clang-format on
}

std::optional<Size> as_arithmetic(const Expression& expression, const Sizes& operands) {
  Sizes values;
  for (const Step& step : expression.steps()) {
    if (step.type != DataType::int64 && step.type != DataType::int32 && step.type != DataType::boolean)
      return std::nullopt;
    const std::optional<Size> value = step.primitive == Primitive::operand   ? operands[step.arguments[0]]
                                      : step.primitive == Primitive::literal ? Size(step.bits)
                                                                             : apply_to_sizes(step, values);
    if (!value || (step.type == DataType::int32 && (*value < INT32_MIN || *value > INT32_MAX))) return std::nullopt;
    values.push_back(*value);
  }
  return values.back();
}

/// One element of a pointwise node's result.
Size compute(const Node& node, const Sizes& operands) {
  const Expression& expression = node.as<Pointwise>()->expression;
  if (const std::optional<Size> result = as_arithmetic(expression, operands)) return *result;

  std::vector<DataType> types;
  std::string name = to_string(expression);
  for (const Value input : node.inputs()) name += fmt::format(" {}", to_string(types.emplace_back(input.element())));
  const Size result =
      SizeTrace::call('{' + name + '}', operands, [expression, types](std::span<const std::int64_t> bits) {
        std::vector<Tensor> scalars;
        scalars.reserve(types.size());
        for (std::size_t i = 0; i < types.size(); ++i) scalars.push_back(from_bits({types[i], {}}, {bits[i]}));
        return bits_of(interpret(expression, scalars, {}))[0];
      });
  return expression.type() == DataType::boolean ? result.decide() : result;
}

/// Runs `op` on the places that its inputs' elements have in one list, and so learns where it moves each.
Sizes rearrange(const Operator& op, const Values& inputs, const std::vector<Sizes>& elements) {
  Sizes pool;
  std::vector<Tensor> places;
  for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
    Shape numbers = all_axes(std::ssize(elements[slot]));
    for (std::int64_t& number : numbers) number += std::ssize(pool);
    const bool is_indices = slot == 1 && dynamic_cast<const Gather*>(&op) != nullptr;
    places.push_back(make_integers(inputs[slot].shape(), is_indices ? elements[slot].pin() : numbers));
    pool.insert(pool.end(), elements[slot].begin(), elements[slot].end());
  }
  return select_axes(pool, to_integers(op.evaluate(places)[0]));
}

std::optional<Sizes> elements_of(Value value, int& visits_left) {
  const Node& node = *value.node;
  if (--visits_left < 0 || !value.sizes().are_constant() || element_count(value.shape()) > max_elements)
    return std::nullopt;
  if (const Constant* constant = value.constant()) return bits_of(constant->value());
  if (!node.follows_sizes()) return std::nullopt;
  if (const auto* table = node.as<SizeTable>())
    return table->elements() != nullptr ? std::optional(*table->elements()) : std::nullopt;
  if (node.op()->has_free_sizes()) return std::nullopt;

  std::vector<Sizes> inputs;
  for (const Value input : node.inputs()) {
    std::optional<Sizes> elements = elements_of(input, visits_left);
    if (!elements) return std::nullopt;
    inputs.push_back(std::move(*elements));
  }
  if (node.as<View>() != nullptr || node.as<Concat>() != nullptr || node.as<Pad>() != nullptr ||
      (node.as<Gather>() != nullptr && inputs[1].are_constant()))
    return rearrange(*node.op(), node.inputs(), inputs);

  const auto* reduce = node.as<Reduce>();
  if (reduce != nullptr && reduce->kind == Reduce::Kind::product && value.element() == DataType::int64 &&
      element_count(value.shape()) == 1) {
    Size product = 1;
    for (const Size& factor : inputs[0]) product *= factor;
    return Sizes{product};
  }
  if (node.as<Pointwise>() == nullptr) return std::nullopt;
  std::vector<Sizes> operands(element_count(value.shape()));
  for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
    const Sizes spread = rearrange(Broadcast(value.sizes()), {node.input(slot)}, {inputs[slot]});
    for (std::size_t i = 0; i < operands.size(); ++i) operands[i].push_back(spread[i]);
  }
  Sizes results;
  for (const Sizes& each : operands) results.push_back(compute(node, each));
  return results;
}

}  // namespace

SizeTable::SizeTable(SizedType type, Sizes arguments, Maker make)
    : type_(std::move(type)), arguments_(std::move(arguments)), make_(std::move(make)) {
  static std::atomic<std::uint64_t> makers = 0;
  if (make_) serial_ = ++makers;
}

Tensor SizeTable::at(const SizeValues& value_of) const { return make(value_of(type_.shape), value_of(arguments_)); }

std::string SizeTable::attributes() const {
  return fmt::format("{} {} maker={}", to_string(type_), to_string(arguments_), serial_);
}

std::vector<Tensor> SizeTable::evaluate(Tensors /*inputs*/) const {
  return {make(type_.shape.pin(), arguments_.pin())};
}

OperatorPtr SizeTable::with_sizes(const SizeMap& map) const {
  auto copy = std::make_shared<SizeTable>(*this);
  copy->type_.shape = mapped(type_.shape, map);
  copy->arguments_ = mapped(arguments_, map);
  return copy;
}

Tensor SizeTable::make(const Shape& shape, const Shape& arguments) const {
  return make_ ? make_(arguments).cast(type_.element).reshaped(shape) : from_bits({type_.element, shape}, arguments);
}

namespace importer {

Value size_table(Graph& graph, SizeTable table) {
  if (!table.has_free_sizes()) return constant(graph, table.evaluate({})[0]);
  return graph.add(std::make_shared<SizeTable>(std::move(table)), {})[0];
}

std::optional<Sizes> elements_of(Value value) {
  int visits_left = max_visits;
  return inferfuse::elements_of(value, visits_left);
}

Value folded(Value value) {
  if (!value.node->follows_sizes() || value.node->as<SizeTable>() != nullptr) return value;
  std::optional<Sizes> elements = elements_of(value);
  return elements ? size_table(value.graph(), {value.sized_type(), std::move(*elements)}) : value;
}

Values copy_with_sizes(const Values& values, Graph& into, const SizeMap& map) {
  // Lowering adds at the end, so serials give an order that can be run.
  std::map<std::int64_t, const Node*> needed;
  for (Values pending = values; !pending.empty();) {
    const Node* node = pending.back().node;
    pending.pop_back();
    if (needed.emplace(node->serial(), node).second)
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
  }
  std::map<const Node*, Values> copies;
  const auto copies_of = [&](Values originals) {
    for (Value& value : originals) value = copies.at(value.node)[value.index];
    return originals;
  };
  for (const auto& [serial, node] : needed) {
    if (const Constant* known = node->output().constant()) {
      copies[node] = {into.add_constant(*known)};
      continue;
    }
    if (!node->follows_sizes()) failed("{} depends on data", to_string(node->output().sized_type()));
    into.set_origins(node->origins());
    copies[node] =
        into.add(node->op()->has_free_sizes() ? node->op()->with_sizes(map) : node->op(), copies_of(node->inputs()));
  }
  return copies_of(values);
}

}  // namespace importer
}  // namespace inferfuse
