#include "importers/onnx/run_stages.h"

#include <algorithm>
#include <limits>
#include <list>

#include "graph/support/fail.h"
#include "graph/tensors/element.h"
#include "importers/onnx/limits.h"
#include "importers/onnx/random_key.h"

namespace inferfuse {
namespace {

/// A stage and its latest sequels, so that trips which go the same way make nothing anew.
class Visit {
 public:
  explicit Visit(ReadyStage ready) : stage(std::move(ready)) {}

  /// `inputs` are the sequel's own, and then the new ones.
  std::shared_ptr<Visit> sequel(const Sequel& wanted, const PlacedTensors& inputs,
                                const std::optional<Tensor>& answer = {}) {
    const std::span new_inputs = std::span(inputs).subspan(wanted.inputs.size());
    const auto is_alike = [](const TensorType& type, const PlacedTensor& tensor) {
      return type.element == tensor.type() && type.shape == tensor.shape();
    };
    for (const auto& [reply, visit] : sequels_) {
      if (reply.to == wanted.from.get() && std::ranges::equal(reply.new_inputs, new_inputs, is_alike) &&
          (!answer || (reply.answer && std::ranges::equal(reply.answer->bytes(), answer->bytes()))))
        return visit;
    }
    Reply reply{wanted.from.get(), answer, types_of(new_inputs)};
    auto visit = std::make_shared<Visit>(stage.resume(reply, inputs));
    if (sequels_.size() == kept_sequels) sequels_.pop_back();
    return sequels_.emplace_front(std::move(reply), std::move(visit)).second;
  }

  ReadyStage stage;

 private:
  static constexpr std::size_t kept_sequels = 4;

  std::list<std::pair<Reply, std::shared_ptr<Visit>>> sequels_;
};

/// What a stage took and gave.
struct Finished {
  PlacedTensors inputs;
  PlacedTensors results;

  const PlacedTensor& operator[](StageTensor place) const { return (place.is_input ? inputs : results)[place.number]; }
  PlacedTensors operator[](const std::vector<StageTensor>& places) const {
    PlacedTensors tensors;
    tensors.reserve(places.size());
    for (const StageTensor place : places) tensors.push_back((*this)[place]);
    return tensors;
  }
};

TensorType type_of_slices(const Tensor& stack) {
  return {stack.type(), Shape(stack.shape().begin() + 1, stack.shape().end())};
}

/// The stacks that one output of a loop's body has been, joined along their first axis.
class Collection {
 public:
  explicit Collection(const Tensor& first) : type_(type_of_slices(first)) {}

  void add(const Tensor& tensor, const MemoryBudget& budget) {
    if (const TensorType type = type_of_slices(tensor); type != type_)
      invalid("it collects {} and then {}", to_string(type_), to_string(type));
    if (const std::size_t needed = bytes_->size() + tensor.bytes().size(); needed > bytes_->capacity()) {
      const std::size_t room = std::max(needed, 2 * bytes_->size());
      MemoryBudget::Charge larger = budget.charge(static_cast<std::int64_t>(room));
      bytes_->reserve(room);
      charge_ = std::move(larger);
    }
    bytes_->insert(bytes_->end(), tensor.bytes().begin(), tensor.bytes().end());
    count_ += tensor.shape()[0];
  }

  Tensor stacked() const {
    Shape shape = type_.shape;
    shape.insert(shape.begin(), count_);
    return {type_.element, std::move(shape), std::shared_ptr<std::byte>(bytes_, bytes_->data())};
  }

 private:
  TensorType type_;
  std::int64_t count_ = 0;
  MemoryBudget::Charge charge_;
  std::shared_ptr<std::vector<std::byte>> bytes_ = std::make_shared<std::vector<std::byte>>();
};

Tensor slice_at(const Tensor& tensor, std::int64_t index) {
  Tensor slice(tensor.type(), Shape(tensor.shape().begin() + 1, tensor.shape().end()));
  const std::size_t bytes = slice.bytes().size();
  std::ranges::copy(tensor.bytes().subspan(index * bytes, bytes), slice.bytes().begin());
  return slice;
}

std::int64_t single_integer(const Tensor& tensor) {
  if (tensor.size() != 1 || is_floating(tensor.type()))
    invalid("expected a single integer, not {}", to_string(type_of(tensor)));
  return to_integers(tensor)[0];
}

std::int64_t bytes_on_host(const PlacedTensors& tensors) {
  std::int64_t bytes = 0;
  for (const PlacedTensor& tensor : tensors) {
    if (const Tensor* on_host = tensor.on_host()) bytes += std::ssize(on_host->bytes());
  }
  return bytes;
}

/// The loops that a stage is in.
struct Nesting {
  std::uint64_t trip = 0;
  /// The product of their counts, as far as those are known.
  std::int64_t trips = 1;
};

class Inference {
 public:
  Inference(const OnnxModel& model, const Fetcher& fetch, const MemoryBudget& budget)
      : model_(model), fetch_(fetch), budget_(budget) {}

