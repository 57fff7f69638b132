#include <algorithm>

#include "graph/ir/build.h"
#include "graph/operators/concat.h"
#include "graph/rewriting/rules/rules.h"

namespace inferfuse::rules {
namespace {

/// How many of `later`'s first parts make up `earlier`, which may have been extended itself; 0 if not some of them.
std::size_t leading_parts(const Node& earlier, const Node& later) {
  const auto joins_alike = [&](const Node& node) {
    return node.as<Concat>() != nullptr && node.as<Concat>()->axis == later.as<Concat>()->axis;
  };
  if (!joins_alike(earlier)) return 0;
  Values parts = earlier.inputs();
  while (parts.size() < later.inputs().size() && parts[0] != later.input(0) && joins_alike(*parts[0].node)) {
    const Values& inner = parts[0].node->inputs();
    parts.insert(parts.erase(parts.begin()), inner.begin(), inner.end());
  }
  const bool leads =
      parts.size() < later.inputs().size() && std::equal(parts.begin(), parts.end(), later.inputs().begin());
  return leads ? parts.size() : 0;
}

}  // namespace

Patch extend_concat(const Site& site) {
  const auto* joined = site.root.as<Concat>();
  if (joined == nullptr || !site.options.fuse) return {};
  // Looking further would take quadratic time.
  constexpr int max_distance = 128;
  Graph& graph = site.root.output().graph();
  const Node* earlier = graph.previous(site.root);
  for (int distance = 0; distance < max_distance && earlier != nullptr;
       ++distance, earlier = graph.previous(*earlier)) {
    const auto count = static_cast<std::ptrdiff_t>(leading_parts(*earlier, site.root));
    if (count < 2) continue;
    Values parts(site.root.inputs().begin() + count - 1, site.root.inputs().end());
    parts[0] = earlier->output();
    return site.replace_with(concat(parts, joined->axis));
  }
  return {};
}

}  // namespace inferfuse::rules
