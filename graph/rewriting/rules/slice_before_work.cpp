// A classifier reads one token of its last layer, and a decoder one position of its prompt. The work that only leads
// to the other rows is left out.
#include <algorithm>
#include <map>
#include <ranges>

#include "graph/ir/build.h"
#include "graph/numerics/quantised.h"
#include "graph/operators/matmul.h"
#include "graph/operators/norm.h"
#include "graph/operators/pointwise.h"
#include "graph/operators/softmax.h"
#include "graph/operators/views.h"
#include "graph/rewriting/rules/match.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// For each of a node's inputs, the axis along which it is cut; a negative number if it is needed whole.
using Cuts = std::vector<std::int64_t>;

std::optional<Cuts> cuts_of_reshape(const Node& node, std::int64_t axis) {
  const Sizes& before = node.input(0).sizes();
  const Sizes& after = node.output().sizes();
  const Size inner = element_count(std::span(after).subspan(axis + 1));
  for (std::int64_t same = 0; same < std::ssize(before); ++same) {
    if (before[same].is(after[axis]) && element_count(std::span(before).subspan(same + 1)).is(inner)) return Cuts{same};
  }
  return std::nullopt;
}

/// Absent unless each index of the result's `axis` is computed from that index of the inputs alone.
std::optional<Cuts> cuts_of(const Node& node, std::int64_t axis) {
  if (node.outputs().size() != 1) return std::nullopt;
  if (const auto* transposition = node.as<Transpose>()) return Cuts{transposition->permutation[axis]};
  if (node.as<Reshape>() != nullptr) return cuts_of_reshape(node, axis);

  const std::int64_t rank = node.output().rank();
  const auto cut_of = [&](Value input) {
    const std::int64_t own = axis - (rank - input.rank());
    return own >= 0 && (input.sizes()[own].is(node.output().sizes()[axis]) || input.sizes()[own] > 1) ? own : -1;
  };
  Cuts cuts(node.inputs().size(), -1);
  if (node.as<MatMul>() != nullptr) {
    if (axis > rank - 2 || (axis < rank - 2 && node.input(1).rank() > 2)) return std::nullopt;
    cuts[0] = cut_of(node.input(0));
    return cuts;
  }
  const auto spares_axis = [&](const auto* op) { return op != nullptr && std::ranges::count(op->axes, axis) == 0; };
  if (node.as<Pointwise>() == nullptr && !spares_axis(node.as<Norm>()) && !spares_axis(node.as<Softmax>()))
    return std::nullopt;
  std::ranges::transform(node.inputs(), cuts.begin(), cut_of);
  return cuts;
}

/// The nodes of whose results only the root's part is used.
class SparedWork {
 public:
  SparedWork(const Site& site, const Slice& part) : site_(site), part_(part) {
    note_use(site.root.input(0), part.axis);
    for (std::size_t done = 0; done < members_.size();) {
      const Member member = members_[done++];
      for (std::size_t slot = 0; slot < member.cuts.size(); ++slot)
        note_use(member.node->input(slot), member.cuts[slot]);
    }
  }

  bool has_only_views() const {
    return std::ranges::all_of(members_, [](const Member& member) { return member.node->as<View>() != nullptr; });
  }

  /// Returns the root's replacement. Views that come before all the work stay as they are.
  Value rebuild() {
    for (const Member& member : members_ | std::views::reverse) {
      const Node& node = *member.node;
      if (node.as<View>() != nullptr && !parts_.contains({node.input(0), member.cuts[0]})) continue;
      Values inputs = node.inputs();
      for (std::size_t slot = 0; slot < inputs.size(); ++slot) inputs[slot] = part_of(inputs[slot], member.cuts[slot]);
      Sizes shape = node.output().sizes();
      shape[member.axis] = part_.size;
      const Value result =
          node.as<Reshape>() != nullptr ? reshape(inputs[0], shape) : inputs[0].graph().add(node.op(), inputs)[0];
      if (result.node->op() && result != inputs[0]) result.node->add_origins(node.origins());
      parts_.emplace(std::pair{node.output(), member.axis}, result);
    }
    return parts_.at({site_.root.input(0), part_.axis});
  }

 private:
  struct Member {
    const Node* node;
    std::int64_t axis;
    Cuts cuts;
  };

  /// A node becomes a member with the last of its uses, and so after all of its users.
  void note_use(Value value, std::int64_t axis) {
    const Node& node = *value.node;
    if (axis < 0 || ++cut_uses_[{value, axis}] < node.uses().size() || !site_.may_join(node)) return;
    std::optional<Cuts> cuts = cuts_of(node, axis);
    // A quantised product's sums are scaled in its own kernel, so the slice must get past both or neither.
    const auto keeps_all_sums = [&](Value x) {
      return is_quantised_product(*x.node) &&
             !(site_.can_absorb(x) && x.sizes() == value.sizes() && cuts_of(*x.node, axis));
    };
    if (cuts && std::ranges::none_of(node.inputs(), keeps_all_sums))
      members_.push_back({&node, axis, std::move(*cuts)});
  }

  Value part_of(Value value, std::int64_t axis) {
    if (axis < 0) return value;
    if (const auto found = parts_.find({value, axis}); found != parts_.end()) return found->second;
    const auto [entry, is_new] = slices_.try_emplace({value, axis});
    if (is_new) entry->second = slice(value, axis, part_.start, part_.size, part_.step);
    return entry->second;
  }

  const Site& site_;
  const Slice& part_;
  std::vector<Member> members_;
  // These go by a value and the axis along which it is cut.
  std::map<std::pair<Value, std::int64_t>, std::size_t> cut_uses_;
  std::map<std::pair<Value, std::int64_t>, Value> parts_;
  std::map<std::pair<Value, std::int64_t>, Value> slices_;
};

}  // namespace

Patch slice_before_work(const Site& site) {
  const auto* part = site.root.as<Slice>();
  if (part == nullptr) return {};
  SparedWork work(site, *part);
  // A large part saves little, and may take a copy because its rows are not evenly spaced.
  if (work.has_only_views() || 4 * part->size > site.root.input(0).sizes()[part->axis]) return {};
  return site.replace_with(work.rebuild());
}

}  // namespace inferfuse::rules
