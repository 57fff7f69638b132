// The generator is SplitMix64 (Steele, Lea and Flood, 2014) used as a hash of a counter. It is ordinary pointwise work
// on integers, so every back end runs it, fuses it, and gets the same bits.

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "graph/tensors/element.h"
#include "importers/onnx/formulas.h"
#include "importers/onnx/operator_table.h"
#include "importers/onnx/random_key.h"
#include "importers/onnx/size_tables.h"

namespace inferfuse {
namespace {

/// The distance between the counters of neighbouring elements.
constexpr std::uint64_t counter_step = 0x9e3779b97f4a7c15;

/// `word` makes a Word of a number.
template <class Word, class Make>
Word scramble(Word bits, const Make& word) {
  bits = (bits ^ (bits >> 30)) * word(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * word(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

std::uint64_t hash_of(std::uint64_t first, std::uint64_t second) {
  const auto word = [](std::uint64_t number) { return number; };
  return scramble(scramble(first + counter_step, word) + (second * counter_step), word);
}

/// 64 random bits for each element of a tensor.
struct Bits {
  Value words;

  Bits operator^(Bits other) const { return {pointwise(Primitive::bit_xor, {words, other.words})}; }
  Bits operator*(Bits other) const { return {words * other.words}; }
  Bits operator>>(int count) const { return {pointwise(Primitive::shift_right, {words, term(count)})}; }
  Bits operator<<(int count) const { return {pointwise(Primitive::shift_left, {words, term(count)})}; }

  /// The highest `count` bits, as one of the multiples of 2^-count from 0 up to but not including 1.
  Value fraction(int count, DataType type) const {
    return cast((*this >> (64 - count)).words, type) * std::ldexp(1.0, -count);
  }
};

}  // namespace

Tensor random_key(std::uint64_t seed, std::uint64_t run) {
  Tensor key(DataType::uint64, {2});
  key.elements<std::uint64_t>()[0] = hash_of(hash_of(seed, 1), run);
  key.elements<std::uint64_t>()[1] = hash_of(hash_of(0, 2), run);
  return key;
}

Tensor random_key_in(const Tensor& key, std::uint64_t trip) {
  if (trip == 0) return key;
  Tensor own(key.type(), key.shape());
  std::ranges::transform(key.elements<std::uint64_t>(), own.elements<std::uint64_t>().begin(),
                         [&](std::uint64_t word) { return hash_of(word, trip); });
  return own;
}

namespace importer {
namespace {

/// The uint64 counters from `first` on of elements that have axes of the sizes `inner` between them.
Value progression(Graph& graph, const Sizes& shape, std::uint64_t first, const Sizes& inner = {}) {
  Sizes arguments = inner;
  arguments.push_back(check_table_size(shape));
  const auto make = [first](const Shape& sizes) {
    std::uint64_t step = counter_step;
    for (const std::int64_t size : std::span(sizes).first(sizes.size() - 1)) step *= size;
    Tensor numbers(DataType::uint64, {sizes.back()});
    std::uint64_t next = first;
    for (std::uint64_t& number : numbers.elements<std::uint64_t>()) number = std::exchange(next, next + step);
    return numbers;
  };
  return size_table(graph, {{DataType::uint64, shape}, std::move(arguments), make});
}

/// `seed` stands for the node's attribute of that name, whose type varies.
Bits draw(Call& call, const Sizes& shape, std::uint64_t seed) {
  Graph& graph = call.graph();
  // Throws on a negative or overflowing shape.
  element_count(shape);
  const auto [key, turn] = call.draw();
  // The counter is a sum of one short table for each axis. The turn goes into a table and not into the formula, so that
  // all trips of a loop share a kernel.
  Value counters = pick(key, 0, call.has("seed") ? 1 : 0);
  std::uint64_t first = hash_of(seed, turn);
  for (std::int64_t axis = std::ssize(shape); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Sizes table(shape.size(), 1);
    table[axis] = shape[axis];
    counters =
        counters + progression(graph, table, std::exchange(first, 0), Sizes(shape.begin() + axis + 1, shape.end()));
  }
  if (counters.rank() == 0) counters = counters + progression(graph, shape, first);
  return scramble(Bits{counters}, [&](std::uint64_t number) { return Bits{progression(graph, {}, number)}; });
}

Bits draw(Call& call, const Sizes& shape) {
  return draw(call, shape, std::bit_cast<std::uint32_t>(call.real("seed", 0)));
}

/// The type in which to compute a result of this type.
DataType working_type(DataType type) {
  if (!is_floating(type)) invalid("it cannot draw numbers of type {}", to_string(type));
  return type == DataType::float64 ? type : DataType::float32;
}

/// From 0 up to but not including 1, even when rounded to `type`.
Value unit_interval(Bits bits, DataType type) {
  const int digits = type == DataType::float64   ? 53
                     : type == DataType::float32 ? 24
                     : type == DataType::float16 ? 11
                                                 : 8;
  return bits.fraction(digits, working_type(type));
}

Value uniform(Call& call, const Sizes& shape, DataType type) {
  const double low = call.real("low", 0);
  return cast(scaled(unit_interval(draw(call, shape), type), call.real("high", 1) - low) + low, type);
}

/// By the Box-Muller transform, from 40 bits for the radius and 24 for the angle.
Value normal(Call& call, const Sizes& shape, DataType type) {
  const Bits bits = draw(call, shape);
  const Value radius = sqrt(log(bits.fraction(40, working_type(type)) + 0x1p-41) * -2);
  const Value angle = (bits << 40).fraction(24, working_type(type)) * (2 * std::numbers::pi);
  return cast(scaled(radius * pointwise(Primitive::cos, {angle}), call.real("scale", 1)) + call.real("mean", 0), type);
}

using Distribution = Value (*)(Call&, const Sizes&, DataType);

template <Distribution Sample>
Value lower_random(Call& call) {
  return Sample(call, call.integers("shape"), call.type("dtype", DataType::float32));
}

template <Distribution Sample>
Value lower_random_like(Call& call) {
  return Sample(call, call.input(0).sizes(), call.type("dtype", call.input(0).element()));
}

Value lower_bernoulli(Call& call) {
  const Value chance = widen(call.floats(0));
  const Value wins = less(unit_interval(draw(call, chance.sizes()), chance.element()), chance);
  return cast(wins, call.type("dtype", call.input(0).element()));
}

/// The largest logit, once Gumbel noise is added to each, is a sample of their softmax.
Value lower_multinomial(Call& call) {
  call.input_of_rank(0, 2);
  const Value logits = widen(call.floats(0));
  const Sizes samples{logits.sizes()[0], call.integer("sample_size", 1)};
  if (logits.sizes()[1] == 0) invalid("there is no class to draw");
  const Value inside = draw(call, joined(samples, {logits.sizes()[1]})).fraction(23, logits.element()) + 0x1p-24;
  const Value classes = arg_extreme(Reduce::Kind::max, unsqueeze(logits, 1) - log(-log(inside)), 2);
  return cast(reshape(classes, samples), call.type("dtype", DataType::int32));
}

Values lower_dropout(Call& call) {
  const Value x = call.input(0);
  if (!call.has_input(2) || call.read_integer(call.input(2)) == 0) {
    if (!call.wants_output(1)) return {x};
    return {x, filled(call.graph(), call.opset() < 10 ? x.element() : DataType::boolean, x.sizes(), 1)};
  }
  const Value wide = widen(call.floats(0));
  const Value ratio = call.has_input(1) ? cast(reshape(call.floats(1), {}), wide.element()) : scalar_like(wide, 0.5);
  const Bits bits = draw(call, x.sizes(), call.integer("seed", 0));
  const Value kept = less_equal(ratio, unit_interval(bits, wide.element()));
  return {cast(wide * cast(kept, wide.element()) / (1 - ratio), x.element()), kept};
}

}  // namespace

OperatorTable random_operators() {
  static constexpr auto table = std::to_array<OnnxOperator>({
      {"Bernoulli", 1, "dtype=TYPE seed", lower_bernoulli},
      {"Dropout", 3, "is_test ratio seed", lower_dropout},
      {"Multinomial", 1, "dtype=6|7 sample_size seed", lower_multinomial},
      {"RandomNormal", 0, "dtype=TYPE mean scale seed shape", lower_random<normal>},
      {"RandomNormalLike", 1, "dtype=TYPE mean scale seed", lower_random_like<normal>},
      {"RandomUniform", 0, "dtype=TYPE high low seed shape", lower_random<uniform>},
      {"RandomUniformLike", 1, "dtype=TYPE high low seed", lower_random_like<uniform>},
  });
  return table;
}

}  // namespace importer
}  // namespace inferfuse