  /// Runs to the end of the model, or of the loop's body that the stage is in.
  PlacedTensors run(std::shared_ptr<Visit> visit, PlacedTensors inputs, Nesting nesting) {
    for (MemoryBudget::Charge handed_over;;) {
      PlacedTensors results = visit->stage.run(inputs, nesting.trip);
      const Handover* next = visit->stage.next.get();
      if (next == nullptr || results.empty()) return results;
      const Finished finished{std::move(inputs), std::move(results)};
      inputs = finished[next->rest.inputs];
      if (next->loop && !run_loop(*visit, *next->loop, finished, nesting, inputs)) return {};
      handed_over.reset();
      handed_over = with_context([&] { return model_.name(); }, [&] { return budget_.charge(bytes_on_host(inputs)); });
      visit =
          visit->sequel(next->rest, inputs, next->loop ? std::nullopt : std::optional(fetch_(finished.results.back())));
    }
  }

 private:
  /// Appends the loop's results to `results`. Returns false if the inference was stopped.
  bool run_loop(Visit& opener, const RolledLoop& loop, const Finished& before, Nesting outer, PlacedTensors& results) {
    const auto naming_loop = [&](const auto& body) {
      return with_context([&] { return fmt::format("{}: {}", model_.name(), loop.name); }, body);
    };
    const std::int64_t count = loop.count ? naming_loop([&] { return single_integer(fetch_(before[*loop.count])); })
                                          : std::numeric_limits<std::int64_t>::max();
    PlacedTensors state = before[loop.state];
    std::vector<Tensor> scanned;
    std::ranges::transform(before[loop.scanned], std::back_inserter(scanned), fetch_);
    std::vector<Collection> collections;
    for (std::int64_t trip = loop.first_trip; trip < count; ++trip) {
      if (loop.is_conditional && naming_loop([&] { return single_integer(fetch_(state[0])); }) == 0) break;
      const std::int64_t certain_trips = loop.is_conditional ? trip + 1 : count;
      naming_loop([&] { importer::check_trip_count(certain_trips, outer.trips); });

      PlacedTensors inputs = before[loop.body.inputs];
      inputs.reserve(inputs.size() + 1 + state.size() + loop.scanned.size());
      inputs.emplace_back(make_integers({}, {trip}));
      std::ranges::move(state, std::back_inserter(inputs));
      for (const Tensor& tensor : scanned) inputs.emplace_back(slice_at(tensor, trip));
      std::shared_ptr<Visit> body = opener.sequel(loop.body, inputs);
      state = run(std::move(body), std::move(inputs), {++trips_, outer.trips * certain_trips});
      if (state.empty()) return false;

      for (std::size_t i = 0; loop.state.size() + i < state.size(); ++i) {
        const Tensor value = fetch_(state[loop.state.size() + i]);
        if (i == collections.size()) collections.emplace_back(value);
        naming_loop([&] { collections[i].add(value, budget_); });
      }
      state.erase(state.begin() + std::ssize(loop.state), state.end());
    }
    std::ranges::move(state, std::back_inserter(results));
    for (const Collection& collection : collections) results.emplace_back(collection.stacked());
    return true;
  }

  const OnnxModel& model_;
  const Fetcher& fetch_;
  const MemoryBudget& budget_;
  std::uint64_t trips_ = 0;
};

std::vector<Tensor> on_host(const PlacedTensors& tensors) {
  std::vector<Tensor> list;
  list.reserve(tensors.size());
  for (const PlacedTensor& tensor : tensors) list.push_back(*tensor.on_host());
  return list;
}

/// Makes stages whose sizes are all constants, and whose tensors lie on the host.
struct PlainStages {
  const OnnxModel& model;
  const StagePreparer& prepare;
  Tensor key;

  ReadyStage make(Stage stage, const PlacedTensors& first_inputs) const {
    const auto with_key = [this, is_random = stage.is_random](const PlacedTensors& inputs, std::uint64_t trip) {
      std::vector<Tensor> all = on_host(inputs);
      if (is_random) all.push_back(random_key_in(key, trip));
      return all;
    };
    return {stage.next,
            [with_key, runner = prepare(stage, with_key(first_inputs, 0))](const PlacedTensors& inputs,
                                                                           std::uint64_t trip) {
              return runner ? placed(runner(with_key(inputs, trip))) : PlacedTensors();
            },
            [this](const Reply& reply, const PlacedTensors& inputs) { return make(model.resume(reply), inputs); }};
  }
};

}  // namespace

PlacedTensors run_stages(const OnnxModel& model, ReadyStage first, PlacedTensors inputs, const Fetcher& fetch,
                         const MemoryBudget& budget) {
  return Inference(model, fetch, budget).run(std::make_shared<Visit>(std::move(first)), std::move(inputs), {});
}

std::vector<Tensor> lower_and_run(const OnnxModel& model, const std::vector<Tensor>& inputs,
                                  const StagePreparer& prepare, const FedInputs& fed, std::uint64_t seed) {
  const PlainStages stages{model, prepare, random_key(seed, 0)};
  ReadyStage first = stages.make(model.lower(types_of(inputs), fed), placed(inputs));
  return on_host(
      run_stages(model, std::move(first), placed(inputs), [](const PlacedTensor& x) { return *x.on_host(); }));
}

GraphRunner by_reference(Stage& stage, Tensors /*inputs*/) {
  return [graph = std::shared_ptr(std::move(stage.graph))](Tensors inputs) { return evaluate(*graph, inputs); };
}

}  // namespace inferfuse
