#include "kernels/cpu/head.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace inferfuse::cpu {
namespace {

/// The only step that uses step `number`, or -1.
int only_user(const std::vector<Step>& steps, int number) {
  int user = -1;
  for (int index = 0; index < std::ssize(steps); ++index) {
    for (int i = 0; i < arity(steps[index].primitive); ++i) {
      if (steps[index].arguments.at(i) == number && std::exchange(user, index) >= 0) return -1;
    }
  }
  return user;
}

/// Takes in `primitive(head, other)` if a Finish can do that next.
bool extend(Head& head, Primitive primitive, const Step& other, const std::function<Head::Role(int)>& role_of) {
  if (other.primitive == Primitive::literal && !std::isnan(other.number())) {
    const auto bound = static_cast<float>(other.number());
    if (primitive == Primitive::min) {
      head.high = std::min(head.high, bound);
      return true;
    }
    if (primitive != Primitive::max || bound > head.high) return false;
    head.low = std::max(head.low, bound);
    return true;
  }
  const bool clamped = head.low != -infinity || head.high != infinity;
  if (primitive != Primitive::add || other.primitive != Primitive::operand || clamped || head.addend >= 0) return false;
  const Head::Role role = role_of(other.arguments[0]);
  if (role == Head::Role::none) return false;
  (role == Head::Role::bias && head.bias < 0 ? head.bias : head.addend) = other.arguments[0];
  return true;
}

}  // namespace

Head find_head(const Expression& expression, int result, const std::function<Head::Role(int)>& role_of) {
  const std::vector<Step>& steps = expression.steps();
  const auto start = std::ranges::find_if(
      steps, [&](const Step& step) { return step.primitive == Primitive::operand && step.arguments[0] == result; });
  Head head;
  if (start == steps.end()) return head;
  head.step = static_cast<int>(start - steps.begin());
  for (int user = only_user(steps, head.step); role_of && user >= 0; user = only_user(steps, user)) {
    const Step& step = steps[user];
    if (arity(step.primitive) != 2) break;
    if (!extend(head, step.primitive, steps[step.arguments[step.arguments[0] == head.step ? 1 : 0]], role_of)) break;
    head.step = user;
  }
  return head;
}

}  // namespace inferfuse::cpu
