#include "graph/rewriting/rules/rescaling.h"

#include <algorithm>
#include <array>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/rewriting/rules/match_integers.h"
#include "graph/tensors/element.h"

namespace inferfuse::rules {
namespace {

using enum DataType;
using Links = std::vector<Rescaling::Link>;

/// In the order in which a quantised model's formulas have them.
constexpr std::array rescaling_primitives{Primitive::sub, Primitive::mul, Primitive::add, Primitive::div};

/// What a node, or the nodes of one quantisation, do to `input`. A conversion that loses nothing has no links.
struct Rescaled {
  Value input;
  Links links;
};

std::optional<Rescaled> match_rescaled(const Site& site, Value value, std::int64_t axis) {
  const Node& node = *value.node;
  if (node.as<Pointwise>() == nullptr || !site.may_join(node)) return std::nullopt;
  const auto throughout = [&](double number) { return std::vector(value.sizes()[axis].pin(), number); };
  if (const std::optional<WithNumber> saturated = match_saturation(value)) {
    const auto [rounded, zero] = *saturated;
    if (rounded.element() != float32 || !holds(value.element(), zero)) return std::nullopt;
    return Rescaled{
        rounded.node->input(0),
        {{Primitive::round, throughout(lowest_of(value.element()) - zero)}, {Primitive::add, throughout(zero)}}};
  }
  if (is_unary(node, Primitive::cast)) {
    const Value x = node.input(0);
    const auto [widened, zero] = split_offset(x, Primitive::sub);
    const std::optional<Value> integers = x.element() == float32 ? match_widened(widened) : std::nullopt;
    const bool is_exact = value.element() == float32
                              ? is_8_bit(x.element()) || x.element() == float16
                              : value.element() == float16 && integers && holds(integers->element(), zero);
    return is_exact ? std::optional(Rescaled{x}) : std::nullopt;
  }
  if (value.element() != float32) return std::nullopt;
  for (const Primitive primitive : rescaling_primitives) {
    if (const auto match = match_with_number(node, primitive))
      return Rescaled{match->variable, {{primitive, throughout(match->number)}}};
    const auto match = match_with_constant(node, primitive);
    const bool commutes = primitive == Primitive::add || primitive == Primitive::mul;
    if (!match || (!commutes && match->variable != node.input(0))) continue;
    if (const auto numbers = numbers_along(match->constant, value, axis))
      return Rescaled{match->variable, {{primitive, *numbers}}};
  }
  return std::nullopt;
}

/// Drops each zero point that is added to rounded numbers and at once taken off again.
void cancel_zero_points(Links& links) {
  for (auto link = links.begin(); links.end() - link > 2; ++link) {
    if (link[0].primitive == Primitive::round && link[1].primitive == Primitive::add &&
        link[2].primitive == Primitive::sub && link[1].numbers == link[2].numbers)
      links.erase(link + 1, link + 3);
  }
}

std::int64_t most_roundings(std::span<const Rescaling> parts) {
  return std::ranges::max_element(parts, {}, &Rescaling::roundings)->roundings();
}

/// The part's links with further roundings, in places where they change nothing.
Links with_roundings(const Rescaling& part, std::int64_t count, std::int64_t axis) {
  Links links = part.links;
  const auto first = std::ranges::find(links, Primitive::round, &Rescaling::Link::primitive);
  const Rescaling::Link again =
      first != links.end()
          ? *first
          : Rescaling::Link{Primitive::round, std::vector(part.result.sizes()[axis].pin(),
                                                          static_cast<double>(lowest_of(part.source.element())))};
  links.insert(first != links.end() ? first : links.begin(), count - part.roundings(), again);
  return links;
}

Value round_and_saturate(Value x, Value lowest) {
  const Value rounded = pointwise(Primitive::round, {x});
  // A kernel then loads one bound for each position instead of two.
  if (lowest.rank() > 0) return min(max(rounded - lowest, 0), 255) + lowest;
  return min(max(rounded, lowest), lowest + 255);
}

/// The zero points, if all that is left after a rounding to the numbers from `lowest` on is to move those into `type`.
std::optional<std::vector<double>> final_zero_points(std::span<const Links> rest, const Shape& sizes,
                                                     const std::vector<double>& lowest, DataType type) {
  if (!is_8_bit(type)) return std::nullopt;
  std::vector<double> zeros;
  for (std::size_t part = 0; part < rest.size(); ++part) {
    const Links& links = rest[part];
    if (links.size() > 1 || (!links.empty() && links[0].primitive != Primitive::add)) return std::nullopt;
    std::ranges::copy(links.empty() ? std::vector<double>(sizes[part]) : links[0].numbers, std::back_inserter(zeros));
  }
  const auto fills_type = [&](double low, double zero) { return low + zero == lowest_of(type); };
  return std::ranges::equal(lowest, zeros, fills_type) ? std::optional(zeros) : std::nullopt;
}

/// The conversion saturates, so this needs no bounds.
Value quantise_with(Value x, Value zeros, DataType type) {
  const Value steps = pointwise(Primitive::round, {x}) + zeros;
  // A second rounding changes nothing, and tells a kernel that the zero points are whole.
  return cast(zeros.rank() > 0 ? pointwise(Primitive::round, {steps}) : steps, type);
}

}  // namespace

std::optional<std::vector<double>> numbers_along(Value constant, Value like, std::int64_t axis) {
  const std::int64_t own_axis = axis - (like.rank() - constant.rank());
  const std::int64_t count = element_count(constant.shape());
  if (constant.element() != float32 || count != (own_axis >= 0 ? constant.shape()[own_axis] : 1)) return std::nullopt;
  std::vector<double> numbers = to_doubles(constant.constant()->value());
  if (count == 1) numbers.resize(like.sizes()[axis].pin(), double{numbers[0]});
  return numbers;
}

Value constant_along(const std::vector<double>& numbers, Value like, std::int64_t axis) {
  if (std::ranges::count(numbers, numbers[0]) == std::ssize(numbers))
    return constant(like.graph(), make_tensor(float32, {}, {numbers[0]}));
  Shape shape(like.rank() - axis, 1);
  shape[0] = std::ssize(numbers);
  return constant(like.graph(), make_tensor(float32, shape, numbers));
}

Rescaling Rescaling::ending_in(const Site& site, Value result, std::int64_t axis) {
  // The formula for all parts must fit one kernel.
  constexpr int max_nodes = 16;
  Rescaling work{result, result};
  for (int nodes = 0; nodes < max_nodes; ++nodes) {
    const bool is_shared = work.is_shared || (nodes > 0 && !site.can_absorb(work.source));
    if (is_shared && size_of(work.source.element()) <= 2) break;
    const std::optional<Rescaled> step = match_rescaled(site, work.source, axis);
    if (!step) break;
    work.links.insert(work.links.begin(), step->links.begin(), step->links.end());
    work.source = step->input;
    work.is_shared = is_shared;
  }
  cancel_zero_points(work.links);
  return work;
}

std::int64_t Rescaling::roundings() const { return std::ranges::count(links, Primitive::round, &Link::primitive); }

bool fit_side_by_side(std::span<const Rescaling> parts) {
  return most_roundings(parts) == 0 || std::ranges::all_of(parts, [](const Rescaling& part) {
           return part.roundings() > 0 || is_8_bit(part.source.element());
         });
}

Value side_by_side(std::span<const Rescaling> parts, Value sources, std::int64_t axis, DataType type) {
  std::vector<Links> pending;
  Shape sizes;
  for (const Rescaling& part : parts) {
    pending.push_back(with_roundings(part, most_roundings(parts), axis));
    sizes.push_back(part.result.sizes()[axis].pin());
  }
  Value x = cast(sources, float32);
  // Each round takes one link from the parts that have it next, and gives the others a neutral number. All round at
  // once.
  while (!std::ranges::all_of(pending, &Links::empty)) {
    const auto is_next_in = [](Primitive primitive, const Links& links) {
      return !links.empty() && links.front().primitive == primitive;
    };
    const auto* const wanted = std::ranges::find_if(rescaling_primitives, [&](Primitive primitive) {
      return std::ranges::any_of(pending, [&](const Links& links) { return is_next_in(primitive, links); });
    });
    const Primitive primitive = wanted != rescaling_primitives.end() ? *wanted : Primitive::round;
    const double neutral = primitive == Primitive::mul || primitive == Primitive::div ? 1 : 0;
    std::vector<double> numbers;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (is_next_in(primitive, pending[i])) {
        numbers.insert(numbers.end(), pending[i].front().numbers.begin(), pending[i].front().numbers.end());
        pending[i].erase(pending[i].begin());
      } else {
        numbers.insert(numbers.end(), sizes[i], neutral);
      }
    }
    if (primitive == Primitive::round) {
      if (const auto zeros = final_zero_points(pending, sizes, numbers, type))
        return quantise_with(x, constant_along(*zeros, x, axis), type);
      x = round_and_saturate(x, constant_along(numbers, x, axis));
    } else if (std::ranges::count(numbers, neutral) < std::ssize(numbers)) {
      x = pointwise(primitive, {x, constant_along(numbers, x, axis)});
    }
  }
  return cast(x, type);
}

}  // namespace inferfuse::rules
