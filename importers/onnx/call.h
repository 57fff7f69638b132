#pragma once

#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/graph.h"

namespace inferfuse::importer {

struct Instruction;

/// What an ONNX value is while a model is lowered. Sequences and optionals never reach the graph, only their tensors.
struct Binding {
  /// `none` is an optional without contents. One with contents is just those.
  enum class Kind : std::uint8_t { none, tensor, sequence };

  Kind kind = Kind::none;
  Values tensors;

  static Binding tensor(Value value) { return {Kind::tensor, {value}}; }
  static Binding sequence(Values values) { return {Kind::sequence, std::move(values)}; }
};

using Bindings = std::vector<Binding>;

/// Thrown by Call::read to end the stage.
struct Question : std::exception {
  explicit Question(Value wanted) : value(wanted) {}

  Value value;
};

/// What makes one draw of random numbers differ from every other.
struct Draw {
  /// The stage's hidden input, which importers/onnx/random_key.h describes. It is null until a node draws.
  Value key;
  /// Counts the draws of one inference, across loops and stages.
  std::uint64_t turn = 0;
};

/// What earlier stages leave to a node that is lowered again.
struct Attempts {
  /// The values that it asked for.
  Values answers;
  /// Those that it marked with Call::keep.
  Values work;
};

/// One ONNX node as the function that lowers it sees it. Accessors throw if the node lacks what they ask for.
class Call {
 public:
  Call(const Instruction& instruction, Graph& graph, Bindings& slots, Attempts& earlier, Draw& latest_draw)
      : instruction_(instruction),
        graph_(graph),
        slots_(slots),
        answers_(earlier.answers),
        work_(earlier.work),
        latest_draw_(latest_draw) {}

  Graph& graph() const { return graph_; }
  /// The version of the node's domain.
  std::int64_t opset() const;

  std::size_t input_count() const;
  bool has_input(std::size_t index) const;
  Value input(std::size_t index) const;
  /// An input that must be floating-point.
  Value floats(std::size_t index) const;
  /// An input that must have this rank.
  Value input_of_rank(std::size_t index, std::int64_t rank) const;
  /// All inputs; there is at least one.
  Values inputs() const;
  /// An input that is a sequence. Only instructions that own the slot may change it.
  Values& sequence(std::size_t index) const;
  /// An input of any kind.
  const Binding& binding(std::size_t index) const;
  /// What older opsets give as the attribute `name`, and newer ones as input `index`.
  std::optional<Value> attribute_or_input(std::string_view name, std::size_t index) const;

  std::size_t output_count() const;
  bool wants_output(std::size_t index) const;
  /// Nothing reads more than so many leading rows of its result.
  std::int64_t rows_wanted() const;
  bool meets_nan() const;

  bool has(std::string_view name) const;
  /// Attributes. One without a fallback is required.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  float real(std::string_view name, std::optional<float> fallback = std::nullopt) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = std::nullopt) const;
  Shape integers(std::string_view name, std::optional<Shape> fallback = std::nullopt) const;
  /// These two are empty if the attribute is absent.
  std::vector<float> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  /// An attribute that names an element type. 0 counts as absent.
  DataType type(std::string_view name, std::optional<DataType> fallback = std::nullopt) const;
  /// A tensor, or numbers, as a constant.
  Value tensor(std::string_view name) const;

  /// The contents of a value. If it depends on data the stage ends, runs, and the node is lowered again.
  /// These pin what they read, so read a count or an axis and never bulk data.
  Tensor read(Value value);
  Shape read_integers(Value value);
  std::int64_t read_integer(Value value);
  double read_real(Value value);
  /// The integers of attribute_or_input, if either is there.
  std::optional<Shape> read_integers(std::string_view name, std::size_t index);
  /// These read integers without pinning them, so one plan serves any that pass its guards.
  Sizes read_sizes(Value value);
  Size read_size(Value value);
  std::optional<Sizes> read_sizes(std::string_view name, std::size_t index);

  /// Marks costly work that is needed on both sides of a read. If the stage ends there, the next is given the value,
  /// and this returns that, so that the work is not done twice.
  Value keep(Value work);

  Draw draw();

  /// Makes lowering go on at the instruction's target.
  void jump() { jumps_ = true; }
  bool jumps() const { return jumps_; }

 private:
  /// The value itself if it depends on no data, or else the answer that stands for it.
  Value without_data(Value value);

  const Instruction& instruction_;
  Graph& graph_;
  Bindings& slots_;
  std::span<const Value> answers_;
  Values& work_;
  std::size_t kept_ = 0;
  Draw& latest_draw_;
  bool jumps_ = false;
};

}  // namespace inferfuse::importer
