#include "runtime/api/carried_state.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace inferfuse {
namespace {

std::size_t position_of(const std::vector<TensorInfo>& infos, std::string_view name, std::string_view role) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  if (found == infos.end()) invalid("cannot carry '{}': the model has no such {}", name, role);
  return found - infos.begin();
}

std::span<const Dimension> dimensions_of(const TensorInfo& info) {
  return info.shape ? *info.shape : std::span<const Dimension>();
}

bool is_free(const Dimension& dimension) { return !dimension.size; }

/// The size that the caller's inputs give to the dimension of this name.
std::optional<std::int64_t> size_named(const std::string& symbol, const std::vector<TensorInfo>& declared,
                                       const InputViews& given) {
  for (std::size_t input = 0; input < declared.size() && !symbol.empty(); ++input) {
    const std::span dimensions = dimensions_of(declared[input]);
    const auto found = std::ranges::find(dimensions, symbol, &Dimension::symbol);
    if (found != dimensions.end()) return given[input].shape[found - dimensions.begin()];
  }
  return std::nullopt;
}

/// The sizes of a carried tensor's free axes that are those of the caller's inputs, such as the batch.
std::vector<std::optional<std::int64_t>> sizes_given(const TensorInfo& info, const std::vector<TensorInfo>& declared,
                                                     const InputViews& given) {
  const std::span dimensions = dimensions_of(info);
  std::vector<std::optional<std::int64_t>> sizes;
  for (const Dimension& each : dimensions)
    sizes.push_back(is_free(each) ? size_named(each.symbol, declared, given) : std::nullopt);
  if (std::ranges::count_if(dimensions, is_free) < 2) return sizes;
  // Of several, the first is the batch even without a name, and the last is the past even with the new tokens' name.
  if (is_free(dimensions[0]) && !sizes[0] && !given.empty() && !given[0].shape.empty()) sizes[0] = given[0].shape[0];
  std::size_t last = 0;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (is_free(dimensions[axis]) && !sizes[axis]) return sizes;
    if (is_free(dimensions[axis])) last = axis;
  }
  sizes[last].reset();
  return sizes;
}

}  // namespace

CarriedState::CarriedState(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs,
                           const Carry& carry, Executor& executor)
    : carriers_(outputs.size()) {
  for (const auto& [input, output] : carry) position_of(inputs, input, "needed input");
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const TensorInfo& info = inputs[input];
    const auto pair = carry.find(info.name);
    if (pair == carry.end()) {
      inputs_.push_back(info);
      continue;
    }
    const std::size_t output = position_of(outputs, pair->second, "output");
    if (carriers_[output]) invalid("output '{}' cannot be carried to two inputs", pair->second);
    if (outputs[output].type != info.type) {
      invalid("output '{}' is {}, and cannot be carried to '{}', which is {}", pair->second,
              to_string(outputs[output].type), info.name, to_string(info.type));
    }
    carriers_[output] = tensors_.size();
    tensors_.push_back({{info, executor}});
    ends_.push_back({input, output});
  }
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (!carriers_[output]) outputs_.push_back(outputs[output]);
  }
}

void CarriedState::reset() {
  for (Slot& slot : tensors_) slot.tensor.reset();
}

Tensor CarriedState::get(std::string_view input) const { return tensors_[number_of(input)].tensor.get(); }

void CarriedState::set(std::string_view input, const Tensor& tensor) {
  CarriedTensor& carried = tensors_[number_of(input)].tensor;
  check_type(carried.declared(), type_of(tensor));
  carried.set(tensor);
}

void CarriedState::reorder(const Shape& rows) {
  std::vector<std::pair<CarriedTensor*, std::int64_t>> batched;
  for (Slot& slot : tensors_) {
    const TensorInfo& info = slot.tensor.declared();
    const std::optional<std::int64_t> axis = batch_axis(info);
    Shape shape = slot.tensor.shape().value_or(Shape());
    if (!axis || shape.empty()) continue;
    for (const std::int64_t row : rows) {
      if (row < 0 || row >= shape[*axis]) invalid("'{}' has {} rows, and no row {}", info.name, shape[*axis], row);
    }
    shape[*axis] = std::ssize(rows);
    check_type(info, {info.type, shape});
    batched.emplace_back(&slot.tensor, *axis);
  }
  for (const auto& [tensor, axis] : batched) tensor->reorder(axis, rows);
}

InputViews CarriedState::begin_run(const InputViews& given) {
  InputViews inputs = given;
  inputs.reserve(given.size() + tensors_.size());
  for (Slot& slot : tensors_) slot.was_reset = !slot.tensor.shape();
  for (std::size_t number = 0; number < tensors_.size(); ++number) {
    Slot& slot = tensors_[number];
    const TensorInfo& info = slot.tensor.declared();
    Shape shape = slot.tensor.shape().value_or(Shape());
    if (slot.was_reset) {
      const auto given_sizes = sizes_given(info, inputs_, given);
      if (!info.shape)
        invalid("the model declares no shape for '{}', so it must be set before the first run", info.name);
      for (const Dimension& each : *info.shape)
        shape.push_back(each.size.value_or(given_sizes[shape.size()].value_or(0)));
      slot.tensor.set_zeros(shape);
    }
    inputs.insert(inputs.begin() + static_cast<std::ptrdiff_t>(ends_[number].input.value_or(0)),
                  {info.type, std::move(shape)});
  }
  given_ = given;
  return inputs;
}

