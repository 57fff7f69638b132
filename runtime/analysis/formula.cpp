#include "runtime/analysis/formula.h"

#include <fmt/core.h>

#include <map>

#include "graph/operators/fused.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/pool.h"
#include "graph/operators/reduce.h"

namespace inferfuse {
namespace {

/// How tightly a term holds together.
enum class Binding : std::uint8_t { comparison, sum, product, sign, call, name };

struct Phrase {
  std::string text;
  Binding binding = Binding::name;
};

using Phrases = std::vector<Phrase>;

std::string bracketed(const Phrase& phrase, bool needed) { return needed ? '(' + phrase.text + ')' : phrase.text; }

Phrase infix(const Phrases& sides, std::string_view sign, Binding binding) {
  return {fmt::format("{} {} {}", bracketed(sides[0], sides[0].binding < binding), sign,
                      bracketed(sides[1], sides[1].binding <= binding)),
          binding};
}

std::string listed(const Phrases& phrases) {
  std::string text;
  for (const Phrase& phrase : phrases) text += (text.empty() ? "" : ", ") + phrase.text;
  return text;
}

Phrase call(std::string_view function, const Phrases& arguments) {
  return {fmt::format("{}({})", function, listed(arguments)), Binding::call};
}

Phrase phrase_of(const Step& step, const Phrases& arguments) {
  // clang-format off
  switch (step.primitive) {
    case Primitive::literal:
      return {is_floating(step.type) ? fmt::format("{:.6g}", step.number()) : std::to_string(step.bits)};
    case Primitive::cast: return call(to_string(step.type), arguments);
    case Primitive::add: return infix(arguments, "+", Binding::sum);
    case Primitive::sub: return infix(arguments, "-", Binding::sum);
    case Primitive::mul: return infix(arguments, "*", Binding::product);
    case Primitive::div: return infix(arguments, "/", Binding::product);
    case Primitive::equal: return infix(arguments, "==", Binding::comparison);
    case Primitive::less: return infix(arguments, "<", Binding::comparison);
    case Primitive::less_equal: return infix(arguments, "<=", Binding::comparison);
    case Primitive::neg: return {'-' + bracketed(arguments[0], arguments[0].binding <= Binding::sign), Binding::sign};
    default: return call(to_string(step.primitive), arguments);
  }
  // clang-format on
}

std::string function_name(const Node& node) {
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::Kind::max ? "max_pool" : "average_pool";
  if (const auto* reduce = node.as<Reduce>()) {
    constexpr std::array names{"sum", "mean", "product", "minimum", "maximum"};
    return names.at(static_cast<std::size_t>(reduce->kind));
  }
  return std::string(node.op()->name());
}

class Writer {
 public:
  explicit Writer(const FormulaStyle& style) : style_(style) {}

  std::string write(const Node& node) {
    Phrases inputs;
    for (const Value input : node.inputs()) inputs.push_back({style_.name(input)});
    const Phrase result = apply(node, inputs);
    return definitions_ + result.text;
  }

 private:
  Phrase apply(const Node& node, const Phrases& inputs) {
    if (const auto* fused = node.as<Fused>()) return apply(*fused->body, inputs);
    if (const auto* pointwise = node.as<Pointwise>()) return apply(pointwise->expression, inputs);
    const std::string attributes = style_.attributes ? node.op()->attributes() : "";
    return call(attributes.empty() ? function_name(node) : fmt::format("{}{{{}}}", node.op()->name(), attributes),
                inputs);
  }

  Phrase apply(const Graph& body, const Phrases& inputs) {
    std::map<Value, Phrase> known;
    for (std::size_t i = 0; i < inputs.size(); ++i) known[body.inputs()[i]] = inputs[i];
    const auto phrases_of = [&](const Values& values) {
      Phrases phrases;
      for (const Value value : values) {
        if (!known.contains(value)) known[value] = {style_.name(value)};
        phrases.push_back(known[value]);
      }
      return phrases;
    };
    for (const Node& node : body.nodes()) {
      if (!node.op()) continue;
      const Phrase result = named_if(node.uses().size() > 1, apply(node, phrases_of(node.inputs())));
      for (const Value output : node.outputs()) {
        known[output] = node.types().size() == 1 ? result : Phrase{fmt::format("{}[{}]", result.text, output.index)};
      }
    }
    return {listed(phrases_of(body.outputs()))};
  }

  Phrase apply(const Expression& expression, const Phrases& operands) {
    const std::vector<Step>& steps = expression.steps();
    std::vector<int> uses(steps.size());
    for (const Step& step : steps) {
      for (int i = 0; i < arity(step.primitive); ++i) ++uses[step.arguments.at(i)];
    }
    Phrases phrases;
    for (const Step& step : steps) {
      Phrases arguments;
      for (int i = 0; i < arity(step.primitive); ++i) arguments.push_back(phrases[step.arguments.at(i)]);
      const bool is_operand = step.primitive == Primitive::operand;
      phrases.push_back(
          named_if(uses[phrases.size()] > 1, is_operand ? operands[step.arguments[0]] : phrase_of(step, arguments)));
    }
    return phrases.back();
  }

  Phrase named_if(bool is_shared, const Phrase& phrase) {
    if (!is_shared || phrase.binding == Binding::name) return phrase;
    const std::string name = fmt::format("t{}", names_given_++);
    definitions_ += fmt::format("{} = {}; ", name, phrase.text);
    return {name};
  }

  const FormulaStyle& style_;
  std::string definitions_;
  int names_given_ = 0;
};

}  // namespace

std::string formula_of(const Node& node, const FormulaStyle& style) { return Writer(style).write(node); }

std::string formula_of(const Node& node) {
  std::map<Value, std::size_t> activations;
  std::map<Value, std::size_t> constants;
  const auto name = [&](Value value) {
    const bool is_constant = value.constant() != nullptr;
    auto& numbers = is_constant ? constants : activations;
    return fmt::format("{}{}", is_constant ? 'w' : 'x', numbers.try_emplace(value, numbers.size()).first->second);
  };
  return formula_of(node, {name});
}

}  // namespace inferfuse
