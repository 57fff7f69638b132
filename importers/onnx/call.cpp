#include "importers/onnx/call.h"

#include "graph/ir/build.h"
#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "importers/onnx/bytecode.h"
#include "importers/onnx/file/element_type.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/random_key.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse::importer {
namespace {

template <class T>
T attribute(const Instruction& instruction, std::string_view name, std::optional<T> fallback, std::string_view kind) {
  const auto entry = instruction.attributes.find(name);
  if (entry == instruction.attributes.end()) {
    if (!fallback) invalid("attribute '{}' is missing", name);
    return *std::move(fallback);
  }
  const T* value = std::get_if<T>(entry->second);
  if (value == nullptr) invalid("attribute '{}' must be {}", name, kind);
  return *value;
}

void check_single(Value value) {
  if (element_count(value.sizes()) != 1) invalid("expected a single number, not {}", to_string(value.sized_type()));
}

}  // namespace

std::int64_t Call::opset() const { return instruction_.opset; }

std::int64_t Call::rows_wanted() const { return instruction_.rows_wanted; }

bool Call::meets_nan() const { return instruction_.meets_nan; }

std::size_t Call::input_count() const { return instruction_.inputs.size(); }

bool Call::has_input(std::size_t index) const { return binding(index).kind != Binding::Kind::none; }

Value Call::input(std::size_t index) const {
  if (!has_input(index)) invalid("input {} is missing", index);
  if (binding(index).kind != Binding::Kind::tensor) invalid("input {} must be a tensor, not a sequence", index);
  const Value value = binding(index).tensors[0];
  // An empty tensor is known in full, so work on it can fold.
  const bool is_empty = value.constant() == nullptr && element_count(value.sizes()) == 0;
  return is_empty ? graph_.add_constant(Constant(Tensor(value.element(), value.shape()))) : value;
}

Value Call::floats(std::size_t index) const {
  const Value value = input(index);
  if (!is_floating(value.element())) invalid("input {} must be floating-point", index);
  return value;
}

Value Call::input_of_rank(std::size_t index, std::int64_t rank) const {
  const Value value = input(index);
  if (value.rank() != rank) invalid("input {} must have rank {}", index, rank);
  return value;
}

Values Call::inputs() const {
  Values values{input(0)};
  for (std::size_t index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Values& Call::sequence(std::size_t index) const {
  if (binding(index).kind != Binding::Kind::sequence) invalid("input {} must be a sequence", index);
  return slots_[instruction_.inputs[index]].tensors;
}

const Binding& Call::binding(std::size_t index) const {
  static const Binding none;
  return index < input_count() && instruction_.inputs[index] != no_slot ? slots_[instruction_.inputs[index]] : none;
}

std::optional<Value> Call::attribute_or_input(std::string_view name, std::size_t index) const {
  if (has(name) && has_input(index)) invalid("'{}' is both an attribute and an input", name);
  if (has(name)) return tensor(name);
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

std::size_t Call::output_count() const { return instruction_.outputs.size(); }

bool Call::wants_output(std::size_t index) const {
  return index < output_count() && instruction_.outputs[index] != no_slot;
}

bool Call::has(std::string_view name) const { return instruction_.attributes.contains(name); }

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  return attribute(instruction_, name, fallback, "an integer");
}

float Call::real(std::string_view name, std::optional<float> fallback) const {
  return attribute(instruction_, name, fallback, "a float");
}

std::string Call::text(std::string_view name, std::optional<std::string> fallback) const {
  return attribute(instruction_, name, std::move(fallback), "a string");
}

Shape Call::integers(std::string_view name, std::optional<Shape> fallback) const {
  return attribute(instruction_, name, std::move(fallback), "a list of integers");
}

std::vector<float> Call::reals(std::string_view name) const {
  return attribute(instruction_, name, std::optional(std::vector<float>()), "a list of floats");
}

std::vector<std::string> Call::texts(std::string_view name) const {
  return attribute(instruction_, name, std::optional(std::vector<std::string>()), "a list of strings");
}

DataType Call::type(std::string_view name, std::optional<DataType> fallback) const {
  return fallback && integer(name, 0) == 0 ? *fallback : element_type(integer(name));
}

Value Call::tensor(std::string_view name) const {
  if (!has(name)) invalid("attribute '{}' is missing", name);
  const Attribute* value = instruction_.attributes.at(name);
  if (const auto* stored = std::get_if<Constant>(value)) return graph_.add_constant(*stored);
  if (const auto* number = std::get_if<std::int64_t>(value)) return constant(graph_, make_integers({}, {*number}));
  if (const auto* list = std::get_if<Shape>(value)) return constant(graph_, make_integers({std::ssize(*list)}, *list));
  if (const auto* number = std::get_if<float>(value))
    return constant(graph_, make_tensor(DataType::float32, {}, {*number}));
  const auto* list = std::get_if<std::vector<float>>(value);
  if (list == nullptr) invalid("attribute '{}' must hold numbers", name);
  return constant(graph_, make_tensor(DataType::float32, {std::ssize(*list)}, {list->begin(), list->end()}));
}

Value Call::without_data(Value value) {
  // The longest real parameter lists the sizes of a split's parts, each of which becomes a node.
  if (element_count(value.sizes()) > max_nodes) invalid("{} is too large for a parameter", to_string(value.type()));
  if (value.constant() != nullptr || value.node->follows_sizes()) return value;
  if (element_count(value.shape()) == 0) return constant(graph_, {value.element(), value.shape()});
  if (answers_.empty()) throw Question(value);
  const Value answer = answers_.front();
  answers_ = answers_.subspan(1);
  return answer;
}

Tensor Call::read(Value value) {
  value = without_data(value);
  if (const Constant* known = value.constant()) return known->value();
  Graph scratch;
  return copy_with_sizes({value}, scratch, [](const Size& size) { return size.pin(); })[0].constant()->value();
}

Shape Call::read_integers(Value value) {
  if (is_floating(value.element())) invalid("expected integers, not {}", to_string(value.type()));
  return to_integers(read(value));
}

std::int64_t Call::read_integer(Value value) {
  check_single(value);
  return read_integers(value)[0];
}

double Call::read_real(Value value) {
  check_single(value);
  return to_doubles(read(value))[0];
}

std::optional<Shape> Call::read_integers(std::string_view name, std::size_t index) {
  const std::optional<Value> value = attribute_or_input(name, index);
  return value ? std::optional(read_integers(*value)) : std::nullopt;
}

Sizes Call::read_sizes(Value value) {
  if (is_floating(value.element())) invalid("expected integers, not {}", to_string(value.type()));
  value = without_data(value);
  std::optional<Sizes> elements = elements_of(value);
  return elements ? std::move(*elements) : Sizes(read_integers(value));
}

Size Call::read_size(Value value) {
  check_single(value);
  return read_sizes(value)[0];
}

std::optional<Sizes> Call::read_sizes(std::string_view name, std::size_t index) {
  const std::optional<Value> value = attribute_or_input(name, index);
  return value ? std::optional(read_sizes(*value)) : std::nullopt;
}

Value Call::keep(Value work) {
  if (kept_ == work_.size()) work_.push_back(work);
  return work_[kept_++];
}

Draw Call::draw() {
  if (latest_draw_.key.node == nullptr) latest_draw_.key = graph_.add_input(type_of(random_key(0, 0)));
  ++latest_draw_.turn;
  return latest_draw_;
}

}  // namespace inferfuse::importer
