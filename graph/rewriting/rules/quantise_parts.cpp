// The parts of a concatenation may each come with a scale of their own. Those that need a launch to get the whole's
// share one.
#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rescaling.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// Whether the part of a concatenation would take a launch of its own, to be copied or to be quantised again.
bool takes_launch(const Site& site, const Rescaling& part) {
  const Value x = part.source;
  const bool is_stored = x.node->as<Pointwise>() == nullptr || part.is_shared || !site.can_absorb(x);
  return size_of(x.element()) <= 2 && (x.node->as<Slice>() != nullptr || (is_stored && part.roundings() > 0));
}

/// Whether whatever computes the value is free to write it into a concatenation, and its users to read it there.
bool may_lie_anywhere(Value x, std::int64_t axis) {
  const auto claims = [&](const Use& use) { return use.user->as<Concat>() != nullptr || x.graph().is_output(use); };
  return x.node->as<Pointwise>() != nullptr && x.sizes()[axis] % 16 == 0 &&
         std::ranges::none_of(x.node->uses(), claims);
}

/// The sources of the parts, with neighbouring slices rejoined, if they can lie side by side without a copy.
std::optional<Values> sources_in_place(std::span<const Rescaling> parts, std::int64_t axis) {
  Values sources;
  for (const Rescaling& part : parts) {
    const Slice* last = sources.empty() ? nullptr : fixed_run(*sources.back().node, axis);
    const Slice* next = fixed_run(*part.source.node, axis);
    if (last != nullptr && next != nullptr && sources.back().node->input(0) == part.source.node->input(0) &&
        last->start + last->size == next->start) {
      sources.back() = slice(part.source.node->input(0), axis, last->start, last->size + next->size);
    } else {
      sources.push_back(part.source);
    }
  }
  const auto fits = [&](Value x) {
    return x.element() == sources[0].element() && std::ranges::count(sources, x) == 1 && may_lie_anywhere(x, axis);
  };
  return sources.size() == 1 || std::ranges::all_of(sources, fits) ? std::optional(sources) : std::nullopt;
}

}  // namespace

Patch requantise_parts_together(const Site& site) {
  const auto* joined = site.options.fuse ? site.root.as<Concat>() : nullptr;
  const Value result = site.root.output();
  if (joined == nullptr || size_of(result.element()) > 2 || !result.sizes()[joined->axis].is_constant()) return {};
  // Trying every run of parts takes cubic time.
  constexpr std::size_t max_parts = 32;
  if (site.root.inputs().size() > max_parts) return {};
  std::vector<Rescaling> parts;
  for (const Value part : site.root.inputs()) {
    if (!part.sizes()[joined->axis].is_constant() || part.sizes()[joined->axis] == 0) return {};
    parts.push_back(Rescaling::ending_in(site, part, joined->axis));
  }
  const auto is_wanted = [&](const Rescaling& part) { return takes_launch(site, part); };
  for (auto first = parts.begin(); first != parts.end(); ++first) {
    for (auto end = std::find_if_not(first, parts.end(), is_wanted); end - first >= 2; --end) {
      const std::span run(first, end);
      if (std::ranges::all_of(run, [](const Rescaling& part) { return part.roundings() == 0; })) break;
      const std::optional<Values> sources = fit_side_by_side(run) ? sources_in_place(run, joined->axis) : std::nullopt;
      if (!sources) continue;
      Values inputs = site.root.inputs();
      const auto last =
          inputs.erase(inputs.begin() + (first - parts.begin()), inputs.begin() + (end - parts.begin()) - 1);
      *last = side_by_side(run, concat(*sources, joined->axis), joined->axis, result.element());
      return site.replace_with(concat(inputs, joined->axis));
    }
  }
  return {};
}

}  // namespace inferfuse::rules
