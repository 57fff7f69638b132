#include "graph/constant.h"

#include <algorithm>
#include <mutex>

#include "graph/quantised.h"

namespace inferfuse {
namespace {

/// Shapes, indices and biases stay below this many elements.
constexpr std::int64_t small_size = 4096;
/// Bounds the recursion of value(), and the work that it repeats where recipes share ingredients.
constexpr std::int64_t max_recipe_steps = 64;

struct Storage {
  std::mutex mutex;
  Tensor data;
  /// If set, it stands in for `data`.
  std::function<Tensor()> restore;
};

}  // namespace

struct Constant::State {
  TensorType type;
  Digest digest;
  /// Null for a recipe.
  std::shared_ptr<Storage> storage;
  OperatorPtr op;
  std::vector<Constant> inputs;
  std::size_t output = 0;
  std::int64_t steps = 0;
};

Constant::Constant(Tensor tensor) {
  const TensorType type = type_of(tensor);
  const Digest digest = Digest{}.then(to_string(type)).then(tensor.bytes());
  state_ = std::make_shared<State>(State{type, digest, std::make_shared<Storage>()});
  state_->storage->data = std::move(tensor);
}

std::vector<Constant> Constant::fold(const OperatorPtr& op, std::vector<Constant> inputs) {
  std::vector<TensorType> input_types;
  Digest digest = Digest{}.then(op->name()).then(op->attributes());
  std::int64_t steps = 1;
  for (const Constant& input : inputs) {
    input_types.push_back(input.type());
    digest = digest.then(input.digest());
    steps += input.state_->steps;
  }
  const std::vector<TensorType> types = op->infer(input_types);
  const bool small =
      std::ranges::all_of(types, [](const auto& type) { return element_count(type.shape) <= small_size; });

  std::vector<Constant> results;
  const auto is_quantised = [](const TensorType& type) {
    return is_8_bit(type.element) && element_count(type.shape) > 1;
  };
  if ((small && steps == 1 && std::ranges::none_of(input_types, is_quantised)) || steps > max_recipe_steps) {
    std::vector<Tensor> values;
    values.reserve(inputs.size());
    for (const Constant& input : inputs) values.push_back(input.value());
    for (Tensor& result : op->evaluate(values)) results.emplace_back(std::move(result));
    return results;
  }
  for (State recipe{.op = op, .inputs = std::move(inputs), .steps = steps}; recipe.output < types.size();
       ++recipe.output) {
    recipe.type = types[recipe.output];
    recipe.digest = digest.then(std::to_string(recipe.output));
    results.push_back(Constant(std::make_shared<State>(recipe)));
  }
  return results;
}

const TensorType& Constant::type() const { return state_->type; }

const Digest& Constant::digest() const { return state_->digest; }

const OperatorPtr& Constant::recipe() const { return state_->op; }

std::span<const Constant> Constant::ingredients() const { return state_->inputs; }

Tensor Constant::value() const {
  if (Storage* storage = state_->storage.get()) {
    const std::scoped_lock lock(storage->mutex);
    return storage->restore ? storage->restore() : storage->data;
  }
  std::vector<Tensor> values;
  values.reserve(state_->inputs.size());
  for (const Constant& input : state_->inputs) values.push_back(input.value());
  return state_->op->evaluate(values).at(state_->output);
}

void Constant::release(std::function<Tensor()> restore) const {
  Storage* storage = state_->storage.get();
  if (storage == nullptr) return;
  const std::scoped_lock lock(storage->mutex);
  if (storage->restore) return;
  storage->restore = std::move(restore);
  storage->data = {};
}

}  // namespace inferfuse
