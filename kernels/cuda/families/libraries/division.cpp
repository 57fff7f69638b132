#include "kernels/cuda/families/libraries/division.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/expressions/linear.h"
#include "graph/ir/build.h"
#include "graph/numerics/precision.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

int copy_literal(const Step& step, Expression& into) {
  if (is_floating(step.type)) return into.literal(step.number(), step.type);
  Tensor bits(DataType::int64, {});
  bits.elements<std::int64_t>()[0] = step.bits;
  return into.literal(bits.cast(step.type));
}

/// Exporters write it in many ways. But a formula of sums, products and tanh is analytic, so a few points tell.
bool is_tanh_gelu(const Remainder& remainder) {
  using enum Primitive;
  static constexpr std::array smooth{operand, literal, add, mul, Primitive::pow, Primitive::tanh};
  const auto is_smooth = [](const Step& step) { return std::ranges::count(smooth, step.primitive) > 0; };
  if (!remainder.operands.empty() || !remainder.expression.contains(Primitive::tanh) ||
      !std::ranges::all_of(remainder.expression.steps(), is_smooth))
    return false;
  const DataType type = remainder.expression.type();
  return std::ranges::all_of(std::array{-8., -2., -.75, .25, .5, 1., 1.5, 3., 64.}, [&](double x) {
    const double exact = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    const Tensor found = interpret(remainder.expression, std::array{make_tensor(type, {}, {x})}, {});
    return std::abs(to_doubles(found)[0] - to_doubles(make_tensor(type, {}, {exact}))[0]) <= 1e-6 * std::abs(x);
  });
}

class Divider {
 public:
  Divider(const Epilogue& epilogue, const LibraryResult& result)
      : epilogue_(epilogue), result_(result), steps_(epilogue.expression.steps()) {}

  Division divide(const Abilities& abilities) const {
    const std::vector<std::optional<LinearSum>> sums = linear_sums(epilogue_.expression);
    for (int cut = static_cast<int>(steps_.size()) - 1; cut >= 0; --cut) {
      const std::optional<LinearSum>& sum = sums[cut];
      if (!sum || !sum->factors.contains(epilogue_.result)) continue;
      if (!abilities.sums && steps_[cut].primitive != Primitive::operand) continue;
      std::optional<Remainder> remainder = after(cut);
      std::optional<FusedEpilogue> fused = remainder ? fuse(*sum) : std::nullopt;
      if (remainder && fused) return activate({std::move(*fused), std::move(*remainder)}, cut, abilities);
    }
    // The epilogue ignores the product.
    return {{}, after(-1).value_or(Remainder{})};
  }

 private:
  const Operand& operand(int number) const { return epilogue_.operands[number - (number > epilogue_.result ? 1 : 0)]; }

