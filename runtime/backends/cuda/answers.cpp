#include "runtime/backends/cuda/answers.h"

#include <algorithm>
#include <cmath>

#include "graph/operators/pointwise.h"
#include "graph/tensors/element.h"

namespace inferfuse::cuda {
namespace {

constexpr std::int64_t sample_span = 4096;
/// They follow no regular pattern, and so fall on different parts of the tiles.
constexpr std::array sample_places{0., .29, .53, .82, 1.};

/// The part at `place`, from 0 to 1, of a layout whose axes are in the order of memory.
Layout sample_at(Layout layout, double place) {
  for (std::int64_t axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t size = layout.shape[axis];
    const std::int64_t kept =
        std::clamp<std::int64_t>(sample_span / std::max<std::int64_t>(layout.strides[axis], 1), 1, size);
    layout = layout.sliced(axis, std::llround(place * static_cast<double>(size - kept)), kept);
  }
  return layout;
}

bool has_jumps(const Node& node) {
  using enum Primitive;
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && std::ranges::any_of(pointwise->expression.steps(), [](const Step& step) {
           return step.primitive == Primitive::floor || step.primitive == Primitive::ceil ||
                  step.primitive == Primitive::round || step.primitive == rem || !is_floating(step.type);
         });
}

bool agree(const std::vector<double>& a, const std::vector<double>& b, const Leeway& leeway) {
  const auto is_finite = [](double x) { return std::isfinite(x); };
  // Where both overflow, they need not do so in just the same elements.
  const bool both_overflow = !std::ranges::all_of(a, is_finite) && !std::ranges::all_of(b, is_finite);
  double largest = 0;
  for (const double x : a) largest = is_finite(x) ? std::max(largest, std::abs(x)) : largest;
  double outliers = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const bool are_finite = is_finite(a[i]) && is_finite(b[i]);
    if (are_finite ? std::abs(a[i] - b[i]) > leeway.tolerance * largest : !both_overflow) ++outliers;
  }
  return outliers <= std::ceil(leeway.outliers * static_cast<double>(a.size()));
}

}  // namespace

std::vector<Layout> sample_layouts(const Layout& layout) {
  Layout ordered = layout.transposed(layout.order());
  coalesce({&ordered, 1});
  std::vector<Layout> samples;
  for (const double place : sample_places) {
    if (Layout sample = sample_at(ordered, place); samples.empty() || sample != samples.back())
      samples.push_back(std::move(sample));
  }
  return samples;
}

Leeway leeway_for(const Task& task, const Target& target) {
  const auto uses = [&](DataType type) {
    const auto has_type = [&](const Node& node) { return node.output().element() == type; };
    return (target.narrow == type && !task.keeps_float32) || std::ranges::any_of(task.body->nodes(), has_type);
  };
  const bool has_11_bits = uses(DataType::float16) || (target.tf32 && !task.keeps_float32);
  return {uses(DataType::bfloat16) ? 5e-2
          : has_11_bits            ? 1e-2
                                   : 2e-4,
          std::ranges::any_of(task.body->nodes(), has_jumps) ? 0.02 : 0};
}

std::vector<bool> in_majority(const std::vector<Answer>& answers, const Leeway& leeway) {
  // A party is known by its first member.
  std::vector<std::size_t> parties;
  std::vector<int> votes(answers.size());
  for (const Answer& answer : answers) {
    const auto is_like = [&](const auto& a, const auto& b) { return agree(a, b, leeway); };
    std::size_t party = 0;
    while (party < parties.size() && (votes[party] == 0 || !std::ranges::equal(answers[party], answer, is_like)))
      ++party;
    parties.push_back(party);
    ++votes[party];
  }
  const auto winner = static_cast<std::size_t>(std::ranges::max_element(votes) - votes.begin());
  std::vector<bool> verdicts(answers.size());
  for (std::size_t i = 0; i < answers.size(); ++i) verdicts[i] = parties[i] == winner;
  return verdicts;
}

}  // namespace inferfuse::cuda
