// The state of a lowering that has stopped at the end of a stage.
#pragma once

#include <map>
#include <set>
#include <variant>

#include "importers/onnx/bytecode.h"
#include "importers/onnx/call.h"
#include "importers/onnx/stage.h"

namespace inferfuse {
namespace importer {

/// All of that state but the values.
struct Progress {
  /// Of the next instruction.
  std::size_t position = 0;
  /// The rolled loop at the end of whose body lowering stops; null for the end of the model.
  const LoopCode* loop = nullptr;
  /// The slots of the optional inputs that were fed.
  std::set<Slot> fed;
  std::uint64_t draws = 0;
};

}  // namespace importer

struct Continuation {
  /// Stands for the value asked for.
  struct Answer {};
  /// An output of `known`.
  struct Known {
    std::size_t number;
  };
  /// The number is that of an input of the next stage.
  using Source = std::variant<Known, std::size_t, Answer>;

  struct SavedSlot {
    importer::Slot slot;
    importer::Binding::Kind kind;
    std::vector<Source> tensors;
  };

  /// Fills the slots with values of the next stage's graph, and returns those for the next instruction.
  importer::Attempts restore(Graph& graph, const SizeMap& adopt, std::optional<Value> answer,
                             importer::Bindings& bindings) const;

  importer::Progress progress;
  std::vector<SizedType> inputs;
  /// What the next stage needs of the values that depend on no data.
  Graph known;
  std::vector<SavedSlot> slots;
  /// Where the reply's new inputs go. One that meets a sequence is appended to it.
  importer::Slots receivers;
  std::optional<TensorType> question;
  /// Whether a slot holds the value asked for. If so the answer takes its place, and nothing asks for it again.
  bool answer_is_live = false;
  /// The answers to the instruction's earlier questions are the first so many outputs of `known`.
  std::size_t answers = 0;
  /// What the instruction has kept of its work.
  std::vector<Source> work;
};

namespace importer {

/// Makes a stage's sequels, and gathers the results that the stage must give for those.
class Suspension {
 public:
  Suspension(const Graph& graph, const Bindings& bindings);

  /// A sequel that keeps the slots `kept`, and whose new inputs go to `receivers`.
  Sequel sequel(const Progress& progress, const Slots& kept, Slots receivers);
  /// One that gets the value of `question`, after these earlier attempts. That becomes the last result.
  Sequel sequel_after(Value question, const Attempts& earlier, const Progress& progress, const Slots& kept);
  /// Where the value will be once the stage has run.
  StageTensor place_of(Value value);
  /// Likewise, but among the results even if it is an input.
  StageTensor as_result(Value value);

  const Values& results() const { return results_; }

 private:
  std::vector<StageTensor> save(Continuation& continuation, const Slots& kept, const Attempts& earlier, Value question);

  const Bindings& bindings_;
  std::map<Value, StageTensor> places_;
  Values results_;
};

}  // namespace importer
}  // namespace inferfuse
