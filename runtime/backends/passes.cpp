#include "runtime/backends/passes.h"

#include <algorithm>

namespace inferfuse {
namespace {

void add_once(std::vector<std::string_view>& names, std::string_view name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Passes& passes : {cuda_passes(), cpu_passes()}) {
    for (const Pass& pass : passes) add_once(names, pass.name);
  }
  return names;
}

std::vector<std::string_view> rule_names() {
  std::vector<std::string_view> names{merge_common_rule};
  for (const Passes& passes : {cuda_passes(), cpu_passes()}) {
    for (const Pass& pass : passes) {
      for (const Rule& rule : pass.rules) add_once(names, rule.name);
    }
  }
  return names;
}

}  // namespace inferfuse
