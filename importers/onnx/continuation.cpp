#include "importers/onnx/continuation.h"

namespace inferfuse {

importer::Attempts Continuation::restore(Graph& graph, const SizeMap& adopt, std::optional<Value> answer,
                                         importer::Bindings& bindings) const {
  const Values copies = importer::copy_with_sizes(known.outputs(), graph, adopt);
  const auto value_of = [&](const Source& source) {
    if (const auto* input = std::get_if<std::size_t>(&source)) return graph.inputs()[*input];
    const auto* output = std::get_if<Known>(&source);
    return output != nullptr ? copies[output->number] : answer.value_or(Value{});
  };
  for (const SavedSlot& saved : slots) {
    bindings[saved.slot].kind = saved.kind;
    for (const Source& source : saved.tensors) bindings[saved.slot].tensors.push_back(value_of(source));
  }
  for (std::size_t number = inputs.size(); number < graph.inputs().size(); ++number) {
    importer::Binding& receiver = bindings[receivers.at(number - inputs.size())];
    if (receiver.kind == importer::Binding::Kind::none) receiver.kind = importer::Binding::Kind::tensor;
    receiver.tensors.push_back(graph.inputs()[number]);
  }

  importer::Attempts earlier;
  for (const Source& source : work) earlier.work.push_back(value_of(source));
  // A new constant may settle earlier questions too, which would put their answers out of step.
  if (!answer || answer_is_live) return earlier;
  earlier.answers.assign(copies.begin(), copies.begin() + static_cast<std::ptrdiff_t>(answers));
  earlier.answers.push_back(*answer);
  return earlier;
}

namespace importer {

Suspension::Suspension(const Graph& graph, const Bindings& bindings) : bindings_(bindings) {
  for (std::size_t number = 0; number < graph.inputs().size(); ++number)
    places_[graph.inputs()[number]] = {.is_input = true, .number = number};
}

Sequel Suspension::sequel(const Progress& progress, const Slots& kept, Slots receivers) {
  const auto continuation = std::make_shared<Continuation>();
  continuation->progress = progress;
  continuation->receivers = std::move(receivers);
  return {continuation, save(*continuation, kept, {}, {})};
}

Sequel Suspension::sequel_after(Value question, const Attempts& earlier, const Progress& progress, const Slots& kept) {
  const auto continuation = std::make_shared<Continuation>();
  continuation->progress = progress;
  continuation->question = question.type();
  continuation->answers = earlier.answers.size();
  Sequel made{continuation, save(*continuation, kept, earlier, question)};
  results_.push_back(question);
  return made;
}

StageTensor Suspension::place_of(Value value) {
  const auto found = places_.find(value);
  return found != places_.end() ? found->second : places_[value] = as_result(value);
}

StageTensor Suspension::as_result(Value value) {
  results_.push_back(value);
  return {.number = results_.size() - 1};
}

std::vector<StageTensor> Suspension::save(Continuation& continuation, const Slots& kept, const Attempts& earlier,
                                          Value question) {
  Values known = earlier.answers;
  std::vector<StageTensor> inputs;
  std::map<Value, std::size_t> numbers;
  const auto source_of = [&](Value value) -> Continuation::Source {
    if (value.constant() != nullptr || value.node->follows_sizes()) {
      known.push_back(value);
      return Continuation::Known{known.size() - 1};
    }
    if (value == question) {
      continuation.answer_is_live = true;
      return Continuation::Answer{};
    }
    const auto [entry, is_new] = numbers.try_emplace(value, inputs.size());
    if (is_new) {
      inputs.push_back(place_of(value));
      continuation.inputs.push_back(value.sized_type());
    }
    return entry->second;
  };
  for (const Slot slot : kept) {
    auto& saved = continuation.slots.emplace_back(Continuation::SavedSlot{slot, bindings_[slot].kind});
    for (const Value tensor : bindings_[slot].tensors) saved.tensors.push_back(source_of(tensor));
  }
  for (const Value value : earlier.work) continuation.work.push_back(source_of(value));
  continuation.known.set_outputs(copy_with_sizes(known, continuation.known, std::identity{}));
  return inputs;
}

}  // namespace importer
}  // namespace inferfuse
