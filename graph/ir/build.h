// Graph building as formulas: `max(apply(Conv(window), {x, w}) + bias, 0)` adds three nodes to the graph of `x`.
// Work on constants folds, and views that change nothing add no node.
#pragma once

#include <concepts>
#include <memory>
#include <variant>

#include "graph/expressions/expression.h"
#include "graph/ir/graph.h"

namespace inferfuse {

/// Applies an operator that has one result.
template <std::derived_from<Operator> Op>
Value apply(Op op, Values inputs) {
  Graph& graph = inputs.at(0).graph();
  return graph.add(std::make_shared<const Op>(std::move(op)), std::move(inputs)).at(0);
}

Value constant(Graph& graph, Tensor tensor);
/// A constant scalar of the type of `like`, in its graph.
Value scalar_like(Value like, double number);

Value reshape(Value x, Sizes shape);
Value transpose(Value x, Axes permutation);
Value slice(Value x, std::int64_t axis, Size start, Size size, std::int64_t step = 1);
Value broadcast(Value x, Sizes shape);
Value concat(const Values& parts, std::int64_t axis);

/// An argument of a pointwise operation: a value, or a number that takes the type of the values beside it.
using Term = std::variant<Value, double>;

/// One primitive as a node of its own; fusion joins such nodes later. At least one argument is a Value.
Value pointwise(Primitive primitive, const std::vector<Term>& arguments);
Value cast(Value x, DataType type);

template <class A, class B>
concept Terms =
    (std::same_as<A, Value> || std::same_as<B, Value>) && (std::same_as<A, Value> || std::is_arithmetic_v<A>) &&
    (std::same_as<B, Value> || std::is_arithmetic_v<B>);

inline Term term(Value value) { return value; }
inline Term term(double number) { return number; }

// clang-format off
template <class A, class B> requires Terms<A, B> Value operator+(A a, B b) { return pointwise(Primitive::add, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value operator-(A a, B b) { return pointwise(Primitive::sub, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value operator*(A a, B b) { return pointwise(Primitive::mul, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value operator/(A a, B b) { return pointwise(Primitive::div, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value min(A a, B b) { return pointwise(Primitive::min, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value max(A a, B b) { return pointwise(Primitive::max, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value pow(A a, B b) { return pointwise(Primitive::pow, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value equal(A a, B b) { return pointwise(Primitive::equal, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value less(A a, B b) { return pointwise(Primitive::less, {term(a), term(b)}); }
template <class A, class B> requires Terms<A, B> Value less_equal(A a, B b) { return pointwise(Primitive::less_equal, {term(a), term(b)}); }
template <class A, class B> Value where(Value condition, A a, B b) { return pointwise(Primitive::select, {condition, term(a), term(b)}); }
// clang-format on

inline Value operator-(Value x) { return pointwise(Primitive::neg, {x}); }
inline Value abs(Value x) { return pointwise(Primitive::abs, {x}); }
inline Value floor(Value x) { return pointwise(Primitive::floor, {x}); }
inline Value sqrt(Value x) { return pointwise(Primitive::sqrt, {x}); }
inline Value exp(Value x) { return pointwise(Primitive::exp, {x}); }
inline Value log(Value x) { return pointwise(Primitive::log, {x}); }
inline Value tanh(Value x) { return pointwise(Primitive::tanh, {x}); }
inline Value erf(Value x) { return pointwise(Primitive::erf, {x}); }
inline Value sigmoid(Value x) { return pointwise(Primitive::sigmoid, {x}); }

}  // namespace inferfuse