bool CarriedState::resume_run(const InputViews& given, std::span<const std::int64_t> arguments, InputViews& inputs) {
  std::size_t number = 0;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const bool is_carried = number < ends_.size() && ends_[number].input == input;
    const CarriedTensor* tensor = is_carried ? &tensors_[number++].tensor : nullptr;
    if (is_carried && (!tensor->shape() || !tensor->lies_in(inputs[input]))) return false;
    const Shape& shape = is_carried ? *tensor->shape() : given[input - number].shape;
    const std::size_t rank = inputs[input].shape.size();
    if (!std::ranges::equal(shape, arguments.first(rank))) return false;
    arguments = arguments.subspan(rank);
    if (!is_carried) inputs[input] = given[input - number];
  }
  for (Slot& slot : tensors_) slot.was_reset = false;
  given_ = given;
  return true;
}

void CarriedState::bind_inputs(const PlannedStage& stage, const Program& program, InputViews& inputs) {
  for (std::size_t number = 0; number < tensors_.size(); ++number) {
    const CarriedUse& use = stage.plan->carried[number];
    CarriedTensor& tensor = tensors_[number].tensor;
    if (!use.ends.input) continue;
    TensorView<void> view = use.taken
                                ? tensor.lay_out(stage.sizes(*use.taken),
                                                 use.in_place ? program.stored_type(*use.ends.input) : std::nullopt)
                                : TensorView<void>{tensor.declared().type, {0}};
    inputs[*use.ends.input] = {view.type, std::move(view.shape), view.data, view.location};
  }
}

std::vector<TensorType> CarriedState::returned(const PlannedStage& stage) const {
  std::vector<TensorType> types;
  for (std::size_t output = 0; output < stage.plan->results.size(); ++output) {
    if (!carriers_[output]) types.push_back(stage.sizes(stage.plan->results[output]));
  }
  return types;
}

OutputViews CarriedState::bind_outputs(const PlannedStage& stage, const InputViews& inputs) {
  OutputViews outputs;
  outputs.reserve(stage.plan->results.size());
  for (const SizedType& sized : stage.plan->results) {
    const std::optional<std::size_t> number = carriers_[outputs.size()];
    if (!number) {
      outputs.emplace_back();
      continue;
    }
    Slot& slot = tensors_[*number];
    const CarriedUse& use = stage.plan->carried[*number];
    const TensorType type{sized.element, stage.sizes(use.empty_result ? *use.empty_result
                                                     : use.in_place   ? *use.in_place
                                                                      : sized.shape)};
    if (!is_placeholder(slot, type.shape)) {
      with_context([] { return std::string("an output cannot be carried"); },
                   [&] { check_type(slot.tensor.declared(), type); });
    }
    if (use.in_place && use.ends.input) {
      const TensorView<const void>& same = inputs[*use.ends.input];
      outputs.push_back({same.type, same.shape, const_cast<void*>(same.data), same.location});
    } else {
      outputs.push_back(slot.tensor.spare(type));
    }
  }
  return outputs;
}

void CarriedState::place_outputs(const OutputViews& given, OutputViews& outputs) const {
  auto next = given.begin();
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (!carriers_[output]) outputs[output] = *next++;
  }
}

TensorView<void> CarriedState::change_type(std::size_t output, DataType element) {
  return tensors_.at(carriers_[output].value_or(tensors_.size())).tensor.change_type(element);
}

void CarriedState::finish_run(const PlannedStage& stage) {
  for (std::size_t number = 0; number < tensors_.size(); ++number) {
    Slot& slot = tensors_[number];
    const CarriedUse& use = stage.plan->carried[number];
    if (use.empty_result) {
      if (const Shape shape = stage.sizes(*use.empty_result); !is_placeholder(slot, shape))
        slot.tensor.set_zeros(shape);
    } else if (use.in_place) {
      slot.tensor.grow_to(*use.in_place, stage.sizes);
    } else if (!is_placeholder(slot, stage.sizes(stage.plan->results[use.ends.output].shape))) {
      slot.tensor.take_spare();
    }
  }
}

void CarriedState::abandon_run() {
  for (Slot& slot : tensors_) {
    if (slot.was_reset) slot.tensor.reset();
  }
}

std::size_t CarriedState::number_of(std::string_view input) const {
  const auto found = std::ranges::find_if(tensors_, [&](const Slot& s) { return s.tensor.declared().name == input; });
  if (found == tensors_.end()) invalid("the context carries no input '{}'", input);
  return found - tensors_.begin();
}

/// The first axis, unless the caller's first input has a free batch. Then it is the axis of that name, or else the
/// first that is free.
std::optional<std::int64_t> CarriedState::batch_axis(const TensorInfo& info) const {
  const std::span leader = inputs_.empty() ? std::span<const Dimension>() : dimensions_of(inputs_[0]);
  const std::span dimensions = dimensions_of(info);
  if (leader.empty() || !is_free(leader[0]) || dimensions.empty()) return 0;
  auto found = std::ranges::find(dimensions, leader[0].symbol, &Dimension::symbol);
  if (leader[0].symbol.empty() || found == dimensions.end()) found = std::ranges::find_if(dimensions, is_free);
  return found != dimensions.end() ? std::optional(found - dimensions.begin()) : std::nullopt;
}

/// A merged decoder gives a tensor without rows in place of the encoder's keys and values, which it leaves unchanged.
bool CarriedState::is_placeholder(const Slot& slot, const Shape& result) const {
  if (result.empty() || result[0] != 0) return false;
  const auto given_sizes = sizes_given(slot.tensor.declared(), inputs_, given_);
  return !given_sizes.empty() && given_sizes[0].value_or(0) > 0;
}

}  // namespace inferfuse