  /// What is left to do after step `cut`, unless that also needs the product itself.
  std::optional<Remainder> after(int cut) const {
    std::vector<bool> is_needed(steps_.size());
    is_needed.back() = true;
    for (int i = static_cast<int>(steps_.size()) - 1; i >= 0; --i) {
      for (int j = 0; is_needed[i] && i != cut && j < arity(steps_[i].primitive); ++j)
        is_needed[steps_[i].arguments.at(j)] = true;
    }

    Remainder remainder;
    Expression& expression = remainder.expression;
    std::vector<int> copies(steps_.size());
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const Step& step = steps_[i];
      if (!is_needed[i]) continue;
      if (i == cut) {
        copies[i] = expression.operand(0, step.type);
      } else if (step.primitive == Primitive::operand) {
        if (step.arguments[0] == epilogue_.result) return std::nullopt;
        remainder.operands.push_back(operand(step.arguments[0]));
        copies[i] = expression.operand(static_cast<int>(remainder.operands.size()), step.type);
      } else if (step.primitive == Primitive::literal) {
        copies[i] = copy_literal(step, expression);
      } else if (step.primitive == Primitive::cast) {
        copies[i] = expression.cast(copies[step.arguments[0]], step.type);
      } else {
        std::vector<int> arguments(arity(step.primitive));
        for (std::size_t j = 0; j < arguments.size(); ++j) arguments[j] = copies[step.arguments.at(j)];
        copies[i] = expression.apply(step.primitive, arguments);
      }
    }
    return remainder;
  }

  /// Folds the constants of a sum into one bias.
  std::optional<FusedEpilogue> fuse(const LinearSum& sum) const {
    const std::int64_t columns = epilogue_.output.layout.shape[result_.column_axis].pin();
    Graph graph;
    Value bias = broadcast(constant(graph, make_tensor(DataType::float64, {}, {sum.offset})), {columns});
    bool has_bias = sum.offset != 0;
    FusedEpilogue fused;
    for (const auto& [number, factor] : sum.factors) {
      if (!std::isnormal(static_cast<float>(factor))) return std::nullopt;
      if (number == epilogue_.result) {
        fused.alpha = factor;
      } else if (const Operand& term = operand(number); is_bias(term, columns)) {
        bias = bias + cast(reshape(graph.add_constant(*term.constant()), {columns}), DataType::float64) * factor;
        has_bias = true;
      } else if (!fused.residual && result_.can_add(term)) {
        fused.residual = term;
        fused.beta = factor;
      } else {
        return std::nullopt;
      }
    }
    if (!has_bias) return fused;
    if (result_.element == DataType::float16 && !is_modest(*cast(bias, DataType::float32).constant()))
      return std::nullopt;
    fused.bias = pack(*cast(bias, result_.element).constant(), std::nullopt);
    return fused;
  }

  bool is_bias(const Operand& term, std::int64_t columns) const {
    return term.constant() != nullptr && element_count(term.constant()->type().shape) == columns &&
           varies_only_along(term.layout, result_.column_axis);
  }

  /// The step that is `primitive(step, number)`, and that number, if nothing else needs `step`.
  std::optional<std::pair<int, double>> bound_on(int step, Primitive primitive) const {
    for (int user = step + 1; user < std::ssize(steps_); ++user) {
      const auto [a, b, unused] = steps_[user].arguments;
      if (steps_[user].primitive != primitive || (a != step && b != step)) continue;
      const Step& other = steps_[a == step ? b : a];
      if (other.primitive == Primitive::literal && after(user)) return std::pair(user, other.number());
    }
    return std::nullopt;
  }

  /// Moves the activation that follows step `cut` to the library.
  Division activate(Division division, int cut, const Abilities& abilities) const {
    if (const auto floor = bound_on(cut, Primitive::max); abilities.relu && floor && floor->second == 0) {
      division.fused.activation = FusedEpilogue::Activation::relu;
      cut = floor->first;
      if (const auto ceiling = bound_on(cut, Primitive::min); abilities.ceiling && ceiling && ceiling->second > 0)
        std::tie(cut, division.fused.ceiling) = *ceiling;
    } else if (abilities.tanh_gelu && is_tanh_gelu(division.remainder)) {
      division.fused.activation = FusedEpilogue::Activation::tanh_gelu;
      cut = static_cast<int>(steps_.size()) - 1;
    }
    division.remainder = after(cut).value_or(Remainder{});
    return division;
  }

  const Epilogue& epilogue_;
  const LibraryResult& result_;
  const std::vector<Step>& steps_;
};

}  // namespace

Division divide(const Epilogue& epilogue, const LibraryResult& result, const Abilities& abilities) {
  return Divider(epilogue, result).divide(abilities);
}

bool varies_only_along(const SizedLayout& layout, std::int64_t axis) {
  return std::ranges::all_of(all_axes(layout.rank()), [&](std::int64_t other) {
    return layout.shape[other] == 1 || layout.strides[other] == (other == axis ? 1 : 0);
  });
}

}  // namespace inferfuse::cuda
