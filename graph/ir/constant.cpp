#include "graph/ir/constant.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "graph/numerics/quantised.h"

namespace inferfuse {
namespace {

/// Shapes, indices and biases stay below this many elements.
constexpr std::int64_t small_size = 4096;
/// Bounds the recursion of value(), and the work that it repeats where recipes share ingredients.
constexpr std::int64_t max_recipe_steps = 64;
/// A summary is a result far smaller than the weight that it comes from, such as a bias that has been taken through a
/// product. The weight remembers its latest few, because every new input shape asks for them again.
constexpr std::int64_t summary_ratio = 64;
constexpr std::size_t max_summaries = 8;

struct Storage {
  std::optional<Tensor> find_summary(const Digest& digest) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find(summaries, digest, &std::pair<Digest, Tensor>::first);
    if (found == summaries.end()) return std::nullopt;
    std::rotate(found, found + 1, summaries.end());
    return summaries.back().second;
  }

  void add_summary(const Digest& digest, const Tensor& summary) {
    const std::scoped_lock lock(mutex);
    if (summaries.size() == max_summaries) summaries.erase(summaries.begin());
    summaries.emplace_back(digest, summary);
  }

  std::int64_t elements = 0;
  std::mutex mutex;
  Tensor data;
  /// If set, it stands in for `data`.
  std::function<Tensor()> restore;
  std::vector<std::pair<Digest, Tensor>> summaries;
};

}  // namespace

struct Constant::State {
  TensorType type;
  Digest digest;
  /// For a recipe, that of the largest data that goes into it.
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
  state_->storage->elements = element_count(type.shape);
  state_->storage->data = std::move(tensor);
}

std::vector<Constant> Constant::fold(const OperatorPtr& op, std::vector<Constant> inputs) {
  std::vector<TensorType> input_types;
  Digest digest = Digest{}.then(op->name()).then(op->attributes());
  std::int64_t steps = 1;
  std::shared_ptr<Storage> largest;
  for (const Constant& input : inputs) {
    input_types.push_back(input.type());
    digest = digest.then(input.digest());
    steps += input.state_->steps;
    const std::shared_ptr<Storage>& storage = input.state_->storage;
    if (!largest || (storage && storage->elements > largest->elements)) largest = storage;
  }
  const std::vector<TensorType> types = op->result_types(input_types);
  const bool small =
      std::ranges::all_of(types, [](const auto& type) { return element_count(type.shape) <= small_size; });

  std::vector<Constant> results;
  const auto is_quantised = [](const TensorType& type) {
    return is_8_bit(type.element) && element_count(type.shape) > 1;
  };
  const bool at_once =
      (small && steps == 1 && std::ranges::none_of(input_types, is_quantised)) || steps > max_recipe_steps;
  for (State recipe{.storage = largest, .op = op, .inputs = std::move(inputs), .steps = steps};
       recipe.output < types.size(); ++recipe.output) {
    recipe.type = types[recipe.output];
    recipe.digest = digest.then(std::to_string(recipe.output));
    const Constant result(std::make_shared<State>(recipe));
    results.push_back(at_once ? Constant(result.value()) : result);
  }
  return results;
}

const TensorType& Constant::type() const { return state_->type; }

const Digest& Constant::digest() const { return state_->digest; }

const OperatorPtr& Constant::recipe() const { return state_->op; }

std::span<const Constant> Constant::ingredients() const { return state_->inputs; }

Tensor Constant::value() const {
  Storage* storage = state_->storage.get();
  if (!state_->op) {
    const std::scoped_lock lock(storage->mutex);
    return storage->restore ? storage->restore() : storage->data;
  }
  const bool is_summary = storage != nullptr && storage->elements > small_size &&
                          element_count(type().shape) <= storage->elements / summary_ratio;
  if (std::optional<Tensor> known = is_summary ? storage->find_summary(digest()) : std::nullopt) return *known;
  std::vector<Tensor> values;
  values.reserve(state_->inputs.size());
  for (const Constant& input : state_->inputs) values.push_back(input.value());
  Tensor result = state_->op->evaluate(values).at(state_->output);
  if (is_summary) storage->add_summary(digest(), result);
  return result;
}

void Constant::release(std::function<Tensor()> restore) const {
  if (state_->op) return;
  Storage* storage = state_->storage.get();
  const std::scoped_lock lock(storage->mutex);
  if (storage->restore) return;
  storage->restore = std::move(restore);
  storage->data = {};
}

}  // namespace inferfuse
