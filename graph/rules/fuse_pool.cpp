#include "graph/operators/pool.h"
#include "graph/rules/match.h"
#include "graph/rules/rules.h"

namespace inferfuse::rules {

Patch fuse_pool(const Site& site) {
  if (site.root.as<Pool>() == nullptr || !site.can_absorb(site.root.input(0))) return {};
  return fuse_if_supported(site, {site.root.input(0).node, &site.root});
}

}  // namespace inferfuse::rules
